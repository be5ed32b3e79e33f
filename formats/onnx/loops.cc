// ONNX's loops have one body, whose inputs and outputs each have their own convention. Here that
// body becomes a call within a While that counts.

#include <algorithm>

#include "absl/strings/numbers.h"
#include "formats/dialects.h"
#include "formats/onnx/call.h"
#include "graph/editing/counted_loop.h"
#include "graph/editing/nesting.h"

namespace grapnel::onnx {
namespace {

class LoopSpeller {
 public:
  LoopSpeller(const Node& loop, const ox::NodeProto& node, ArrayBuilder& build)
      : loop_(loop), node_(node), build_(build) {
    for (const Value* value : loop.inputs()) {
      const op::Input input{"", value->facts.type.KnownPart(), std::ssize(operands_)};
      operands_.push_back(build.Add(input, {}));
    }
    size_t next = 0;
    for (const std::string& mark : node.input())
      listed_.push_back(mark.empty() || next == operands_.size() ? nullptr : operands_[next++]);
  }

  // (trips, condition, variables...), and its body is (trip, condition, variables...) -> condition,
  // variables..., what is collected...
  Results Loop() {
    listed_.resize(std::max<size_t>(listed_.size(), 2));
    ox::GraphProto header;
    if (!header.ParseFromString(BodiesOf(loop_)[0]->source.header) ||
        header.input_size() != std::ssize(listed_))
      return Invalid("its body takes other inputs");
    const auto as_declared = [&](Expr scalar, int input) {
      return header.input(input).type().tensor_type().shape().dim_size() == 1 ? scalar.ExpandDims(0)
                                                                              : scalar;
    };
    CountedLoop loop(
        build_, "Loop",
        listed_[0] != nullptr ? build_.Of(listed_[0]).Reshape({}) : static_cast<Value*>(nullptr));
    const Expr flag = loop.Carry(listed_[1] != nullptr ? build_.Of(listed_[1]).Reshape({})
                                                       : build_.Scalar(DType::kBool, 1));
    Values inputs = {as_declared(loop.counter(), 0), as_declared(flag, 1)};
    for (size_t i = 2; i < listed_.size(); ++i) inputs.push_back(loop.Carry(listed_[i]));
    ASSIGN_OR_RETURN(const Values results, CallBody(loop, inputs, inputs.size() - 1));
    results[0]->facts.type.dtype = DType::kBool;
    loop.Update(flag, loop.body().Of(results[0]).Reshape({}));
    loop.StopUnless(flag);
    return Finish(loop, {inputs.begin() + 2, inputs.end()}, {results.begin() + 1, results.end()});
  }

  // (variables..., series...), and its body is (variables..., a step of each series...) ->
  // variables..., what is collected...
  Results Scan() {
    const int64_t series = Attribute("num_scan_inputs", 0),
                  variables = std::ssize(listed_) - series;
    // At opset 8 it led with optional lengths, and had a batch axis.
    if (series < 1 || variables < 0 || std::ranges::count(listed_, nullptr) > 0)
      return Unsupported("this form");
    const auto axis = [&](int64_t i) { return Attribute("scan_input_axes", i); };
    const Expr steps = build_.Of(listed_[variables]).Size(axis(0));
    CountedLoop loop(build_, "Scan", steps);
    Values inputs;
    for (int64_t i = 0; i < variables; ++i) inputs.push_back(loop.Carry(listed_[i]));
    for (int64_t i = 0; i < series; ++i) {
      const Expr step = Attribute("scan_input_directions", i) != 0
                            ? loop.Read(steps - 1) - loop.counter()
                            : loop.counter();
      inputs.push_back(loop.Read(listed_[variables + i]).Gather(step, axis(i)));
    }
    ASSIGN_OR_RETURN(const Values results, CallBody(loop, inputs, variables));
    ASSIGN_OR_RETURN(Values outputs,
                     Finish(loop, {inputs.begin(), inputs.begin() + variables}, results));
    for (int64_t i = 0; variables + i < std::ssize(outputs); ++i) {
      Value*& stacked = outputs[variables + i];
      if (Attribute("scan_output_directions", i) != 0) stacked = build_.Of(stacked).Reverse(0);
      if (const int64_t to = Attribute("scan_output_axes", i); to != 0)
        stacked = build_.Of(stacked).MoveAxis(0, to);
    }
    return outputs;
  }

  // (a list, other lists or tensors...) -> a list for each of its body's results
  Results SequenceMap() {
    if (listed_.empty() || std::ranges::count(listed_, nullptr) > 0)
      return Invalid("it lacks an operand");
    CountedLoop loop(build_, "SequenceMap",
                     build_.Of(listed_[0]).Then(op::List{ListKind::kLength}));
    Values inputs, lists;
    for (Value* operand : listed_) {
      const Expr read = loop.Read(operand);
      inputs.push_back(operand->facts.type.is_list()
                           ? read.Then(op::List{ListKind::kGet}, {loop.counter()})
                           : read);
    }
    ASSIGN_OR_RETURN(const Values results, CallBody(loop, inputs, 0));
    for (Value* result : results) lists.push_back(loop.Collect(result));
    loop.Finish();
    for (Value*& list : lists) list = loop.Final(list);
    return lists;
  }

 private:
  // A number, or an entry of a list. It is 0 if it is absent.
  int64_t Attribute(std::string_view name, int64_t entry) const {
    const auto found = std::ranges::find(node_.attribute(), name, &ox::AttributeProto::name);
    if (found == node_.attribute().end()) return 0;
    return entry < found->ints_size() ? found->ints(entry) : found->i();
  }

  // The body's own inputs are named by position. The others read the operands of the loop.
  Results CallBody(CountedLoop& loop, Values inputs, size_t least_results) {
    RETURN_IF_ERROR(build_.status());
    auto body = std::make_shared<Graph>(BodiesOf(loop_)[0]->Clone());
    const int64_t own = std::ssize(inputs);
    for (Node* node : body->NodesOf<op::Input>()) {
      op::Input input = *node->As<op::Input>();
      const bool is_own = absl::SimpleAtoi(input.tensor, &input.operand);
      if (!is_own) input.operand = node->As<op::Input>()->operand;
      if (input.operand < 0 || input.operand >= (is_own ? own : std::ssize(operands_)))
        return Invalid("its body reads an operand that it lacks");
      if (!is_own)
        inputs.push_back(loop.Read(operands_[std::exchange(input.operand, std::ssize(inputs))]));
      body->SetOp(node, std::move(input));
    }
    Values results = ResultsOf(*body);
    if (results.size() < least_results) return Invalid("its body has too few results");
    Node* call = loop.body().AddNode(
        "body", op::Call{{.name = "body", .pure = true, .bodies = {body}}}, inputs);
    RETURN_IF_ERROR(loop.body().status());
    for (int i = 0; i < std::ssize(results); ++i) {
      const DType dtype = results[i]->dtype();
      ASSIGN_OR_RETURN(results[i], loop.body().graph().OutputOf(call, i));
      results[i]->facts.type.dtype = dtype;
    }
    // Its first trip may not suit, if it is never made.
    loop.body().graph().Reinfer(call).IgnoreError();
    return results;
  }

  // The results are the variables' next values, and then what is collected.
  Results Finish(CountedLoop& loop, const Values& variables, Values results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (i < variables.size()) loop.Update(variables[i], results[i]);
      results[i] = i < variables.size() ? variables[i] : loop.Collect(results[i]);
    }
    loop.Finish();
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = i < variables.size() ? loop.Final(results[i]) : loop.Stacked(results[i]);
    return results;
  }

  const Node& loop_;
  const ox::NodeProto& node_;
  ArrayBuilder& build_;
  Values operands_;
  Values listed_;  // As the file lists them, with null for those that are absent.
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Graph>> SpellLoop(const Node& loop) {
  ox::NodeProto node;
  if (!node.ParseFromString(loop.verbatim()->payload))
    return Invalid("its stored attributes are damaged");
  if (std::ranges::any_of(loop.inputs(), [](const Value* value) {
        return value->dtype() == DType::kUnknown && !value->facts.type.is_list();
      }))
    return Unsupported(op::Opaque::kUnknownOperand);
  auto graph = std::make_shared<Graph>();
  SetFormat(*graph, SourceFormat::kOnnx);
  ArrayBuilder build(*graph, node.op_type());
  LoopSpeller speller(loop, node, build);
  const Results results = node.op_type() == "Loop"   ? speller.Loop()
                          : node.op_type() == "Scan" ? speller.Scan()
                                                     : speller.SequenceMap();
  // A loop that surprises us can still be priced and written back.
  if (!results.ok() || !build.status().ok())
    return Unsupported((results.ok() ? build.status() : results.status()).message());
  RETURN_IF_ERROR(AddResults(*graph, *results));
  return graph;
}

}  // namespace grapnel::onnx
