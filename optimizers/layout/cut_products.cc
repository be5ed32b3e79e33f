#include <ranges>

#include "graph/addressing/indexing.h"
#include "optimizers/fusion/columns.h"
#include "optimizers/passes.h"

// Where a product's result is only cut into runs of its columns, the weights can be cut instead.
// That saves copying each part, and costs reading x again, so the price decides.
//
//   split(reshape(matmul(x, qkv)))  ->  reshape(matmul(x, q)), reshape(matmul(x, k)), ...

namespace grapnel::passes {
namespace {

struct Columns {
  int64_t first, count;
};

struct Part {
  Value* value;
  Columns columns;
};

// The columns that a view takes, if it takes them from each row of the matrix in turn.
std::optional<Columns> ColumnsOf(const StridedView& view, int64_t rows, int64_t columns) {
  int64_t width = 1, taken_rows = 1;
  for (int64_t axis = std::ssize(view.dims) - 1; axis >= 0; --axis) {
    if (view.dims[axis] == 1) continue;
    const bool widens = taken_rows == 1 && view.strides[axis] == width && width < columns;
    if (!widens && view.strides[axis] != taken_rows * columns) return std::nullopt;
    (widens ? width : taken_rows) *= view.dims[axis];
  }
  if (taken_rows != rows || width == 0 || view.offset + width > columns) return std::nullopt;
  return Columns{view.offset, width};
}

// One for each output, or none if the node is no cut of `whole`.
std::vector<StridedView> ViewsOf(const Node& cut, const Value* whole) {
  if (cut.pinned() || cut.conditional() ||
      !std::ranges::all_of(cut.output_types(), &Type::is_static))
    return {};
  if (const auto* gather = cut.As<op::Gather>()) {
    const std::optional<Ints> index = cut.input(1)->facts.KnownInts(),
                              listed = cut.input(2)->facts.KnownInts();
    if (gather->batch_dims != 0 || !index || cut.input(1)->shape().rank() != 0 || !listed)
      return {};
    StridedView view = StridedView::Dense(whole->shape().sizes());
    const int axis = *ResolveAxis(listed->front(), whole->shape().rank());
    if (index->front() < 0 || index->front() >= view.dims[axis]) return {};
    view.offset = index->front() * view.strides[axis], view.dims[axis] = 1;
    return {view};
  }
  if (!cut.Is<op::Split, op::Unpack, op::Slice, op::StridedSlice>()) return {};
  std::optional<Rearrangement> moved =
      AsRearrangement(cut.op(), cut.operands(), cut.output_types());
  return moved ? std::move(moved->outputs) : std::vector<StridedView>();
}

// A trial has weights without values, since cutting real ones takes long.
absl::StatusOr<Value*> BuildPart(Builder& build, const Node& product, Columns columns,
                                 bool is_trial) {
  std::vector<Value*> operands = product.inputs();
  for (Value*& weights : operands | std::views::drop(1)) {
    Ints sizes = weights->shape().sizes(), begin(sizes.size());
    begin.back() = columns.first, sizes.back() = columns.count;
    ASSIGN_OR_RETURN(Tensor blank, Tensor::Stripped(DType::kF32, sizes));
    weights =
        is_trial ? build.Constant("blank", std::move(blank))
                 : build.Add(op::Slice{}, {weights, build.Constant("begin", Tensor::Indices(begin)),
                                           build.Constant("sizes", Tensor::Indices(sizes))});
  }
  Value* part = build.Add("part", product.op(), operands);
  RETURN_IF_ERROR(build.status());
  return part;
}

absl::Status CutIfCheaper(Rewriter& rewriter, Node* product) {
  constexpr size_t kMostParts = 16;
  const Value* whole = product->output();
  if (const Node* reader = SoleReader(whole); reader != nullptr && reader->Is<op::Reshape>())
    whole = reader->output();
  const int64_t columns = product->output()->shape().dims().back().value();
  if (!whole->shape().is_static() || whole->shape().elements() == 0 || whole->uses().empty())
    return absl::OkStatus();
  std::vector<Node*> absorbed = {product};
  std::vector<Part> parts;
  for (const Use& use : whole->uses()) {
    const std::vector<StridedView> views = ViewsOf(*use.node, whole);
    if (views.empty() || parts.size() + views.size() > kMostParts) return absl::OkStatus();
    for (size_t i = 0; i < views.size(); ++i) {
      const std::optional<Columns> taken =
          ColumnsOf(views[i], whole->shape().elements().value() / columns, columns);
      if (!taken) return absl::OkStatus();
      if (!use.node->output(i)->uses().empty()) parts.push_back({use.node->output(i), *taken});
    }
    absorbed.push_back(use.node);
  }

  PricedOptions options = rewriter.NewOptions();
  for (const Node* node : absorbed) options.Add(0, *node);
  Builder trial(rewriter.graph(), *product);
  for (const Part& part : parts) {
    ASSIGN_OR_RETURN(const Value* tried,
                     BuildPart(trial, *product, part.columns, /*is_trial=*/true));
    options.Add(1, *tried->node());
  }
  rewriter.Discard(trial);
  const bool pays = !parts.empty() && options.Pick(*product, "cut") == 1;
  rewriter.RecordPriced(product, absl::StrCat(parts.size(), " products for its parts"), absorbed,
                        options.time_us(0), options.time_us(1), pays);
  if (!pays) return absl::OkStatus();
  Builder build(rewriter.graph(), *product);
  for (const Part& part : parts) {
    ASSIGN_OR_RETURN(Value * own, BuildPart(build, *product, part.columns, /*is_trial=*/false));
    own->node()->notes.replaced = NamesBehind({product});
    own = build.Reshape(own, part.value->shape().sizes());
    RETURN_IF_ERROR(build.status());
    rewriter.graph().ReplaceAllUses(part.value, own);
  }
  for (Node* cut : absorbed | std::views::drop(1)) rewriter.graph().RemoveIfUnused(cut);
  return absl::OkStatus();
}

}  // namespace

absl::Status CutProducts(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    return HasColumnsLast(*node) ? CutIfCheaper(rewriter, node) : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
