#include "base/status.h"
#include "kernels/cpu/convolution/depthwise_loops.h"
#include "kernels/cpu/quantized/finisher.h"

// A depthwise convolution of bytes has no depth to take four at a time. So each input becomes a
// float, less its zero point, as the sliding loop loads it. A sum of 49 products of bytes stays
// under 2^24, where floats are exact.

namespace grapnel::cpu {

Prepared IntegerDepthwiseKernel(const Task& task, const IntegerPlan& plan) {
  const Geometry::Axis height = plan.geometry.axes[1], width = plan.geometry.axes[2];
  const int64_t channels = plan.columns(), taps = plan.depth();
  const int64_t packed_bytes = taps * channels * int64_t{sizeof(float)};
  const auto pack = [&](std::byte* memory) {
    const StoredFilter filter(task, plan);
    for (int64_t i = 0; i < taps * channels; ++i) {
      reinterpret_cast<float*>(memory)[i] =
          static_cast<float>(filter.At(i / channels, i % channels) - filter.Zero(i % channels));
    }
  };
  ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> packed,
                   task.Pack({plan.w.values, plan.w.zero},
                             absl::StrCat("integer depthwise ", channels), packed_bytes, pack));
  ScratchLayout scratch;
  const Finisher finisher(task, plan, /*scales_sums=*/true, scratch);
  // A line is taken in stretches, whose sums stay in the first cache until they are finished.
  constexpr int64_t kCachedSums = 3072;
  const int64_t stretch = RoundUp(CeilDiv(kCachedSums, channels), BlockPlan::kPixelsAtOnce),
                stretches = CeilDiv(width.output, stretch),
                thread_floats = Staggered(stretch * channels),
                work_at = scratch.ReserveFloats(thread_floats * task.threads);
  const auto run = [=, x_type = task.in[plan.x.values].dtype(), &loops = Quantized(),
                    depthwise = DepthwiseLoopFor(width, true)](const Buffers& buffers) {
    const Finishing finishing = finisher.Begin(buffers);
    const ByteCode code = CodeOf(buffers, -1, plan.x.zero, x_type);
    const RowsOf<const uint8_t> lines{static_cast<const uint8_t*>(buffers.in[plan.x.values]),
                                      width.input * channels};
    const InRows weights{reinterpret_cast<const float*>(packed.get()), channels};
    const auto take = [&](int64_t begin, int64_t end, int thread) {
      DepthwiseRow row{.x_stride = channels,
                       .input_width = width.input,
                       .y = {buffers.Scratch(work_at) + thread * thread_floats, channels},
                       .channels = channels,
                       .zero = code.zero,
                       .is_signed = code.is_signed};
      for (int64_t i = begin; i < end; ++i) {
        const int64_t line = i / stretches, first = i % stretches * stretch,
                      y = line % height.output, first_tap = height.FirstTap(y),
                      first_input =
                          line / height.output * height.input + height.Source(y, first_tap);
        row.tap_rows = height.LastTap(y) - first_tap;
        row.weights = weights.From(first_tap * width.size);
        for (int64_t tap = 0; tap < row.tap_rows; ++tap)
          row.x[tap] = lines.From(first_input + tap).data;
        row.before = width.before - first * width.stride;
        row.output_width = std::min(stretch, width.output - first);
        const int64_t pixel = line * width.output + first;
        Finishing part =
            Finisher::PartOf(finishing, {pixel, pixel + row.output_width}, {0, channels});
        part.sums = row.y;
        row.finishing = finishing.is_plain() ? &part : nullptr;
        depthwise(row);
        if (row.finishing == nullptr) loops.finish(part);
      }
    };
    ParallelFor(plan.geometry.batch * height.output * stretches,
                std::min(stretch, width.output) * channels * taps / 4, take);
  };
  return Infallible(run, scratch.bytes(), packed_bytes);
}

}  // namespace grapnel::cpu
