#include "base/status.h"
#include "kernels/cpu/quantized/finisher.h"

// A depthwise convolution of bytes has no depth to take four at a time. So its rows are widened to
// floats, less their zero point, and go through the float loop. A sum of 49 products of bytes stays
// under 2^24, where floats are exact.

namespace grapnel::cpu {

Prepared IntegerDepthwiseKernel(const Task& task, const IntegerPlan& plan) {
  const Geometry::Axis height = plan.geometry.axes[1], width = plan.geometry.axes[2];
  const int64_t channels = plan.columns(), taps = plan.depth(), line = width.input * channels;
  // After the taps comes a row of zeros, for the loop's bias.
  const int64_t packed_bytes = (taps + 1) * channels * int64_t{sizeof(float)};
  ASSIGN_OR_RETURN(
      const std::shared_ptr<std::byte> packed,
      task.Pack({plan.w.values, plan.w.zero}, absl::StrCat("integer depthwise ", channels),
                packed_bytes, [&](std::byte* memory) {
                  const StoredFilter filter(task, plan);
                  for (int64_t i = 0; i < (taps + 1) * channels; ++i) {
                    const int64_t tap = i / channels, channel = i % channels;
                    reinterpret_cast<float*>(memory)[i] =
                        tap < taps
                            ? static_cast<float>(filter.At(tap, channel) - filter.Zero(channel))
                            : 0;
                  }
                }));
  ScratchLayout scratch;
  const Finisher finisher(task, plan, /*scales_sums=*/true, scratch);
  const int64_t thread_floats = height.size * Staggered(line) + Staggered(width.output * channels);
  const int64_t work_at = scratch.ReserveFloats(thread_floats * task.threads);
  const auto run = [=, x_type = task.in[plan.x.values].dtype()](const Buffers& buffers) {
    const Finishing finishing = finisher.Begin(buffers);
    const ByteCode code = CodeOf(buffers, -1, plan.x.zero, x_type);
    const InRows weights{reinterpret_cast<const float*>(packed.get()), channels};
    ParallelFor(
        plan.geometry.batch * height.output, width.output * channels * taps / 4,
        [&](int64_t begin, int64_t end, int thread) {
          const QuantizedLoops& loops = Quantized();
          const auto depthwise = Direct().depthwise[(width.size - 3) / 2][width.stride - 1];
          // A ring of the latest input rows, counted through the whole batch.
          const OutRows ring{buffers.Scratch(work_at) + thread * thread_floats, Staggered(line)};
          int64_t widened = 0;
          DepthwiseRow row{.x_stride = channels,
                           .input_width = width.input,
                           .before = width.before,
                           .bias = weights.From(taps).data,
                           .y = {ring.From(height.size).data, channels},
                           .output_width = width.output,
                           .channels = channels};
          for (int64_t output = begin; output < end; ++output) {
            const int64_t y = output % height.output, first_tap = height.FirstTap(y);
            row.tap_rows = height.LastTap(y) - first_tap;
            row.weights = weights.From(first_tap * width.size);
            for (int64_t i = 0; i < row.tap_rows; ++i) {
              const int64_t input =
                  output / height.output * height.input + height.Source(y, first_tap + i);
              float* slot = ring.From(input % height.size).data;
              if (input >= widened)
                loops.dequantize(
                    static_cast<const uint8_t*>(buffers.in[plan.x.values]) + input * line, code,
                    slot, line);
              widened = std::max(widened, input + 1);
              row.x[i] = slot;
            }
            depthwise(row);
            Finisher::Apply(loops, finishing, row.y,
                            {output * width.output, (output + 1) * width.output}, {0, channels});
          }
        });
  };
  return Infallible(run, scratch.bytes(), packed_bytes);
}

}  // namespace grapnel::cpu
