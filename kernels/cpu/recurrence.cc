// LSTM, GRU and RNN. The inputs' products were made for all times at once, so a step is one product
// of the state with packed weights, and then all the gates of a series while they are in cache.

#include "plan/ops/recurrence.h"

#include <algorithm>

#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/vector/rows.h"

namespace grapnel::cpu {
namespace {

class Recurrence {
 public:
  using enum op::Recurrent::Operand;

  Recurrence(const Task& task, std::vector<Kernel> products)
      : op_(std::get<op::Recurrent>(task.op)),
        products_(std::move(products)),
        steps_(task.OutSizes()[0]),
        batch_(task.OutSizes()[1]),
        n_(task.OutSizes()[2]),
        width_(task.InSizes(kWeights)[1]),
        has_wide_lengths_(op_.lengths && task.in[op_.lengths_operand()].dtype() == DType::kI64) {
    sums_at_ = scratch_.ReserveFloats(batch_ * width_);
    read_at_ = scratch_.ReserveFloats(batch_ * n_);
    candidate_at_ = scratch_.ReserveFloats(batch_ * n_);
    inner_at_ =
        scratch_.Reserve(std::ranges::max(products_, {}, &Kernel::scratch_bytes).scratch_bytes);
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  // The last state's outputs hold the state all along.
  absl::Status operator()(const Buffers& buffers) const {
    ASSIGN_OR_RETURN(const Ints lengths, Lengths(buffers));
    for (int64_t b = 0; b < batch_; ++b) {
      for (int state = 1; state < std::ssize(buffers.out); ++state) {
        float* to = buffers.Out(state) + b * n_;
        std::copy_n(buffers.In(kHidden + state - 1) + b * n_, n_, to);
        if (lengths[b] == 0) std::fill_n(to, n_, 0);
      }
      for (int64_t t = lengths[b]; t < steps_; ++t)
        std::fill_n(buffers.Out() + (t * batch_ + b) * n_, n_, 0);
    }
    for (int64_t step = 0, last = std::ranges::max(lengths); step < last; ++step) {
      // Calls visit(series, its row of x and y) for those that have not ended.
      const auto each_series = [&](auto visit) {
        ParallelFor(batch_, 4 * width_, [&](int64_t begin, int64_t end, int) {
          for (int64_t b = begin; b < end; ++b) {
            if (step < lengths[b])
              visit(b, (op_.reverse ? lengths[b] - 1 - step : step) * batch_ + b);
          }
        });
      };
      RETURN_IF_ERROR(Multiply(buffers, 0, buffers.Out(1), sums_at_));
      if (op_.cell == Cell::kGru) {
        each_series([&](int64_t b, int64_t row) { GruGates(buffers, b, row); });
        const float* read = op_.resets_product ? buffers.Out(1) : buffers.Scratch(read_at_);
        RETURN_IF_ERROR(Multiply(buffers, 1, read, candidate_at_));
      }
      each_series([&](int64_t b, int64_t row) { Advance(buffers, b, row); });
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Ints> Lengths(const Buffers& buffers) const {
    Ints lengths(batch_, steps_);
    for (int64_t b = 0; op_.lengths && b < batch_; ++b) {
      const void* given = buffers.in[op_.lengths_operand()];
      lengths[b] = has_wide_lengths_ ? static_cast<const int64_t*>(given)[b]
                                     : static_cast<const int32_t*>(given)[b];
      if (lengths[b] < 0 || lengths[b] > steps_)
        return Invalid("a length of ", lengths[b], " is outside ", steps_, " steps");
    }
    return lengths;
  }

  absl::Status Multiply(const Buffers& buffers, int which, const float* state, int64_t to) const {
    const void* in[] = {state, buffers.in[which == 0 ? kWeights : kGruWeights]};
    void* out = buffers.Scratch(to);
    return products_[which].run({in, {&out, 1}, buffers.scratch + inner_at_});
  }

  void Combine(BinaryKind kind, const float* a, const float* b, float* y) const {
    rows_.binary(kind, 0, a, true, b, true, y, n_);
  }
  // sums = function(sums + x)
  void Activate(UnaryKind function, const float* x, float* sums, int64_t count) const {
    rows_.binary(BinaryKind::kAdd, 0, sums, true, x, true, sums, count);
    rows_.unary(function, 0, sums, sums, count);
  }
  void Gates(const float* x, float* sums, int64_t count) const {
    if (op_.gate_slope == 0) return Activate(UnaryKind::kSigmoid, x, sums, count);
    for (int64_t i = 0; i < count; ++i)
      sums[i] = std::clamp((sums[i] + x[i]) * op_.gate_slope + 0.5F, 0.0F, 1.0F);
  }

  void GruGates(const Buffers& buffers, int64_t b, int64_t row) const {
    float* gates = buffers.Scratch(sums_at_) + b * width_;
    Gates(buffers.In(kX) + row * 3 * n_, gates, 2 * n_);
    if (!op_.resets_product)
      Combine(BinaryKind::kMul, gates + n_, buffers.Out(1) + b * n_,
              buffers.Scratch(read_at_) + b * n_);
  }

  void Advance(const Buffers& buffers, int64_t b, int64_t row) const {
    using enum BinaryKind;
    const float* x = buffers.In(kX) + row * op_.gates() * n_;
    float *gates = buffers.Scratch(sums_at_) + b * width_, *h = buffers.Out(1) + b * n_,
          *y = buffers.Out() + row * n_;
    if (op_.cell == Cell::kRnn) {
      Activate(op_.activation, x, gates, n_);
      std::copy_n(gates, n_, h);
    } else if (op_.cell == Cell::kLstm) {
      float *c = buffers.Out(2) + b * n_, *candidate = gates + 3 * n_;
      Gates(x, gates, 3 * n_);
      Activate(op_.activation, x + 3 * n_, candidate, n_);
      Combine(kMul, gates, candidate, candidate);
      Combine(kMul, gates + 2 * n_, c, c);
      Combine(kAdd, c, candidate, c);
      rows_.unary(op_.activation, 0, c, h, n_);
      Combine(kMul, gates + n_, h, h);
    } else {
      float* candidate = buffers.Scratch(candidate_at_) + b * n_;
      Combine(kAdd, candidate, buffers.In(kGruBias), candidate);
      if (op_.resets_product) Combine(kMul, gates + n_, candidate, candidate);
      Activate(op_.activation, x + 2 * n_, candidate, n_);
      // candidate + update * (h - candidate)
      Combine(kSub, h, candidate, h);
      Combine(kMul, gates, h, h);
      Combine(kAdd, h, candidate, h);
    }
    std::copy_n(h, n_, y);
  }

  op::Recurrent op_;
  std::vector<Kernel> products_;
  int64_t steps_, batch_, n_, width_;
  bool has_wide_lengths_;
  const RowKernels& rows_ = Rows();
  ScratchLayout scratch_;
  int64_t sums_at_, read_at_, candidate_at_, inner_at_;
};

}  // namespace

Prepared RecurrentKernel(const Task& task) {
  std::vector<Kernel> kernels;
  int64_t packed_bytes = 0;
  for (const StepProduct& product : StepProducts(std::get<op::Recurrent>(task.op), task.in)) {
    const Problem problem{.op = product.op,
                          .in = product.in,
                          .out = product.out,
                          .packed_weights = task.packed_weights,
                          .kernel = task.kernel.steps[kernels.size()]};
    ASSIGN_OR_RETURN(kernels.emplace_back(), PrepareTask({problem, task.threads}));
    packed_bytes += kernels.back().packed_bytes;
  }
  const Recurrence recurrence(task, std::move(kernels));
  return Kernel{recurrence, recurrence.scratch_bytes(), packed_bytes};
}

}  // namespace grapnel::cpu
