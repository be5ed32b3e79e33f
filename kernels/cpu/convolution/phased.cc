// A transposed convolution, or the input gradient of a convolution, of any rank and grouping.
//
// With a stride of 2, the even positions of the result meet only every other tap of the filter, and
// the odd positions meet the rest. Each such *phase* is a plain convolution of dy with its own
// taps:
//
//     dx[2j]     = dy[j - 1] w[2] + dy[j] w[0]
//     dx[2j + 1] =                  dy[j] w[1]
//
// So no zeros are put between the elements of dy, and none is multiplied. A block of a phase's
// results is finished in the cache, and then copied to its places among the other phases'.

#include <algorithm>
#include <array>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/products/packed_filter.h"

namespace grapnel::cpu {
namespace {

using Offsets = std::array<int64_t, 3>;  // Of a phase's first position, along each axis.

// The taps are read backwards, and the filter's inputs and outputs change roles.
FilterView FilterOfPhase(const Geometry& forward, const Geometry& phase, const Offsets& offsets) {
  const int64_t outputs = forward.out_channels;
  FilterView view{{0}, 1, outputs, outputs / forward.groups};
  for (size_t i = 0; i < 3; ++i) {
    const Geometry::Axis& axis = forward.axes[i];
    const int64_t first = (offsets[i] + axis.before) % axis.stride;
    for (const int64_t outer : std::exchange(view.taps, {})) {
      for (int64_t tap = phase.axes[i].size - 1; tap >= 0; --tap)
        view.taps.push_back(outer * axis.size + first + tap * axis.stride);
    }
  }
  for (int64_t& tap : view.taps) tap *= forward.in_channels / forward.groups * outputs;
  return view;
}

class Phase {
 public:
  // Each phase lays out the scratch memory afresh, since they take turns in it.
  static absl::StatusOr<Phase> Of(const Task& task, const Geometry& forward, int64_t index) {
    Phase phase(forward, index);
    const KernelChoice& step = task.kernel.steps[index];
    ScratchLayout work;
    if (step.id != KernelId::kNone) {
      const auto& [conv, prologue, slices] = std::get<DirectPlan>(*step.blocking);
      const WindowLayout layout = conv.Windows(step.in_bf16, Staging().lanes, slices);
      ASSIGN_OR_RETURN(PackedFilter filter,
                       PackedFilter::Of(task, conv, layout, slices,
                                        FilterOfPhase(forward, conv.geometry, phase.offsets_)));
      phase.product_.emplace(std::move(filter), WindowReader(layout, forward.out_channels, work),
                             ProductPieces(layout, task.threads, slices, /*keeps_order=*/false));
      phase.block_pixels_ = layout.block_pixels;
      phase.fed_bytes_ = RoundUp(phase.product_->filter.fed_bytes(), kAlignment);
    }
    phase.sums_at_ = work.ReserveFloats((phase.block_pixels_ + 1) * forward.in_channels);
    phase.side_at_ = work.ReserveFloats(phase.block_pixels_ * forward.in_channels);
    phase.thread_bytes_ = work.bytes();
    return phase;
  }

  int64_t packed_bytes() const { return product_ ? product_->filter.bytes() : 0; }
  int64_t scratch_bytes(int threads) const { return fed_bytes_ + threads * thread_bytes_; }

  // `epilogue` is null if there is none.
  void Run(const Buffers& buffers, const AffineTerms* epilogue) const {
    if (!product_) return RunWithoutTaps(buffers, epilogue);
    const PackedFilter& filter = product_->filter;
    const PackedFilter::Weights weights = filter.ForRun(buffers, buffers.scratch);
    const auto read = [&](Span pixels, int task) {
      return product_->windows.Read({buffers.In(2)}, pixels, WorkOf(buffers, task));
    };
    const auto multiply = [&](const ProductPieces::Piece& piece, const BlockWindows& dy) {
      const Span channels{piece.panels.front().first_channel, piece.panels.back().end_channel()};
      // The rows are dense, and the product counts their channels from 0.
      const OutRows sums{SumsOf(buffers, piece.task) - channels.begin, channels.size()};
      filter.Multiply(weights, piece.panels, dy, piece.pixels.size(), {}, sums, nullptr);
      Finish(buffers, epilogue, piece.pixels, channels, piece.task);
    };
    product_->pieces.ForEach(filter.panels(), read, multiply);
  }

 private:
  struct Product {
    PackedFilter filter;
    WindowReader windows;
    ProductPieces pieces;
  };

  Phase(const Geometry& forward, int64_t index) : forward_(forward) {
    for (int i = 2; i >= 0; index /= forward.axes[i--].stride) {
      offsets_[i] = index % forward.axes[i].stride;
      sizes_[i] = CeilDiv(forward.axes[i].input - offsets_[i], forward.axes[i].stride);
    }
  }

  std::byte* WorkOf(const Buffers& buffers, int task) const {
    return buffers.scratch + fed_bytes_ + task * thread_bytes_;
  }
  float* SumsOf(const Buffers& buffers, int task) const {
    return reinterpret_cast<float*>(WorkOf(buffers, task) + sums_at_) + forward_.in_channels;
  }

  void RunWithoutTaps(const Buffers& buffers, const AffineTerms* epilogue) const {
    const int64_t channels = forward_.in_channels;
    const auto fill = [&](int64_t begin, int64_t end, int task) {
      for (int64_t first = begin; first < end; first += block_pixels_) {
        const Span pixels{first, std::min(first + block_pixels_, end)};
        std::fill_n(SumsOf(buffers, task), pixels.size() * channels, 0);
        Finish(buffers, epilogue, pixels, {0, channels}, task);
      }
    };
    ParallelFor(forward_.batch * sizes_[0] * sizes_[1] * sizes_[2], channels, fill);
  }

  // Calls visit(first row among the pixels, rows, their first pixel in the result) for each line.
  void ForEachLine(Span pixels, auto visit) const {
    const auto& [depth, height, width] = forward_.axes;
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t line = pixel / sizes_[2], plane = line / sizes_[1], x = pixel % sizes_[2],
                    rows = std::min(pixels.end - pixel, sizes_[2] - x),
                    z = plane / sizes_[0] * depth.input + plane % sizes_[0] * depth.stride +
                        offsets_[0],
                    y = z * height.input + line % sizes_[1] * height.stride + offsets_[1];
      visit(pixel - pixels.begin, rows, y * width.input + x * width.stride + offsets_[2]);
      pixel += rows;
    }
  }

  void Finish(const Buffers& buffers, const AffineTerms* epilogue, Span pixels, Span channels,
              int task) const {
    const int64_t n = channels.size(), pitch = forward_.in_channels,
                  step = forward_.axes[2].stride * pitch;
    float* sums = SumsOf(buffers, task);
    const auto copy = Staging().copy;
    if (epilogue != nullptr) {
      AffineTerms terms = *epilogue;
      if (terms.scale != nullptr) terms.scale += channels.begin;
      if (terms.bias != nullptr) terms.bias += channels.begin;
      if (terms.side != nullptr) {
        auto* side = reinterpret_cast<float*>(WorkOf(buffers, task) + side_at_);
        ForEachLine(pixels, [&](int64_t row, int64_t rows, int64_t at) {
          copy({terms.side + at * pitch + channels.begin, step}, {side + row * n, n}, rows, n);
        });
        terms.side = side;
      }
      Rows().affine(terms, sums, sums, pixels.size(), n);
    }
    ForEachLine(pixels, [&](int64_t row, int64_t rows, int64_t at) {
      copy({sums + row * n, n}, {buffers.Out() + at * pitch + channels.begin, step}, rows, n);
    });
  }

  Geometry forward_;
  Offsets offsets_{}, sizes_{};
  std::optional<Product> product_;
  int64_t block_pixels_ = 24, fed_bytes_ = 0, sums_at_ = 0, side_at_ = 0, thread_bytes_ = 0;
};

}  // namespace

Prepared PhasedKernel(const Task& task) {
  const auto& gradient = std::get<op::ConvBackpropInput>(task.op);
  const Geometry forward =
      Geometry::OfConv(gradient.window, gradient.filter, task.out[0].shape, task.in[1].shape());
  Kernel kernel;
  std::vector<Phase> phases;
  for (int64_t i = 0; i < std::ssize(task.kernel.steps); ++i) {
    ASSIGN_OR_RETURN(Phase phase, Phase::Of(task, forward, i));
    kernel.packed_bytes += phase.packed_bytes();
    kernel.scratch_bytes = std::max(kernel.scratch_bytes, phase.scratch_bytes(task.threads));
    phases.push_back(std::move(phase));
  }
  kernel.run = [phases = std::move(phases), epilogue = EpiloguePass(task),
                is_fused = IsFused(task.op)](const Buffers& buffers) -> absl::Status {
    ASSIGN_OR_RETURN(const AffineTerms terms, epilogue.Terms(buffers));
    for (const Phase& phase : phases) phase.Run(buffers, is_fused ? &terms : nullptr);
    return absl::OkStatus();
  };
  return kernel;
}

}  // namespace grapnel::cpu
