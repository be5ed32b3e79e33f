#include "plan/ops/experts_plan.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "graph/composite.h"

namespace grapnel {
namespace {

// Reads the operands that `widening` makes matrices of. False if the kernel cannot widen so.
bool ReadNarrowMatrices(const CompositeStep& widening, const std::vector<Facts>& in,
                        ExpertsPlan::Matrices& matrices) {
  constexpr int64_t kWidestVector = 16;
  const Ints& operands = widening.operands;
  if (std::ranges::max(operands) >= std::ssize(in)) return false;
  matrices.values = static_cast<int>(operands[0]), matrices.dtype = in[operands[0]].dtype();
  if (Holds<op::Cast>(widening.op)) return IsHalf(matrices.dtype);
  const auto* dequantize = std::get_if<op::Dequantize>(&widening.op);
  if (dequantize == nullptr) return false;
  const auto [axis, block] = dequantize->granularity;
  const std::optional<Tensor>& zeros = in[operands[2]].constant;
  if (block <= 0 || (axis != 2 && axis != -1) || !zeros) return false;
  matrices.scales = static_cast<int>(operands[1]), matrices.block = std::min(block, matrices.depth);
  const Facts& scales = in[matrices.scales];
  return (matrices.dtype == DType::kI8 || matrices.dtype == DType::kI4) &&
         (block % kWidestVector == 0 || block >= matrices.depth) && scales.dtype() == DType::kF32 &&
         scales.shape().elements() == in[matrices.values].shape().elements().value() /
                                          matrices.depth * CeilDiv(matrices.depth, block) &&
         (zeros->stripped() || (zeros->IsUniform() && zeros->FirstReal() == 0));
}

// `values` are the facts about the operands, and then about each step's result.
std::optional<ExpertsPlan> PlanOfExpertSteps(std::span<const CompositeStep> steps,
                                             const std::vector<Facts>& in,
                                             const std::vector<Facts>& values) {
  using enum ExpertsForm::Operand;
  const Ints& operands = steps.back().operands;
  const std::vector<Facts> read = OperandsOf(steps.back(), values);
  const ExpertsForm& form = std::get<op::Experts>(steps.back().op);
  for (int i = 0; i < form.operand_count(); ++i) {
    const bool may_be_widened = i >= kGate && i <= kDown;
    if ((i != kIds && read[i].dtype() != DType::kF32) || !read[i].type.is_static() ||
        read[i].shape().elements() == 0 || (!may_be_widened && operands[i] >= std::ssize(in)))
      return std::nullopt;
  }
  const auto at = [&](int operand) { return static_cast<int>(operands[operand]); };
  ExpertsPlan plan{form, ExpertsSizes::Of(form, Operands(read)), at(kX), at(kIds), at(kShares)};
  for (int i = 0; i < std::ssize(plan.layers); ++i) {
    const Ints dims = read[kGate + i].shape().sizes();
    ExpertsPlan::Matrices& matrices = plan.layers[i];
    matrices = {.values = at(kGate + i),
                .bias = form.biases ? at(kGateBias + i) : -1,
                .outputs = dims[1],
                .depth = dims[2],
                .block = dims[2]};
    if (matrices.values >= std::ssize(in) &&
        !ReadNarrowMatrices(steps[matrices.values - in.size()], in, matrices))
      return std::nullopt;
  }
  return plan;
}

}  // namespace

int64_t ExpertsPlan::block_rows() const {
  constexpr int64_t kCachedFloats = 64 << 10;
  const int64_t depth = std::max(sizes.hidden, sizes.width);
  return RoundUp(std::clamp<int64_t>(kCachedFloats / depth, 12, 96), kTileRows);
}

std::optional<ExpertsPlan> ExpertsPlan::Of(const Op& op, const std::vector<Facts>& in) {
  if (Holds<op::Experts>(op)) {
    CompositeStep step{op, Ints(in.size())};
    std::iota(step.operands.begin(), step.operands.end(), 0);
    return PlanOfExpertSteps({&step, 1}, in, in);
  }
  const auto* composite = std::get_if<op::Composite>(&op);
  if (composite == nullptr || composite->kind != CompositeKind::kNarrowProduct ||
      !Holds<op::Experts>(composite->steps->back().op))
    return std::nullopt;
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(*composite, Operands(in));
  return values.ok() ? PlanOfExpertSteps(*composite->steps, in, *values) : std::nullopt;
}

}  // namespace grapnel
