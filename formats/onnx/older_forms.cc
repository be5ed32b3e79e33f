// Each change to an op has a step, which says the older form in the opset of that change. The nodes
// that a step gives take the later steps in turn, and are at last read as a file's would be.
//
//   7: Upsample<scales>(x)  ->  9: Upsample(x, scales)  ->  10: Resize(x, scales)  ->  11: ...
#include "formats/onnx/older_forms.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/call.h"
#include "graph/editing/nesting.h"

namespace grapnel::onnx {
namespace {

struct Form {
  ox::NodeProto node;
  Values operands;  // Absent ones are null.

  static Form Of(std::string_view op, Values operands) {
    Form form{.operands = std::move(operands)};
    form.node.set_op_type(op);
    form.node.add_output("x");
    return form;
  }
  Form With(std::string_view name, int64_t value) && {
    SetInt(node, name, value);
    return std::move(*this);
  }
  Value* operator[](size_t operand) const {
    return operand < operands.size() ? operands[operand] : nullptr;
  }
  int64_t TakeInt(std::string_view name, int64_t standard) {
    const std::optional<ox::AttributeProto> taken = TakeAttribute(node, name);
    return taken ? taken->i() : standard;
  }
  std::string TakeText(std::string_view name, std::string_view standard) {
    const std::optional<ox::AttributeProto> taken = TakeAttribute(node, name);
    return taken ? taken->s() : std::string(standard);
  }
  Ints TakeList(std::string_view name) {
    const ox::AttributeProto taken = TakeAttribute(node, name).value_or(ox::AttributeProto());
    return {taken.ints().begin(), taken.ints().end()};
  }
};

// Adds forms of one opset to a graph of the same or a later one. After a failure it gives nulls.
class FormRaiser {
 public:
  FormRaiser(ArrayBuilder& build, const std::string& name, int64_t from, int64_t to)
      : build_(build), name_(name), from_(from), to_(to) {}

  ArrayBuilder& build() { return build_; }
  Values Add(Form form);
  Value* One(Form form) { return Add(std::move(form))[0]; }
  Value* One(std::string_view op, Values operands) {
    return One(Form::Of(op, std::move(operands)));
  }
  Values Refuse(std::string_view form) {
    return {build_.Fail(Unsupported("opset ", from_, " has no way to say ", form))};
  }

  // A vector of one element.
  Value* SizeOn(Value* x, int64_t axis) {
    return One("Gather", {One("Shape", {x}), build_.Indices({axis})});
  }
  Value* InShapeOf(Value* x, Value* like) {
    constexpr int64_t kFirstToAllowZero = 14;
    Form form = Form::Of("Reshape", {x, One("Shape", {like})});
    return One(to_ >= kFirstToAllowZero ? std::move(form).With("allowzero", 1) : form);
  }
  Value* Reals(const Ints& sizes, const std::vector<double>& values, DType dtype = DType::kF32) {
    if (dtype == DType::kUnknown) return build_.Fail(Unsupported(op::Opaque::kUnknownOperand));
    return build_.Constant("number", Tensor::FromReals(dtype, sizes, values));
  }

 private:
  ArrayBuilder& build_;
  const std::string& name_;
  int64_t from_, to_;
};

using RaisingStep = std::function<Values(FormRaiser&, Form)>;

// These attributes became the next operands. A real has the type of the first operand.
RaisingStep BecameOperands(std::vector<std::string_view> names) {
  return [names = std::move(names)](FormRaiser& raiser, Form form) {
    for (const std::string_view name : names) {
      const std::optional<ox::AttributeProto> value = TakeAttribute(form.node, name);
      Value* operand = nullptr;
      if (value && value->type() == kFloat) {
        operand = raiser.Reals({}, {value->f()}, form[0]->dtype());
      } else if (value && !value->floats().empty()) {
        operand =
            raiser.Reals({value->floats_size()}, {value->floats().begin(), value->floats().end()});
      } else if (value) {
        operand = raiser.build().Indices(value->type() == kInt
                                             ? Ints{value->i()}
                                             : Ints(value->ints().begin(), value->ints().end()));
      }
      form.operands.push_back(operand);
    }
    return raiser.Add(std::move(form));
  };
}

RaisingStep Renamed(std::string_view op) {
  return [op](FormRaiser& raiser, Form form) {
    form.node.set_op_type(op);
    return raiser.Add(std::move(form));
  };
}

RaisingStep WithoutSuccessor() {
  return [](FormRaiser& raiser, const Form&) { return raiser.Refuse("this op"); };
}

// Without `spatial`, each element of a sample had its own statistics, as a channel has.
Values RaiseSpatialNorm(FormRaiser& raiser, Form form) {
  if (form.TakeInt("spatial", 1) != 0) return raiser.Add(std::move(form));
  Value* x = form[0];
  for (Value*& operand : form.operands) {
    operand = &operand == form.operands.data()
                  ? raiser.One("Flatten", {x})
                  : raiser.One("Reshape", {operand, raiser.build().Indices({-1})});
  }
  return {raiser.InShapeOf(raiser.One(std::move(form)), x)};
}

// It was training if it had more than one output.
Values RaiseTrainingNorm(FormRaiser& raiser, Form form) {
  const bool trains = std::ranges::count(form.node.output(), "x") > 1;
  form.node.clear_output();
  for (int i = 0; i < (trains ? 3 : 1); ++i) form.node.add_output("x");
  return raiser.Add(trains ? std::move(form).With("training_mode", 1) : form);
}

Values RaiseMeanVarianceNorm(FormRaiser& raiser, Form form) {
  const bool scales = form.TakeInt("normalize_variance", 1) != 0;
  SetList(form.node, "axes",
          form.TakeInt("across_channels", 0) != 0 ? Ints{0, 1, 2, 3} : Ints{0, 2, 3});
  if (scales) return raiser.Add(std::move(form));
  form.node.set_op_type("ReduceMean");
  return {raiser.One("Sub", {form[0], raiser.One(form)})};
}

// Its border is left, top, right and bottom. Its scale, if it has one, is the result's sizes.
Values RaiseCrop(FormRaiser& raiser, Form form) {
  const Ints border = form.TakeList("border"), sizes = form.TakeList("scale");
  const auto is_size = [](int64_t count) { return count >= 0 && count <= kMaxElements; };
  if (border.size() != 4 || (!sizes.empty() && sizes.size() != 2) ||
      !std::ranges::all_of(border, is_size) || !std::ranges::all_of(sizes, is_size))
    return raiser.Refuse("this border");
  const Ints starts = {border[1], border[0]};
  Ints ends = {-border[3], -border[2]};
  for (const int i : {0, 1})
    ends[i] = !sizes.empty() ? starts[i] + sizes[i] : ends[i] == 0 ? INT64_MAX : ends[i];
  ArrayBuilder& build = raiser.build();
  return {raiser.One("Slice",
                     {form[0], build.Indices(starts), build.Indices(ends), build.Indices({2, 3})})};
}

// Its mask had the type of its operand.
Values RaiseDropoutMask(FormRaiser& raiser, Form form) {
  const DType dtype = form[0]->dtype();
  Values results = raiser.Add(std::move(form));
  if (results.size() < 2) return results;
  if (dtype == DType::kUnknown) return raiser.Refuse("a mask of an unknown type");
  return {results[0], raiser.One(Form::Of("Cast", {results[1]}).With("to", WriteDType(dtype)))};
}

// A ratio matters only in training, which now has to be asked for.
Values RaiseDropoutRatio(FormRaiser& raiser, Form form) {
  TakeAttribute(form.node, "ratio");
  return raiser.Add(std::move(form));
}

// The nearest pixel was found by rounding down on an axis that grows, and up on one that shrinks.
// One node now has one rule, so scales of both kinds take two.
Values RaiseResizeRules(FormRaiser& raiser, Form form) {
  Value* scales = form[1];
  if (scales == nullptr) return raiser.Refuse("it without scales");
  const std::string mode = form.TakeText("mode", "nearest");
  SetText(form.node, "mode", mode);
  SetText(form.node, "coordinate_transformation_mode", "asymmetric");
  const auto resized = [&](Value* x, Value* by, std::string_view rounding) {
    Form step{form.node, {x, raiser.Reals({0}, {}), by}};
    SetText(step.node, "nearest_mode", rounding);
    return raiser.One(std::move(step));
  };
  const std::optional<Tensor> known = scales->facts.constant;
  const auto may_have = [&](auto is_of_kind) {
    return !known || std::ranges::any_of(known->ToReals(), is_of_kind);
  };
  if (mode != "nearest" || !may_have([](double scale) { return scale < 1; }))
    return {resized(form[0], scales, "floor")};
  if (!may_have([](double scale) { return scale > 1; })) return {resized(form[0], scales, "ceil")};
  Value* one = raiser.Reals({1}, {1});
  Value* shrunk = resized(form[0], raiser.One("Min", {scales, one}), "ceil");
  return {resized(shrunk, raiser.One("Max", {scales, one}), "floor")};
}

// An operand that is not needed was empty, and is now absent. And tf_half_pixel_for_nn has gone. It
// lay half a pixel past half_pixel, so rounding it down is rounding that one with halves up.
Values RaiseResizeOperands(FormRaiser& raiser, Form form) {
  for (size_t i = 1; i < form.operands.size(); ++i) {
    if (form[i] != nullptr && form[i]->shape().elements() == 0) form.operands[i] = nullptr;
  }
  std::string rule = form.TakeText("coordinate_transformation_mode", "half_pixel");
  if (rule == "tf_half_pixel_for_nn") {
    if (form.TakeText("mode", "nearest") != "nearest" ||
        form.TakeText("nearest_mode", "") != "floor")
      return raiser.Refuse("this use of tf_half_pixel_for_nn");
    rule = "half_pixel";
    SetText(form.node, "nearest_mode", "round_prefer_ceil");
  }
  SetText(form.node, "coordinate_transformation_mode", rule);
  return raiser.Add(std::move(form));
}

// It worked on all the axes from `axis` on as one.
Values RaiseFlatteningOp(FormRaiser& raiser, Form form) {
  Value* x = form[0];
  const int64_t axis = form.TakeInt("axis", 1);
  if (axis == -1 || axis == x->shape().rank() - 1) return raiser.Add(std::move(form));
  form.operands = {raiser.One(Form::Of("Flatten", {x}).With("axis", axis))};
  return {raiser.InShapeOf(raiser.One(std::move(form)), x)};
}

Values RaiseRoiAlign(FormRaiser& raiser, Form form) {
  const std::string_view name = "coordinate_transformation_mode";
  SetText(form.node, name, form.TakeText(name, "output_half_pixel"));
  return raiser.Add(std::move(form));
}

Values RaiseEvenSplit(FormRaiser& raiser, Form form) {
  if (form[1] == nullptr) SetInt(form.node, "num_outputs", form.node.output_size());
  return raiser.Add(std::move(form));
}

Values RaiseDft(FormRaiser& raiser, Form form) {
  form.operands = {form[0], form[1], raiser.build().Index(form.TakeInt("axis", 1))};
  return raiser.Add(std::move(form));
}

Values RaiseGridSample(FormRaiser& raiser, Form form) {
  const std::string mode = form.TakeText("mode", "bilinear");
  SetText(form.node, "mode", mode.substr(mode.starts_with("bi") ? 2 : 0));
  return raiser.Add(std::move(form));
}

// It had a scale and a bias for each group, and now has them for each channel.
Values RaiseGroupNorm(FormRaiser& raiser, Form form) {
  ArrayBuilder& build = raiser.build();
  const int64_t groups = form.TakeInt("num_groups", 1);
  Value* each = raiser.One("Div", {raiser.SizeOn(form[0], 1), build.Indices({groups})});
  for (size_t i = 1; i < form.operands.size(); ++i) {
    Value* column = raiser.One("Reshape", {form[i], build.Indices({-1, 1})});
    form.operands[i] =
        raiser.One("Reshape", {raiser.One("Expand", {column, each}), build.Indices({-1})});
  }
  return raiser.Add(std::move(form).With("num_groups", groups));
}

// A mask of one column stood for every key, and would now hide all but the first.
Values RaiseAttentionMask(FormRaiser& raiser, Form form) {
  enum { kKeys = 1, kMask = 3, kPastKeys };
  const Shape mask = form[kMask] != nullptr ? form[kMask]->shape() : Shape::Scalar();
  if (mask.rank() == 0 || (mask.ranked() && mask.dims().back().Contradicts(1)))
    return raiser.Add(std::move(form));
  Value* count = raiser.SizeOn(form[kKeys], -2);
  if (form[kPastKeys] != nullptr)
    count = raiser.One("Add", {count, raiser.SizeOn(form[kPastKeys], -2)});
  form.operands[kMask] = raiser.One("Expand", {form[kMask], count});
  return raiser.Add(std::move(form));
}

struct OpChange {
  int64_t opset;
  std::string_view ops;  // It starts and ends with a space.
  RaisingStep step;      // Without one, the parts that its row spells take the node's place.
};

// The first that an op meets after one opset and up to another, or null.
const OpChange* NextChange(std::string_view op, int64_t from, int64_t to) {
  static const auto* const changes = new std::vector<OpChange>{
      {9, " BatchNormalization ", RaiseSpatialNorm},
      {9, " MeanVarianceNormalization ", RaiseMeanVarianceNorm},
      {9, " Upsample ", BecameOperands({"scales"})},
      {9, " Scan ConstantFill ", WithoutSuccessor()},
      {10, " Upsample ", Renamed("Resize")},
      {10, " Slice ", BecameOperands({"starts", "ends", "axes"})},
      {10, " TopK ", BecameOperands({"k"})},
      {10, " Dropout ", RaiseDropoutMask},
      {10, " DynamicSlice ", Renamed("Slice")},
      {10, " Crop ", RaiseCrop},
      {10, " Affine ImageScaler ParametricSoftplus Scale ScaledTanh ", nullptr},
      {10, " ATen GivenTensorFill GRUUnit ", WithoutSuccessor()},
      {11, " Clip ", BecameOperands({"min", "max"})},
      {11, " Pad ", BecameOperands({"pads", "value"})},
      {11, " Resize ", RaiseResizeRules},
      {11, " Scatter ", Renamed("ScatterElements")},
      {12, " Dropout ", RaiseDropoutRatio},
      {13, " Resize ", RaiseResizeOperands},
      {13, " Softmax LogSoftmax Hardmax ", RaiseFlatteningOp},
      {13, " Squeeze Unsqueeze ReduceSum ", BecameOperands({"axes"})},
      {13, " Split ", BecameOperands({"split"})},
      {14, " BatchNormalization ", RaiseTrainingNorm},
      {16, " RoiAlign ", RaiseRoiAlign},
      {18, " Split ", RaiseEvenSplit},
      {18,
       " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
       "ReduceSumSquare ",
       BecameOperands({"axes"})},
      {20, " DFT ", RaiseDft},
      {20, " GridSample ", RaiseGridSample},
      {21, " GroupNormalization ", RaiseGroupNorm},
      {24, " Attention ", RaiseAttentionMask}};
  const std::string spaced = absl::StrCat(" ", op, " ");
  const auto found = std::ranges::find_if(*changes, [&](const OpChange& change) {
    return from < change.opset && change.opset <= to && absl::StrContains(change.ops, spaced);
  });
  return found != changes->end() ? &*found : nullptr;
}

// There is always a first result.
Values FormRaiser::Add(Form form) {
  if (form[0] == nullptr || form.node.output().empty())
    build_.Fail(Invalid("it lacks an operand or an output"));
  if (!build_.status().ok()) return {nullptr};
  while (form.operands.back() == nullptr) form.operands.pop_back();
  if (const OpChange* change = NextChange(form.node.op_type(), from_, to_)) {
    FormRaiser later(build_, name_, change->opset, to_);
    return change->step(later, std::move(form));
  }
  form.node.clear_input();
  for (const Value* operand : form.operands) form.node.add_input(operand != nullptr ? "x" : "");
  const std::string name = absl::StrCat(name_, "/", form.node.op_type());
  const Results results = ImportNode(build_.graph(), to_, form.node, name, form.operands);
  return results.ok() ? *results : Values{build_.Fail(results.status())};
}

absl::StatusOr<Form> FormOf(const Node& node) {
  Form form;
  if (!form.node.ParseFromString(node.verbatim()->payload + node.notes.annotations) ||
      form.node.input_size() - std::ranges::count(form.node.input(), "") >
          std::ssize(node.inputs()))
    return Invalid("its stored attributes are damaged");
  size_t next = 0;
  for (const std::string& mark : form.node.input())
    form.operands.push_back(mark.empty() ? nullptr : node.input(next++));
  return form;
}

}  // namespace

absl::Status RaiseNode(Graph& graph, Node* node, int64_t from, int64_t to) {
  const OpChange* change = NextChange(node->verbatim()->name, from, to);
  if (change == nullptr) return absl::OkStatus();
  absl::Status refusal = Unsupported("opset ", change->opset, " has no way to say this form");
  if (!change->step) {
    ASSIGN_OR_RETURN(const bool is_inlined,
                     node->Is<op::Call>() ? Inline(graph, node, *BodiesOf(*node)[0]) : false);
    return is_inlined ? absl::OkStatus() : refusal;
  }
  if (!BodiesOf(*node).empty() && !node->Is<op::Call>()) return refusal;
  ASSIGN_OR_RETURN(Form form, FormOf(*node));
  const std::string name = node->name();
  ArrayBuilder build(graph, name);
  const Values results = FormRaiser(build, name, from, to).Add(std::move(form));
  RETURN_IF_ERROR(build.status());
  for (int i = 0; i < node->output_count(); ++i) {
    Value* old = node->output(i);
    if (old->uses().empty()) continue;
    if (i >= std::ssize(results)) return refusal;
    // What the file declared of an opaque node's result still holds.
    if (results[i]->node()->Is<op::Opaque>())
      results[i]->facts.type = old->facts.type.KnownPart(), results[i]->declared = old->declared;
    graph.ReplaceAllUses(old, results[i]);
  }
  graph.RemoveIfUnused(node);
  if (!results[0]->node()->removed()) graph.Rename(results[0]->node(), name);
  return absl::OkStatus();
}

}  // namespace grapnel::onnx
