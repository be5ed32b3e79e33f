#include <algorithm>

#include "kernels/cpu/products/window_reader.h"
#include "kernels/cpu/quantized/depthwise_loops.h"
#include "kernels/cpu/quantized/finisher.h"
#include "plan/processor.h"

// A depthwise convolution of bytes has no channels to take four at a time, but it has the rows of
// its window. So the input lines under an output line are *stacked*: one word holds a channel's
// bytes from up to four of them. A 3x3 window then takes three dot steps, one for each column.
//
// The sums start from -a sum(w - b), as those of integer_product.cc do, and padding is the zero
// point a. Without VNNI, or where b is not 0, words hold two lines in 16 bits each.

namespace grapnel::cpu {
namespace {

Dot DepthwiseDot(const Task& task, const IntegerPlan& plan) {
  const bool takes_quads = ThisProcessor().MultipliesBytes(Staging().lanes) &&
                           !StoredFilter(task, plan).HasZeros(plan.columns());
  return takes_quads ? Dot::kByteQuads : Dot::kInt16Pairs;
}

class IntegerDepthwise {
 public:
  IntegerDepthwise(const Task& task, const IntegerPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        height_(plan.geometry.axes[1]),
        width_(plan.geometry.axes[2]),
        dot_(DepthwiseDot(task, plan)),
        loops_(IntegerDepthwiseLoopsFor(width_, dot_)),
        finisher_(task, plan, /*scales_sums=*/true, scratch),
        x_type_(task.in[plan.x.values].dtype()),
        channels_(plan.columns()),
        stacks_(CeilDiv(height_.size, ElementsInWord(dot_))),
        stretch_(plan.depthwise_stretch()),
        stack_words_(Staggered(InputsUnder(stretch_) * channels_ + kAlignment)),
        stacks_at_(work_.ReserveFloats(stacks_ * stack_words_)),
        sums_at_(work_.ReserveFloats(stretch_ * channels_)),
        first_sums_at_(work_.ReserveFloats(channels_)),
        padding_at_(work_.Reserve(InputsUnder(stretch_) * channels_)),
        work_at_(scratch.Reserve(work_.bytes() * task.threads)) {}

  int64_t packed_bytes() const { return (1 + stacks_ * width_.size) * channels_ * 4; }

  // A row of each channel's sum(w - b), and then one of words for each stack and column of taps.
  absl::Status Pack(const Task& task) {
    const auto pack = [&](std::byte* memory) {
      const StoredFilter filter(task, plan_);
      const int64_t in_word = ElementsInWord(dot_), bits = 32 / in_word;
      std::fill_n(memory, packed_bytes(), std::byte{0});
      auto* sums = reinterpret_cast<uint32_t*>(memory);
      for (int64_t tap = 0; tap < plan_.depth(); ++tap) {
        const int64_t row = tap / width_.size;
        uint32_t* words = sums + (1 + row / in_word * width_.size + tap % width_.size) * channels_;
        for (int64_t i = 0; i < channels_; ++i) {
          const auto weight = static_cast<uint32_t>(filter.At(tap, i) - filter.Zero(i));
          sums[i] += weight;
          words[i] |= (weight & ((1U << bits) - 1)) << (row % in_word * bits);
        }
      }
    };
    const std::string form =
        absl::StrCat("stacked by ", ElementsInWord(dot_), " ", width_.size, " ", channels_);
    ASSIGN_OR_RETURN(packed_,
                     task.Pack({plan_.w.values, plan_.w.zero}, form, packed_bytes(), pack));
    return absl::OkStatus();
  }

  void operator()(const Buffers& buffers) const {
    Finishing finishing = finisher_.Begin(buffers);
    finishing.sums_are_integers = true;
    const ByteCode code = CodeOf(buffers, -1, plan_.x.zero, x_type_);
    const int64_t stretches = CeilDiv(width_.output, stretch_);
    const auto take = [&](int64_t begin, int64_t end, int thread) {
      std::byte* work = buffers.scratch + work_at_ + thread * work_.bytes();
      std::fill_n(work + padding_at_, InputsUnder(stretch_) * channels_,
                  static_cast<std::byte>(code.zero));
      FindFirstSums(code, reinterpret_cast<const int32_t*>(packed_.get()), channels_,
                    reinterpret_cast<int32_t*>(work + first_sums_at_));
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % stretches * stretch_;
        RunStretch(static_cast<const uint8_t*>(buffers.in[plan_.x.values]), code, finishing,
                   i / stretches, {first, std::min(first + stretch_, width_.output)}, work);
      }
    };
    ParallelFor(plan_.geometry.batch * height_.output * stretches,
                stretch_ * channels_ * plan_.depth() / 4, take);
  }

 private:
  int64_t InputsUnder(int64_t outputs) const { return (outputs - 1) * width_.stride + width_.size; }

  void RunStretch(const uint8_t* x, ByteCode code, const Finishing& finishing, int64_t output_line,
                  Span pixels, std::byte* work) const {
    const int64_t first_pixel = output_line * width_.output + pixels.begin;
    Finishing part =
        Finisher::PartOf(finishing, {first_pixel, first_pixel + pixels.size()}, {0, channels_});
    part.sums = {reinterpret_cast<float*>(work + sums_at_), channels_};
    StackedLine line{
        {.tap_rows = stacks_,
         .x_stride = channels_,
         .input_width = InputsUnder(pixels.size()),
         .weights = {reinterpret_cast<const float*>(packed_.get()) + channels_, channels_},
         .y = part.sums,
         .output_width = pixels.size(),
         .channels = channels_},
        reinterpret_cast<const int32_t*>(work + first_sums_at_),
        finishing.is_plain() ? &part : nullptr};
    const int64_t origin = width_.Source(pixels.begin, 0), image = output_line / height_.output,
                  top = height_.Source(output_line % height_.output, 0),
                  in_word = ElementsInWord(dot_);
    const Span inside{std::max<int64_t>(origin, 0),
                      std::min(origin + line.input_width, width_.input)};
    const uint8_t flip = code.is_signed ? 0x80 : 0;
    const float padding = PaddingWord(static_cast<uint8_t>(code.zero), code.is_signed, dot_);
    for (int64_t stack = 0; stack < stacks_; ++stack) {
      std::array<const uint8_t*, 4> lines{};
      for (int64_t i = 0; i < std::min(in_word, height_.size - stack * in_word); ++i) {
        const int64_t y = top + stack * in_word + i;
        lines[i] =
            y < 0 || y >= height_.input
                ? reinterpret_cast<const uint8_t*>(work + padding_at_)
                : x + ((image * height_.input + y) * width_.input + inside.begin) * channels_;
      }
      const OutRows words{reinterpret_cast<float*>(work + stacks_at_) + stack * stack_words_,
                          channels_};
      loops_.stack(lines, flip, words.From(inside.begin - origin).data, inside.size() * channels_);
      FillWords(words.data, words.From(inside.begin - origin).data, padding);
      FillWords(words.From(inside.end - origin).data, words.From(line.input_width).data, padding);
      line.x[stack] = words.data;
    }
    loops_.slide(line);
    if (line.finishing == nullptr) Quantized().finish(part);
  }

  IntegerPlan plan_;
  Geometry::Axis height_, width_;
  Dot dot_;
  IntegerDepthwiseLoops loops_;
  Finisher finisher_;
  DType x_type_;
  int64_t channels_, stacks_, stretch_, stack_words_;
  ScratchLayout work_;  // One thread's.
  int64_t stacks_at_, sums_at_, first_sums_at_, padding_at_, work_at_;
  std::shared_ptr<std::byte> packed_;
};

}  // namespace

Prepared IntegerDepthwiseKernel(const Task& task, const IntegerPlan& plan) {
  return PackedKernel<IntegerDepthwise>(task, plan);
}

}  // namespace grapnel::cpu
