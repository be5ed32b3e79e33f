#include "plan/ops/rotary.h"

#include "graph/composite.h"

namespace grapnel {

std::optional<RotaryPlan> RotaryPlan::Of(const op::Composite& composite,
                                         const std::vector<Facts>& in) {
  using enum RotaryBody::Operand;
  const std::optional<RotaryBody> body = RotaryBody::Of(composite);
  if (!body || std::ssize(in) != body->operand_count()) return std::nullopt;
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(in));
  std::optional<Ints> axes = in[kAxes].KnownInts();
  if (!values.ok() || !axes || axes->empty() || !values->back().type.is_static())
    return std::nullopt;
  for (int64_t& axis : *axes) axis = *ResolveAxis(axis, std::ssize(*axes));
  const StridedView x = StridedView::Dense(in[kX].shape().sizes()).Permuted(*axes);
  const Ints halved = body->HalvedSizes(x.dims);
  if (body->interleaves && (in[RotaryBody::kPairSizes].KnownInts() != halved ||
                            in[RotaryBody::kRowSizes].KnownInts() != x.dims))
    return std::nullopt;
  const RotaryBody::Halves halves = RotaryBody::HalvesOf(halved);
  if (values->back().shape() != x.dims || x.dims.back() % 2 != 0 ||
      in[kFirstBegin].KnownInts() != halves.first_begin ||
      in[kSecondBegin].KnownInts() != halves.second_begin ||
      in[kSizes].KnownInts() != halves.sizes || in[kLastAxis].KnownInts() != Ints{-1})
    return std::nullopt;
  RotaryPlan plan{x, StridedView::Broadcasting(in[kCosines].shape().sizes(), x.dims),
                  StridedView::Broadcasting(in[kSines].shape().sizes(), x.dims), body->interleaves};
  for (const StridedView* view : {&plan.x, &plan.cosines, &plan.sines}) {
    if (view->strides.back() != 1) return std::nullopt;
  }
  return plan;
}

}  // namespace grapnel
