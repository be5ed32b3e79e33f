#include <algorithm>
#include <cmath>

#include "base/overloaded.h"
#include "graph/addressing/granules.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

struct QuantizationKernels : Call {
  Evaluated Each(const Granularity& granularity, auto function) const {
    Reals x = in[0].ToReals();
    const Reals scales = in[1].ToReals(), zeros = in[2].ToReals();
    const Granules of_scales(granularity, in[0].dims(), in[1].elements()),
        of_zeros(granularity, in[0].dims(), in[2].elements());
    for (int64_t i = 0; i < std::ssize(x); ++i)
      x[i] = function(x[i], scales[of_scales.At(i)], zeros[of_zeros.At(i)]);
    return Tensors{Make(x)};
  }

  // The quotient is an f32, as in other runtimes. NaN gives the least number.
  Evaluated operator()(const op::Quantize& quantize) const {
    const std::pair<double, double> range = QuantizedRange(out[0].dtype);
    return Each(quantize.granularity, [&](double x, double scale, double zero) {
      const double steps = std::nearbyint(static_cast<float>(x) / static_cast<float>(scale));
      return std::isnan(steps) ? range.first : std::clamp(steps + zero, range.first, range.second);
    });
  }
  Evaluated operator()(const op::Dequantize& dequantize) const {
    return Each(dequantize.granularity,
                [](double q, double scale, double zero) { return (q - zero) * scale; });
  }
};

}  // namespace

std::optional<Evaluated> Quantization(const Call& call) {
  return VisitIfHandled<Evaluated>(QuantizationKernels{call}, call.op);
}

}  // namespace grapnel::reference
