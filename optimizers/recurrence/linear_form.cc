#include "optimizers/recurrence/linear_form.h"

#include <algorithm>

#include "graph/addressing/indexing.h"
#include "graph/op_traits.h"
#include "optimizers/specialization/evaluator.h"
#include "optimizers/specialization/specialize.h"
#include "optimizers/sum_order.h"

namespace grapnel {
namespace {

class LinearReader {
 public:
  using Form = std::optional<LinearForm>;

  Form Read(const Value* value, int depth) {
    constexpr int kDeepest = 8;
    value = BehindIdentities(value);
    if (!IsMatrix(value) || depth == kDeepest) return std::nullopt;
    const Node& node = *value->node();
    const auto* binary = node.As<op::Binary>();
    if (node.Is<op::BiasAdd>() || (binary != nullptr && binary->kind == BinaryKind::kAdd))
      return Sum(node, depth + 1);
    if (node.Is<op::MatMul>()) return Product(node);
    return node.Is<op::Split, op::Slice, op::StridedSlice>() ? Columns(*value, depth + 1)
                                                             : std::nullopt;
  }

 private:
  static bool IsMatrix(const Value* value) {
    return value->dtype() == DType::kF32 && value->facts.type.is_static() &&
           value->shape().rank() == 2;
  }
  static int64_t Width(const Value* value) { return value->shape()[1].value(); }

  std::optional<Tensor> Constant(const Value* value) {
    const std::optional<Tensor> tensor = evaluator_.Get(value).value_or(std::nullopt);
    return tensor && !tensor->stripped() ? tensor : std::nullopt;
  }

  Form Sum(const Node& node, int depth) {
    const int64_t width = Width(node.output());
    LinearForm sum{std::vector<double>(width)};
    for (const Value* addend : node.inputs()) {
      Form part;
      if (const std::optional<Tensor> row = Constant(addend)) {
        if (row->elements() != 1 && (row->elements() != width || row->dims().back() != width))
          return std::nullopt;
        part.emplace(row->ToReals()).bias.resize(width, row->FirstReal());
      } else if (addend->shape() == node.output()->shape()) {
        part = Read(addend, depth);
      }
      if (!part || !passes::ShiftsMayJoin(sum.bias, part->bias)) return std::nullopt;
      std::ranges::transform(sum.bias, part->bias, sum.bias.begin(), std::plus());
      sum.weights.merge(part->weights);
      if (!part->weights.empty()) return std::nullopt;  // A source is there twice.
    }
    return sum;
  }

  Form Product(const Node& node) {
    const op::MatMul& product = *node.As<op::MatMul>();
    const std::optional<Tensor> weights = Constant(node.input(1));
    if (!weights || weights->dims().size() != 2 || product.transpose_a || product.transpose_b ||
        !product.epilogue.empty() || passes::AreRoundNumbers(*weights))
      return std::nullopt;
    const Value* left = BehindIdentities(node.input(0));
    std::vector<const Value*> sources = {left};
    if (const Node& join = *left->node(); join.Is<op::Concat>())
      sources.assign(join.inputs().begin(), join.inputs().end() - 1);
    const std::vector<double> all = weights->ToReals();
    const int64_t width = Width(node.output());
    LinearForm form{std::vector<double>(width)};
    auto rows = all.begin();
    for (const Value* source : sources) {
      if (!IsMatrix(source) || source->shape()[0] != left->shape()[0] ||
          Width(source) * width > all.end() - rows)
        return std::nullopt;
      const auto first = std::exchange(rows, rows + Width(source) * width);
      if (!form.weights.try_emplace(BehindIdentities(source), first, rows).second)
        return std::nullopt;
    }
    return form;
  }

  Form Columns(const Value& value, int depth) {
    const Node& node = *value.node();
    if (!std::ranges::all_of(node.inputs(),
                             [](const Value* in) { return in->facts.type.is_static(); }))
      return std::nullopt;
    const std::optional<Rearrangement> moved =
        AsRearrangement(node.op(), node.operands(), node.output_types());
    Form form = moved ? Read(node.input(moved->source), depth) : std::nullopt;
    if (!form) return form;
    const StridedView& view = moved->outputs[value.index()];
    const int64_t all = std::ssize(form->bias), width = Width(&value),
                  batch = value.shape()[0].value();
    if (node.input(moved->source)->shape()[0] != batch || view.dims != Ints{batch, width} ||
        (batch > 1 && view.strides[0] != all) || (width > 1 && view.strides[1] != 1))
      return std::nullopt;
    const auto keep = [&](std::vector<double>& matrix) {
      std::vector<double> kept;
      for (auto row = matrix.begin(); row != matrix.end(); row += all)
        kept.insert(kept.end(), row + view.offset, row + view.offset + width);
      matrix = std::move(kept);
    };
    keep(form->bias);
    for (auto& [source, matrix] : form->weights) keep(matrix);
    return form;
  }

  const TensorMap no_feeds_;
  Evaluator evaluator_{no_feeds_, kCheapFlops};
};

}  // namespace

const Value* BehindIdentities(const Value* value) {
  // An identity of a list stays in its file's spelling.
  while (value->node()->Is<op::Identity>() ||
         (RoleOf(value->node()->op()) == Role::kPass && value->facts.type.is_list()))
    value = value->node()->input(value->index());
  return value;
}

std::optional<LinearForm> LinearForm::Of(const Value* value) {
  return LinearReader().Read(value, 0);
}

}  // namespace grapnel
