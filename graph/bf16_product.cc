#include "graph/bf16_product.h"

#include <algorithm>
#include <numeric>

#include "graph/op_traits.h"

namespace grapnel {

op::Composite Bf16Product::ToOp(size_t operand_count) const {
  std::vector<CompositeStep> steps;
  const auto add = [&](Op op, Ints operands) {
    steps.push_back({std::move(op), std::move(operands)});
    return static_cast<int64_t>(operand_count + steps.size() - 1);
  };
  Ints operands(operand_count);
  std::iota(operands.begin(), operands.end(), 0);
  for (const int narrow :
       {stores.image ? 0 : -1, stores.side ? LocateEpilogue(core, operand_count).side : -1}) {
    if (narrow >= 0) operands[narrow] = add(op::Cast{DType::kF32}, {narrow});
  }
  const int64_t result = add(core, operands);
  if (stores.result) add(op::Cast{DType::kBf16}, {result});
  return {CompositeKind::kBf16Product,
          std::make_shared<const std::vector<CompositeStep>>(std::move(steps))};
}

std::optional<Bf16Product> Bf16Product::Of(const Op& op, size_t operand_count) {
  const auto* composite = std::get_if<op::Composite>(&op);
  if (composite == nullptr || composite->kind != CompositeKind::kBf16Product || !composite->steps)
    return std::nullopt;
  const std::vector<CompositeStep>& steps = *composite->steps;
  const auto core = std::ranges::find_if(steps, Holds<op::Conv, op::MatMul>, &CompositeStep::op);
  if (core == steps.end() || core->operands.size() != operand_count) return std::nullopt;
  const int side = LocateEpilogue(core->op, operand_count).side;
  Bf16Product product{
      core->op,
      {core->operands[0] != 0, side >= 0 && core->operands[side] != side, core + 1 != steps.end()}};
  const auto same = [](const CompositeStep& a, const CompositeStep& b) {
    const auto *first = std::get_if<op::Cast>(&a.op), *second = std::get_if<op::Cast>(&b.op);
    return a.operands == b.operands && a.op.index() == b.op.index() &&
           (first == nullptr || first->to == second->to);
  };
  if (!std::ranges::equal(steps, *product.ToOp(operand_count).steps, same)) return std::nullopt;
  return product;
}

}  // namespace grapnel
