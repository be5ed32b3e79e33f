#include "plan/ops/chain.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/families.h"
#include "kernels/cpu/quantized/finisher.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/vector/rows.h"

// A chain takes every step on one stretch of elements while that is in the first cache.

namespace grapnel::cpu {
namespace {

class Chain {
 public:
  explicit Chain(const Task& task)
      : steps_(std::get<op::Composite>(task.op).steps),
        count_(task.Elements()),
        row_(task.Channels()),
        y_bytes_(SizeOf(task.out[0].dtype)),
        table_operand_(TableOperand(task.in, task.out[0])) {
    for (const Facts& facts : task.in) {
      const int64_t elements = facts.shape().elements().value();
      const Extent extent = elements == 1 ? kNumber : elements == count_ ? kWhole : kRow;
      values_.push_back(
          {extent, facts.dtype(), extent == kRow ? work_.ReserveFloats(row_ + kStretch) : 0});
    }
    for (size_t i = 0; i < steps_->size(); ++i)
      values_.push_back({kMade, DType::kF32, work_.ReserveFloats(kStretch)});
  }

  int64_t thread_bytes() const { return work_.bytes(); }

  void operator()(const Buffers& buffers) const {
    if (table_operand_) return LookUp(buffers);
    ParallelFor(count_, std::ssize(*steps_), [&](int64_t begin, int64_t end, int task) {
      std::byte* work = buffers.scratch + task * thread_bytes();
      RepeatRows(buffers, work);
      for (int64_t at = begin; at < end; at += kStretch)
        RunStretch(buffers, at, std::min(kStretch, end - at), work);
    });
  }

 private:
  static constexpr int64_t kStretch = 1024;
  enum Extent { kNumber, kRow, kWhole, kMade };
  struct Operand {
    Extent extent;
    DType dtype;
    int64_t work_at;
  };

  // A stretch may start anywhere in a row, and finds its numbers in order from there.
  void RepeatRows(const Buffers& buffers, std::byte* work) const {
    for (size_t i = 0; i < buffers.in.size(); ++i) {
      if (values_[i].extent != kRow) continue;
      auto* copies = reinterpret_cast<float*>(work + values_[i].work_at);
      std::copy_n(buffers.In(static_cast<int>(i)), row_, copies);
      for (int64_t done = row_; done < row_ + kStretch; done *= 2)
        std::copy_n(copies, std::min(done, row_ + kStretch - done), copies + done);
    }
  }

  void RunStretch(const Buffers& buffers, int64_t at, int64_t length, std::byte* work) const {
    const RowKernels& rows = Rows();
    const auto read = [&](int64_t position) -> const void* {
      const Operand& value = values_[position];
      if (value.extent == kMade) return work + value.work_at;
      if (value.extent == kRow) return work + value.work_at + at % row_ * sizeof(float);
      return static_cast<const char*>(buffers.in[position]) +
             (value.extent == kWhole ? at * SizeOf(value.dtype) : 0);
    };
    const auto floats = [&](int64_t position) { return static_cast<const float*>(read(position)); };
    const Operand* result = &values_[buffers.in.size()];
    for (const CompositeStep& step : *steps_) {
      void* y = &step == &steps_->back() ? static_cast<std::byte*>(buffers.out[0]) + at * y_bytes_
                                         : work + result++->work_at;
      const int64_t a = step.operands.front(), b = step.operands.back();
      if (const auto* unary = std::get_if<op::Unary>(&step.op)) {
        rows.unary(unary->kind, unary->alpha, floats(a), static_cast<float*>(y), length);
      } else if (const auto* binary = std::get_if<op::Binary>(&step.op)) {
        rows.binary(binary->kind, binary->alpha, floats(a), values_[a].extent != kNumber, floats(b),
                    values_[b].extent != kNumber, static_cast<float*>(y), length);
      } else {
        const ByteCode code = CodeOf(buffers, static_cast<int>(step.operands[1]),
                                     static_cast<int>(b), values_[b].dtype);
        Holds<op::Quantize>(step.op)
            ? Quantized().quantize(floats(a), code, static_cast<uint8_t*>(y), length)
            : Quantized().dequantize(static_cast<const uint8_t*>(read(a)), code,
                                     static_cast<float*>(y), length);
      }
    }
  }

  // The table is made on each run, since the scales may be fed.
  void LookUp(const Buffers& buffers) const {
    std::array<uint8_t, 256> every_byte{}, table{};
    std::iota(every_byte.begin(), every_byte.end(), 0);
    absl::InlinedVector<const void*, 16> operands(buffers.in.begin(), buffers.in.end());
    const auto* x =
        static_cast<const uint8_t*>(std::exchange(operands[*table_operand_], every_byte.data()));
    void* answers = table.data();
    RunStretch({operands, {&answers, 1}}, 0, std::ssize(table), buffers.scratch);
    constexpr int64_t kLine = kAlignment;
    ParallelFor(CeilDiv(count_, kLine), kLine / 4, [&](int64_t begin, int64_t end, int) {
      Quantized().look_up(table.data(), x + begin * kLine,
                          static_cast<uint8_t*>(buffers.out[0]) + begin * kLine,
                          std::min(end * kLine, count_) - begin * kLine);
    });
  }

  decltype(op::Composite::steps) steps_;
  int64_t count_, row_, y_bytes_;
  std::optional<int> table_operand_;
  std::vector<Operand> values_;  // The operands, and then each step's result.
  ScratchLayout work_;           // One thread's.
};

}  // namespace

Prepared ChainKernel(const Task& task) {
  Chain chain(task);
  const int64_t scratch_bytes = chain.thread_bytes() * ThreadCount();
  return Infallible(std::move(chain), scratch_bytes);
}

}  // namespace grapnel::cpu
