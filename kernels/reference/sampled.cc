// Ops that read an image between its pixels, at points that data gives.

#include <algorithm>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

struct WeightedPixel {
  int64_t pixel;
  double weight;
};
using WeightedPixels = absl::InlinedVector<WeightedPixel, 16>;

// Keys's cubic, with the coefficient that PyTorch uses.
double CubicWeight(double distance) {
  constexpr double kA = -0.75;
  return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                       : kA * (((distance - 5) * distance + 8) * distance - 4);
}

// Brings a position inside an axis, whose mirrors are at the outer pixels' centers or edges.
double Inside(const op::GridSample& sample, double position, int64_t size) {
  const double margin = sample.align_corners ? 0 : 0.5, span = size - 1 + 2 * margin;
  if (sample.border == Border::kMirror && span > 0)
    position = span - std::abs(std::fmod(std::abs(position + margin), 2 * span) - span) - margin;
  return sample.border == Border::kZeros ? position : std::clamp<double>(position, 0, size - 1);
}

WeightedPixels TapsAlong(const op::GridSample& sample, double coordinate, int64_t size) {
  // In float, because which pixel is nearest depends on it.
  const auto unit = static_cast<float>(coordinate) + 1, pixels = static_cast<float>(size);
  double position = sample.align_corners ? unit / 2 * (pixels - 1) : (unit * pixels - 1) / 2;
  if (sample.in_pixels) position = coordinate;
  if (!std::isfinite(position)) return {};
  if (sample.sampling != Sampling::kCubic) position = Inside(sample, position, size);
  const int width = 1 << static_cast<int>(sample.sampling);
  const double first = width == 1 ? std::nearbyint(position) : std::floor(position) - (width == 4);
  WeightedPixels taps;
  for (int tap = 0; tap < width; ++tap) {
    const double distance = std::abs(position - first - tap),
                 source = Inside(sample, first + tap, size);
    if (source < 0 || source >= size) continue;
    taps.push_back({static_cast<int64_t>(source), width == 4   ? CubicWeight(distance)
                                                  : width == 2 ? 1 - distance
                                                               : 1});
  }
  return taps;
}

// Appends an axis to the pixels' positions.
WeightedPixels Crossed(const WeightedPixels& outer, const WeightedPixels& inner, int64_t size) {
  WeightedPixels all;
  for (const WeightedPixel& a : outer) {
    for (const WeightedPixel& b : inner)
      all.push_back({a.pixel * size + b.pixel, a.weight * b.weight});
  }
  return all;
}

// A point within a pixel of the image counts as on its edge.
WeightedPixels RoiTaps(double position, int64_t size) {
  if (!(position >= -1 && position <= size)) return {};
  position = std::clamp<double>(position, 0, size - 1);
  const auto low = static_cast<int64_t>(position);
  return {{low, 1 - (position - low)}, {std::min(low + 1, size - 1), position - low}};
}

struct SampledKernels : Call {
  Evaluated operator()(const op::GridSample& sample) const {
    const Ints& dims = in[0].dims();
    const Reals x = in[0].ToReals(), grid = in[1].ToReals();
    const int64_t axes = std::ssize(dims) - 2, pixels = Product(dims, 2),
                  points = Product(OutSizes(), 2);
    Reals y(OutElements());
    for (int64_t point = 0; point < dims[0] * points; ++point) {
      WeightedPixels taps = {{0, 1}};
      for (int64_t axis = 0; axis < axes; ++axis) {
        const int64_t size = dims[2 + axis];
        taps = Crossed(taps, TapsAlong(sample, grid[(point + 1) * axes - 1 - axis], size), size);
      }
      for (int64_t plane = point / points * dims[1], end = plane + dims[1]; plane < end; ++plane) {
        for (const auto& [pixel, weight] : taps)
          y[plane * points + point % points] += weight * x[plane * pixels + pixel];
      }
    }
    return Tensors{Make(y)};
  }

  // Each bin of a box is the mean of a grid of samples. ONNX's maximum is over their weighted taps.
  Evaluated operator()(const op::RoiAlign& align) const {
    constexpr double kMostSamples = 1 << 12;
    const Ints &dims = in[0].dims(), images = in[2].ToInts();
    const Reals x = in[0].ToReals(), boxes = in[1].ToReals();
    const int64_t bins = align.height * align.width, pixels = dims[2] * dims[3];
    Reals y(OutElements());
    for (int64_t box = 0; box < std::ssize(images); ++box) {
      if (images[box] < 0 || images[box] >= dims[0])
        return Invalid("index ", images[box], " is outside a batch of ", dims[0]);
      // For each bin along the side, the taps of each of its samples.
      std::vector<std::vector<WeightedPixels>> sides[2];
      for (const int side : {0, 1}) {
        const auto corner = [&](int64_t end) {
          return static_cast<float>(boxes[4 * box + 2 * end + 1 - side]) * align.scale -
                 (align.half_pixel ? 0.5F : 0);
        };
        const float length =
            align.half_pixel ? corner(1) - corner(0) : std::max(corner(1) - corner(0), 1.0F);
        sides[side].resize(side == 0 ? align.height : align.width);
        const float bin = length / static_cast<float>(sides[side].size());
        const double samples = align.samples > 0 ? align.samples : std::ceil(bin);
        if (!(samples <= kMostSamples)) return Invalid("box ", box, " is too large to sample");
        for (size_t i = 0; i < sides[side].size(); ++i) {
          for (int k = 0; k < samples; ++k) {
            sides[side][i].push_back(
                RoiTaps(corner(0) + (i + (k + 0.5) / samples) * bin, dims[2 + side]));
          }
        }
      }
      for (int64_t bin = 0; bin < bins; ++bin) {
        const auto &rows = sides[0][bin / align.width], &columns = sides[1][bin % align.width];
        for (size_t i = 0, count = rows.size() * columns.size(); i < count; ++i) {
          const WeightedPixels taps =
              Crossed(rows[i / columns.size()], columns[i % columns.size()], dims[3]);
          for (int64_t c = 0; c < dims[1]; ++c) {
            double sum = 0, most = taps.empty() ? 0 : -INFINITY;
            for (const auto& [pixel, weight] : taps) {
              const double term = weight * x[(images[box] * dims[1] + c) * pixels + pixel];
              sum += term, most = std::max(most, term);
            }
            double& result = y[(box * dims[1] + c) * bins + bin];
            result = align.average ? result + sum / count : i == 0 ? most : std::max(result, most);
          }
        }
      }
    }
    return Tensors{Make(y)};
  }
};

}  // namespace

std::optional<Evaluated> Sampled(const Call& call) {
  return VisitIfHandled<Evaluated>(SampledKernels{call}, call.op);
}

}  // namespace grapnel::reference
