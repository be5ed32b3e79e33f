// Keras and TensorFlow 1 spell a recurrent layer as a loop over a list of time steps. Where its
// body is one of the usual cells and sizes give its trips, it becomes one op. The products of all
// its inputs are then made at once, and its memory can be planned.
//
//   while(t < n) { h = cell(get(unstack(x), t), h); set(y, t, h) }  ->  recurrent(x * W + b, U, h)

#include <algorithm>

#include "base/enum_names.h"
#include "base/text.h"
#include "graph/editing/expression.h"
#include "graph/editing/nesting.h"
#include "graph/editing/trip_count.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"
#include "optimizers/recurrence/cells.h"

namespace grapnel::passes {
namespace {

bool IsListOp(const Node& node, ListKind kind) {
  return node.Is<op::List>() && node.As<op::List>()->kind == kind;
}

class LoopRaiser {
 public:
  LoopRaiser(Rewriter& rewriter, Node* loop)
      : rewriter_(rewriter),
        loop_(loop),
        body_(*BodiesOf(*loop)[1]),
        next_(ResultsOf(body_)),
        trips_(CountTrips(*loop)),
        build_(rewriter.graph(), *loop) {}

  absl::Status Run() {
    if (body_.NodesOf<op::MatMul>().empty() || trips_.most == 0) return absl::OkStatus();
    if (!trips_.is_exact) return Unsupported("sizes do not give its trips");
    for (const Node* node : body_.nodes()) {
      if (MayHaveEffects(node->op()) && RoleOf(node->op()) != Role::kPass)
        return Unsupported(Quoted(node->name()), " may have effects");
    }
    for (const Node* input : body_.NodesOf<op::Input>()) {
      const int64_t operand = OperandOf(input->output());
      if (!input->As<op::Input>()->varies) continue;
      if (const std::optional<FoundCell> cell = FindCell(input->output(), next_[operand]))
        return Raise(*cell);
    }
    return Unsupported("its body is not an LSTM, a GRU or a plain cell of fixed sizes");
  }

 private:
  // -1 unless it is one of the body's inputs.
  static int64_t OperandOf(const Value* value) {
    const auto* input = BehindIdentities(value)->node()->As<op::Input>();
    return input != nullptr ? input->operand : -1;
  }
  const Value* Next(int64_t operand) const {
    return operand >= 0 && operand < std::ssize(next_) ? BehindIdentities(next_[operand]) : nullptr;
  }
  bool CountsTrips(const Value* value) const {
    const auto counter = trips_.counters.find(OperandOf(value));
    return counter != trips_.counters.end() && counter->second.start == 0 &&
           counter->second.step == 1;
  }

  // The whole series of which `step` is this trip's part. Null if it is anything else.
  Value* SeriesOf(const Value* step) const {
    const Node& node = *step->node();
    const bool is_row = node.Is<op::Gather>() && node.input(2)->facts.KnownInts() == Ints{0};
    if ((!is_row && !IsListOp(node, ListKind::kGet)) || !CountsTrips(node.input(1))) return nullptr;
    const auto* input = BehindIdentities(node.input(0))->node()->As<op::Input>();
    if (input == nullptr || input->varies) return nullptr;
    Value* series = loop_->input(input->operand);
    if (!is_row)
      series = IsListOp(*series->node(), ListKind::kUnstack) ? series->node()->input(0) : nullptr;
    return series != nullptr && series->shape().rank() == 3 && series->shape()[0] == trips_.most
               ? series
               : nullptr;
  }

  // The gates' weights for one source, side by side.
  Expr Weights(const std::vector<LinearForm>& gates, const Value* source) {
    const int64_t rows = source->shape()[1].value(), units = std::ssize(gates[0].bias),
                  width = units * std::ssize(gates);
    std::vector<double> all(rows * width);
    for (size_t gate = 0; gate < gates.size(); ++gate) {
      const std::vector<double>& part = gates[gate].weights.at(source);
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(part.begin() + row * units, units, all.begin() + row * width + gate * units);
    }
    return build_.Of(
        build_.Constant("weights", Tensor::FromReals(DType::kF32, {rows, width}, all)));
  }
  Expr Biases(const std::vector<LinearForm>& gates) {
    std::vector<double> all;
    for (const LinearForm& gate : gates) all.insert(all.end(), gate.bias.begin(), gate.bias.end());
    return build_.Of(
        build_.Constant("bias", Tensor::FromReals(DType::kF32, {std::ssize(all)}, all)));
  }

  absl::Status Raise(const FoundCell& cell) {
    std::vector<LinearForm> of_state = cell.gates;
    if (cell.op.cell == Cell::kGru) of_state.pop_back();
    const auto other = std::ranges::find_if(
        cell.gates[0].weights, [&](const auto& term) { return term.first != cell.hidden; });
    const Value* step = other != cell.gates[0].weights.end() ? other->first : nullptr;
    for (size_t i = 0; i < cell.gates.size(); ++i) {
      const auto& terms = cell.gates[i].weights;
      const bool reads_state = i < of_state.size();
      if (terms.size() != 1 + reads_state || !terms.contains(step) ||
          terms.contains(cell.hidden) != reads_state)
        return Unsupported("a gate reads more than one input and the state");
    }
    Value* series = SeriesOf(step);
    if (series == nullptr) return Unsupported("its input is not each step of one series in turn");
    if (cell.memory != nullptr && Next(OperandOf(cell.memory)) != cell.next_memory)
      return Unsupported("its memory is not carried to the next trip");

    Values operands = {build_.Of(series).MatMul(Weights(cell.gates, step)) + Biases(cell.gates),
                       Weights(of_state, cell.hidden), loop_->input(OperandOf(cell.hidden))};
    if (cell.memory != nullptr) operands.push_back(loop_->input(OperandOf(cell.memory)));
    if (cell.op.cell == Cell::kGru)
      operands.insert(operands.end(),
                      {Weights({cell.gru_product}, cell.hidden), Biases({cell.gru_product})});
    const Values states = build_.AddAll(cell.op, operands, 3);
    Values results(loop_->output_count());
    for (int i = 0; i < loop_->output_count() && build_.status().ok(); ++i) {
      if (!loop_->output(i)->uses().empty()) results[i] = Result(cell, states, i);
    }
    if (!build_.status().ok()) return Unsupported(build_.status().message());
    rewriter_.RecordApplied(loop_, NameOf(cell.op.cell), {loop_});
    // TensorFlow's functions wait on every loop that read a variable.
    rewriter_.graph().RedirectWaiters(loop_, states[0]->node());
    rewriter_.Replace(loop_, results);
    return absl::OkStatus();
  }

  // What a variable is after the last trip.
  Value* Result(const FoundCell& cell, const Values& states, int variable) {
    const Value* next = Next(variable);
    if (next == cell.next_hidden) return states[1];
    if (next == cell.next_memory) return states[2];
    if (OperandOf(next) == variable) return loop_->input(variable);
    const Node& write = *next->node();
    const bool sets = IsListOp(write, ListKind::kSet);
    if ((sets || (IsListOp(write, ListKind::kInsert) && write.inputs().size() == 2)) &&
        OperandOf(write.input(0)) == variable &&
        BehindIdentities(write.inputs().back()) == cell.next_hidden) {
      const std::optional<Dim> length = loop_->input(variable)->facts.type.list_length;
      if (sets ? length == trips_.most && CountsTrips(write.input(1)) : length == 0)
        return build_.Add(op::List{ListKind::kUnstack}, {states[0]});
      if (sets && length == 1 && write.input(1)->facts.KnownInts() == Ints{0})
        return build_.Of(states[1]).ExpandDims(0).Then(op::List{ListKind::kUnstack});
    }
    const Facts& facts = loop_->output(variable)->facts;
    if (facts.tracked && facts.KnownInts())
      return build_.Constant(
          "count", Tensor::FromInts(facts.dtype(), facts.shape().sizes(), *facts.KnownInts()));
    return build_.Fail(Unsupported("it gives more than its states"));
  }

  Rewriter& rewriter_;
  Node* loop_;
  const Graph& body_;
  const std::vector<Value*> next_;
  const TripCount trips_;
  ArrayBuilder build_;
};

}  // namespace

absl::Status RaiseRecurrence(Rewriter& rewriter) {
  if (rewriter.graph().NodesOf<op::While>().empty()) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    if (node->conditional()) return absl::OkStatus();
    if (IsListOp(*node, ListKind::kStack) && !node->pinned()) {
      const Node& source = *BehindIdentities(node->input(0))->node();
      if (IsListOp(source, ListKind::kUnstack)) rewriter.Replace(node, source.input(0));
    }
    return node->Is<op::While>() && IsRunnableFlow(node->op()) && BodiesOf(*node).size() == 2
               ? LoopRaiser(rewriter, node).Run()
               : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
