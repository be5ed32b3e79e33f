#include "costs/products.h"

#include "plan/ops/op_geometry.h"

namespace grapnel {

std::optional<ConvProblem> ConvProblem::Of(const Op& op, const std::vector<Facts>& in,
                                           const std::vector<Type>& out) {
  const auto of = [&](Direction direction) {
    return ConvProblem{direction, GeometryOf(op, in, out)};
  };
  if (Holds<op::Conv>(op)) return of(Direction::kForward);
  if (Holds<op::ConvBackpropInput>(op)) return of(Direction::kBackpropInput);
  if (Holds<op::ConvBackpropFilter>(op)) return of(Direction::kBackpropFilter);
  return std::nullopt;
}

double ConvProblem::strides() const {
  return Real(geometry.axes[0].stride) * Real(geometry.axes[1].stride) *
         Real(geometry.axes[2].stride);
}

MatrixProduct MatrixProduct::Of(const op::MatMul& op, const std::vector<Facts>& in,
                                const Type& out) {
  const Shape &a = in[0].shape(), &y = out.shape;
  const double m = Real(y[y.rank() - 2].value()), n = Real(y[y.rank() - 1].value()),
               k = Real(a[a.rank() - 1 - op.transpose_a].value()),
               count = Real(y.elements().value()) / m / n;
  // With one right operand, the left ones are a single tall matrix.
  return in[1].shape().rank() == 2 && !op.transpose_a ? MatrixProduct{1, count * m, n, k}
                                                      : MatrixProduct{count, m, n, k};
}

MatrixProduct MatrixProduct::Of(const ConvProblem& conv) {
  const Geometry& geometry = conv.geometry;
  const double groups = Real(geometry.groups), inputs = Real(geometry.in_channels) / groups,
               outputs = Real(geometry.out_channels) / groups, taps = Real(geometry.taps()),
               pixels = Real(geometry.batch * geometry.output_pixels());
  switch (conv.direction) {
    case Direction::kForward:
      return {groups, pixels, outputs, inputs * taps};
    case Direction::kBackpropInput:
      return {groups, Real(geometry.batch * geometry.input_pixels()), inputs, outputs * taps};
    default:
      return {groups, inputs * taps, outputs, pixels};
  }
}

}  // namespace grapnel
