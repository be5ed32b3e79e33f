#include <vector>

#include "base/overloaded.h"
#include "graph/addressing/granules.h"
#include "kernels/cpu/quantized/finisher.h"
#include "plan/ops/op_geometry.h"

// What lies between quantized products: conversions, and max pools of bytes.

namespace grapnel::cpu {
namespace {

struct ByteLoopKernels {
  const Task& task;

  // Calls convert(buffers, first element, count, code) for each stretch that shares its code.
  Prepared InStretches(const Granularity& granularity, auto convert) const {
    const Ints dims = task.OutSizes();
    const Granules scales(granularity, dims, Product(task.InSizes(1))),
        zeros(granularity, dims, Product(task.InSizes(2)));
    const bool is_signed = task.in[2].dtype() == DType::kI8 || task.in[2].dtype() == DType::kI4;
    return Infallible([=, count = task.Elements()](const Buffers& buffers) {
      ParallelFor(count, 1, [&](int64_t at, int64_t end, int) {
        const QuantizedLoops& loops = Quantized();
        while (at < end) {
          const int64_t length = std::min({scales.RunFrom(at), zeros.RunFrom(at), end - at});
          const int zero = static_cast<const uint8_t*>(buffers.in[2])[zeros.At(at)];
          convert(loops, buffers, at, length,
                  ByteCode{buffers.In(1)[scales.At(at)], is_signed ? (zero ^ 0x80) - 0x80 : zero,
                           is_signed});
          at += length;
        }
      });
    });
  }

  Prepared operator()(const op::Quantize& quantize) const {
    return InStretches(quantize.granularity, [](const QuantizedLoops& loops, const Buffers& buffers,
                                                int64_t at, int64_t n, ByteCode code) {
      loops.quantize(buffers.In(0) + at, code, static_cast<uint8_t*>(buffers.out[0]) + at, n);
    });
  }

  Prepared operator()(const op::Dequantize& dequantize) const {
    return InStretches(dequantize.granularity,
                       [](const QuantizedLoops& loops, const Buffers& buffers, int64_t at,
                          int64_t n, ByteCode code) {
                         loops.dequantize(static_cast<const uint8_t*>(buffers.in[0]) + at, code,
                                          buffers.Out() + at, n);
                       });
  }

  Prepared operator()(const op::Pool&) const {
    const Geometry geometry = GeometryOf(task.op, task.in, task.out);
    return Infallible([geometry,
                       is_signed = task.in[0].dtype() == DType::kI8](const Buffers& buffers) {
      const int64_t n = geometry.in_channels, pixels = geometry.output_pixels();
      ParallelFor(
          geometry.batch * pixels, geometry.taps() * n / 4, [&](int64_t begin, int64_t end, int) {
            const auto window_max = Quantized().window_max;
            std::vector<const uint8_t*> taps;
            for (int64_t i = begin; i < end; ++i) {
              const uint8_t* image = static_cast<const uint8_t*>(buffers.in[0]) +
                                     i / pixels * geometry.input_pixels() * n;
              taps.clear();
              geometry.ForEachTap(
                  i % pixels, [&](int64_t, int64_t pixel) { taps.push_back(image + pixel * n); });
              window_max(taps.data(), std::ssize(taps), is_signed,
                         static_cast<uint8_t*>(buffers.out[0]) + i * n, n);
            }
          });
    });
  }
};

}  // namespace

std::optional<Prepared> ByteLoops(const Task& task) {
  return VisitIfHandled<Prepared>(ByteLoopKernels{task}, task.op);
}

}  // namespace grapnel::cpu
