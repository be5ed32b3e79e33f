#include "graph/editing/backward.h"

#include <algorithm>
#include <ranges>

#include "base/status.h"
#include "graph/addressing/indexing.h"
#include "graph/composite.h"
#include "graph/op_traits.h"

namespace grapnel {

Backward::Backward(ArrayBuilder& build, Values in, Values out, Values dy, std::vector<bool> wanted)
    : build_(build),
      in_(std::move(in)),
      out_(std::move(out)),
      dy_(std::move(dy)),
      dx_(in_.size()),
      wanted_(std::move(wanted)) {}

Expr Backward::Dy(int output) const {
  if (HasDy(output)) return build_.Of(dy_[output]);
  return build_.Fill(Out(output).Sizes(), Out(output).dtype(), 0);
}

Values Backward::AllDy() const {
  Values all;
  for (int i = 0; i < std::ssize(dy_); ++i) all.push_back(Dy(i));
  return all;
}

bool Backward::WantsAnyFrom(int operand) const {
  return operand < std::ssize(wanted_) &&
         std::count(wanted_.begin() + operand, wanted_.end(), true) > 0;
}

Expr Backward::ZerosLike(int operand) const {
  return build_.Fill(In(operand).Sizes(), In(operand).dtype(), 0);
}

Expr Backward::IdentityMatrix(Expr size) const {
  const Expr positions = build_.Iota(size);
  return positions.ExpandDims(1).Equals(positions).As(In(0).dtype());
}

void Backward::Set(int operand, Value* gradient) {
  if (Wants(operand)) dx_[operand] = gradient;
}

void Backward::SetSummed(int operand, Value* gradient) {
  if (!Wants(operand) || gradient == nullptr) return;
  const Shape &small = in_[operand]->shape(), &large = gradient->shape();
  if (small == large) return Set(operand, gradient);
  bool is_known = small.ranked() && large.rank() >= small.rank();
  std::vector<bool> is_copied;
  for (int axis = 0; is_known && axis < large.rank(); ++axis) {
    const int own = axis - (large.rank() - small.rank());
    const Dim size = own < 0 ? Dim(1) : small[own];
    is_known = size.known() || size == large[axis];
    is_copied.push_back(size == 1 && large[axis] != 1);
  }
  Expr sum = build_.Of(gradient);
  const Expr sizes = In(operand).Sizes();
  // A size that may turn out to be 1 leaves the axes to be found with the sizes.
  if (!is_known)
    sum = sum.Then(op::Reduce{}, {build_.AddAll(op::BroadcastAxes{}, {sum.Sizes(), sizes}, 2)[1]});
  // The fast kernels sum over neighbouring axes.
  Ints run;
  for (int axis = 0; is_known && axis <= large.rank(); ++axis) {
    if (axis < large.rank() && is_copied[axis]) {
      run.push_back(axis);
    } else if (!run.empty()) {
      sum = sum.Reduce(ReduceKind::kSum, std::exchange(run, {}), /*keep_dims=*/true);
    }
  }
  Set(operand, sum.Reshape({sizes}));
}

void Backward::SetEach(const Ints& operands, Op op, const Values& inputs) {
  const Values results = build_.AddAll(std::move(op), inputs, static_cast<int>(operands.size()));
  for (size_t i = 0; i < operands.size(); ++i) Set(static_cast<int>(operands[i]), results[i]);
}

void Backward::Refuse(std::string_view why) { build_.Fail(Unsupported(why)); }

// Running the op on the numbers 1, 2, 3, ... shows where each element of its output came from, with
// 0 for padding. The gradient is added back at those places.
void Backward::ThroughMovement(const Op& op) {
  const Expr x = In(0), count = x.Then(op::SizeOf{DType::kI64});
  const Expr numbered = (build_.Iota(count) + 1).Reshape({x.Sizes()});
  const Expr origins = numbered.Then(op, {in_.begin() + 1, in_.end()}).Reshape({-1, 1});
  const Expr sums = build_.Fill(build_.Join({count + 1}), x.dtype(), 0)
                        .Then(op::ScatterNd{Combiner::kAdd}, {origins, Dy().Reshape({-1})});
  Set(0, sums.Slice(0, 1, count + 1).Reshape({x.Sizes()}));
}

// A slice that skips nothing is undone by padding.
void Backward::ThroughSlice(const Op& op) {
  Operands facts;
  for (const Value* value : in_) facts.push_back(value->facts);
  const absl::StatusOr<SliceRanges> ranges = ResolveSlice(op, facts);
  const int rank = In(0).shape().rank();
  if (!ranges.ok() || rank < 1 || std::ssize(ranges->extents) != rank || ranges->output.rank() < 0)
    return ThroughMovement(op);
  const std::optional<Ints> starts = KnownValues(ranges->starts),
                            extents = KnownValues(ranges->extents);
  const auto* strided = std::get_if<op::StridedSlice>(&op);
  const bool keeps_axes =
      strided == nullptr || (strided->new_axis_mask | strided->shrink_mask) == 0;
  if (!starts || KnownValues(ranges->steps) != Ints(rank, 1) || (!keeps_axes && !extents))
    return ThroughMovement(op);
  const Expr dy = keeps_axes ? Dy() : Dy().Reshape({build_.Indices(*extents)});
  const Expr before = build_.Indices(*starts), after = In(0).Sizes() - dy.Sizes() - before;
  Set(0, dy.Then(op::Pad{}, {before.Then(op::Pack{1}, {after})}).Reshape({In(0).Sizes()}));
}

void Backward::ThroughSteps(const op::Composite& composite) {
  const size_t first_added = build_.added().size();
  // One value may be two operands, and each needs a gradient of its own.
  Values values, sources;
  for (int i = 0; i < std::ssize(in_); ++i) {
    values.push_back(Wants(i) ? In(i).Then(op::Identity{}) : In(i));
    if (Wants(i)) sources.push_back(values.back());
  }
  for (const CompositeStep& step : *composite.steps)
    values.push_back(build_.Add(step.op, OperandsOf(step, values)));
  if (!build_.status().ok()) return;
  Backpropagation inner(build_.graph(),
                        {build_.added().begin() + first_added, build_.added().end()}, sources);
  inner.Add(values.back(), Dy());
  build_.Fail(inner.Run());
  for (int i = 0; i < std::ssize(in_); ++i) Set(i, inner.GradientOf(values[i]));
}

bool PassesGradient(const Node& node, int operand) {
  const auto may_be_real = [](DType dtype) { return IsFloat(dtype) || dtype == DType::kUnknown; };
  if (!may_be_real(node.input(operand)->dtype()) || ReadsOnlyShapes(node.op())) return false;
  if (const auto* identity = node.As<op::Identity>())
    return !identity->stops_gradient || operand == 1;
  // In training, the running statistics do not enter the result.
  if (const auto* norm = node.As<op::BatchNorm>()) return operand < 3 || !norm->training;
  // Scales and bounds only give sizes, and a quantization's steps are not trained.
  if (node.Is<op::Interpolate>()) return operand == 0;
  if (node.Is<op::Range, op::Input, op::Dequantize>()) return false;
  return node.Is<op::Output>() ||
         std::ranges::any_of(node.output_types(), may_be_real, &Type::dtype);
}

bool TakesGradient(const Value& value) {
  return value.index() == 0 || !value.node()->Is<op::BatchNorm>();
}

Expr WithGradientOf(Expr value, Value* like) {
  return value.Then(op::Identity{.stops_gradient = true},
                    like != nullptr ? Values{like} : Values());
}

void RedirectGradient(Expr value, Value* like) {
  ArrayBuilder& build = value.build();
  Value* redirected = WithGradientOf(value, like);
  if (!build.status().ok()) return;
  const std::vector<Use> uses = static_cast<Value*>(value)->uses();
  for (const auto [reader, operand] : uses) {
    if (reader->id() < build.added().front()->id())
      build.graph().SetInput(reader, operand, redirected);
  }
}

Backpropagation::Backpropagation(Graph& graph, std::vector<Node*> order, const Values& sources)
    : graph_(graph), order_(std::move(order)), active_(sources.begin(), sources.end()) {
  for (const Node* node : order_) {
    for (int i = 0; i < std::ssize(node->inputs()); ++i) {
      if (!active_.contains(node->input(i)) || !PassesGradient(*node, i)) continue;
      for (int output = 0; output < node->output_count(); ++output) {
        if (TakesGradient(*node->output(output))) active_.insert(node->output(output));
      }
    }
  }
}

void Backpropagation::Add(Value* value, Value* gradient) {
  if (gradient == nullptr || !active_.contains(value)) return;
  Value*& sum = gradients_[value];
  Builder build(graph_, value->node()->name() + "/grad");
  sum = sum == nullptr ? gradient : build.Binary(BinaryKind::kAdd, sum, gradient);
  status_.Update(build.status());
}

absl::Status Backpropagation::Run() {
  for (const Node* node : std::views::reverse(order_)) {
    RETURN_IF_ERROR(Within(Visit(*node), node->Label()));
  }
  return status_;
}

absl::Status Backpropagation::Visit(const Node& node) {
  Values out, dy;
  for (int i = 0; i < node.output_count(); ++i) {
    out.push_back(node.output(i));
    dy.push_back(GradientOf(node.output(i)));
  }
  std::vector<bool> wanted(node.inputs().size());
  for (int i = 0; i < std::ssize(wanted); ++i)
    wanted[i] = active_.contains(node.input(i)) && PassesGradient(node, i);
  if (std::ranges::count(dy, nullptr) == std::ssize(dy) || std::ranges::count(wanted, true) == 0)
    return absl::OkStatus();
  ArrayBuilder build(graph_, node.name() + "/grad");
  Backward backward(build, node.inputs(), out, dy, wanted);
  RETURN_IF_ERROR(backward.Differentiate(node.op()));
  for (int i = 0; i < std::ssize(wanted); ++i) Add(node.input(i), backward.gradients()[i]);
  return status_;
}

Value* Backpropagation::GradientOf(const Value* value) const {
  const auto found = gradients_.find(value);
  return found != gradients_.end() ? found->second : nullptr;
}

}  // namespace grapnel
