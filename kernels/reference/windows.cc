#include <algorithm>
#include <cfloat>
#include <cmath>

#include "graph/addressing/geometry.h"
#include "kernels/reference/families.h"

// Pooling and morphology.

namespace grapnel::reference {
namespace {

struct Tap {
  int64_t x = -1;  // An element of the image.
  int64_t w = -1;  // An element of the filter.
};

// Calls visit(y index, the taps that are not padding, the fallback tap) for each output element.
void ForEachWindow(const Geometry& geometry, auto visit) {
  const int64_t channels = geometry.in_channels;
  std::vector<Tap> taps;
  for (int64_t y = 0; y < geometry.batch * geometry.output_pixels() * channels; ++y) {
    const int64_t c = y % channels, output_pixel = y / channels % geometry.output_pixels();
    const int64_t image = y / channels / geometry.output_pixels() * geometry.input_pixels();
    taps.clear();
    geometry.ForEachTap(output_pixel, [&](int64_t tap, int64_t pixel) {
      taps.push_back({(image + pixel) * channels + c, tap * channels + c});
    });
    const int64_t origin = geometry.ClampedOrigin(output_pixel);
    visit(y, taps, Tap{origin < 0 ? -1 : (image + origin) * channels + c, c});
  }
}

double LowestFinite(DType dtype) {
  constexpr double kLargestHalf = 65504;
  if (dtype == DType::kF16) return -kLargestHalf;
  if (dtype == DType::kBf16) return -0x1.FEp127;
  return dtype == DType::kF32 ? -FLT_MAX : -DBL_MAX;
}

struct WindowKernels : Call {
  // The first tap with the largest x + w. Sums round to the element type, so that ties are its
  // ties.
  std::pair<Tap, double> Winner(const std::vector<Tap>& taps, Tap winner, const Reals& x,
                                const Reals& w) const {
    const DType dtype = in[0].dtype();
    double largest = LowestFinite(dtype);
    for (const Tap& tap : taps) {
      const double exact = x[tap.x] + (w.empty() ? 0 : w[tap.w]);
      const double sum = dtype == DType::kF64 ? exact : static_cast<float>(exact);
      if (sum > largest) std::tie(winner, largest) = std::pair(tap, sum);
    }
    return {winner, largest};
  }
  Geometry DilationGeometry(const Window& window) const {
    return Geometry::OfWindow(window, in[0].dims(), {in[1].dims().begin(), in[1].dims().end() - 1});
  }

  Evaluated operator()(const op::Pool& pool) const {
    const Reals x = in[0].ToReals();
    Reals y(OutElements(), pool.average ? 0 : -INFINITY);
    ForEachWindow(Geometry::OfWindow(pool.window, in[0].dims(), pool.size),
                  [&](int64_t i, const auto& taps, Tap) {
                    for (const Tap& tap : taps) {
                      if (pool.average) y[i] += x[tap.x] / taps.size();
                      if (!pool.average && (x[tap.x] > y[i] || std::isnan(x[tap.x])))
                        y[i] = x[tap.x];
                    }
                  });
    return Tensors{Make(y)};
  }
  Evaluated operator()(const op::PoolGrad& grad) const {
    const Reals x = in[0].ToReals(), dy = in.back().ToReals();
    Reals dx(OutElements());
    ForEachWindow(Geometry::OfWindow(grad.window, out[0].shape, grad.size),
                  [&](int64_t i, const auto& taps, Tap) {
                    if (grad.average) {
                      for (const Tap& tap : taps) dx[tap.x] += dy[i] / taps.size();
                    } else if (!taps.empty()) {
                      dx[Winner(taps, taps[0], x, {}).first.x] += dy[i];
                    }
                  });
    return Tensors{Make(dx)};
  }
  Evaluated operator()(const op::Dilation& dilation) const {
    const Reals x = in[0].ToReals(), w = in[1].ToReals();
    Reals y(OutElements());
    ForEachWindow(DilationGeometry(dilation.window),
                  [&](int64_t i, const auto& taps, Tap) { y[i] = Winner(taps, {}, x, w).second; });
    return Tensors{Make(y)};
  }
  Evaluated operator()(const op::DilationGrad& grad) const {
    const Reals x = in[0].ToReals(), w = in[1].ToReals(), dy = in[2].ToReals();
    Reals result(OutElements());
    ForEachWindow(DilationGeometry(grad.window), [&](int64_t i, const auto& taps, Tap fallback) {
      const Tap winner = Winner(taps, fallback, x, w).first;
      if (const int64_t target = grad.of_filter ? winner.w : winner.x; target >= 0)
        result[target] += dy[i];
    });
    return Tensors{Make(result)};
  }
};

}  // namespace

std::optional<Evaluated> Windows(const Call& call) {
  return VisitIfHandled<Evaluated>(WindowKernels{call}, call.op);
}

}  // namespace grapnel::reference
