#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/cpu/quantized/finisher.h"
#include "plan/processor.h"

// A dense convolution or a matmul of bytes. The processor multiplies unsigned by signed, so x and w
// are shifted by 128 where they are not that, and so are their zero points a and b. Then
//
//   sum((x - a) (w - b)) = sum(x w) - a sum(w - b) - b sum(x)
//
// The second term is known for each column, and the third is zero for most models.

namespace grapnel::cpu {
namespace {

class IntegerProduct {
 public:
  IntegerProduct(const Task& task, const IntegerPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        loops_(Quantized()),
        finisher_(task, plan, /*scales_sums=*/true, scratch),
        x_type_(task.in[plan.x.values].dtype()),
        threads_(task.threads),
        slices_(plan.Slices(task.threads)),
        has_tiles_(loops_.lanes == 16 && ClaimTiles()),
        in_tiles_(has_tiles_ && plan.suits_tiles()),
        block_rows_(plan.BlockRows(in_tiles_)),
        words_(has_tiles_ ? plan.tiled_words() : CeilDiv(plan.depth(), loops_.word_elements)),
        padded_columns_(RoundUp(plan.columns(), loops_.lanes)),
        row_bytes_(Staggered(words_ + 4) * 4),
        reads_in_place_(plan.is_pointwise() && x_type_ == DType::kU8 && loops_.word_elements == 4 &&
                        plan.depth() == 4 * words_),
        starts_at_(scratch.ReserveFloats(padded_columns_)) {
    ScratchLayout work;
    work.ReserveFloats(block_rows_ * loops_.panel);
    totals_at_ = work.ReserveFloats(block_rows_);
    window_at_ = work.Reserve(row_bytes_);
    rows_at_ = work.Reserve(reads_in_place_ ? 0 : block_rows_ * row_bytes_);
    thread_bytes_ = work.bytes();
    work_at_ = scratch.Reserve(thread_bytes_ * threads_);
  }

  int64_t packed_bytes() const { return (2 + words_) * padded_columns_ * 4; }

  // A row of each column's sum(w - b), one of b, and then the panels.
  absl::Status Pack(const Task& task) {
    const StoredFilter filter(task, plan_);
    const int shift = filter.is_signed() ? 0 : 128;
    for (int64_t column = 0; column < plan_.columns(); ++column)
      has_zeros_ |= filter.Zero(column) != shift;
    const auto pack = [&](std::byte* memory) {
      std::fill_n(memory, packed_bytes(), std::byte{0});
      auto *sums = reinterpret_cast<int32_t*>(memory), *zeros = sums + padded_columns_;
      const int64_t depth = plan_.depth(), each = loops_.word_elements;
      ParallelFor(CeilDiv(plan_.columns(), loops_.panel), depth * loops_.panel,
                  [&](int64_t begin, int64_t end, int) {
                    for (int64_t panel = begin; panel < end; ++panel) {
                      const Span columns = ColumnsOf(panel);
                      int32_t* words = sums + PanelOffset(columns);
                      for (int64_t k = 0; k < depth; ++k) {
                        auto* row = reinterpret_cast<uint32_t*>(
                                        words + k / each * RoundUp(columns.size(), loops_.lanes)) -
                                    columns.begin;
                        const int64_t bits = 32 / each, place = k % each * bits;
                        for (int64_t column = columns.begin; column < columns.end; ++column) {
                          const int weight = filter.At(k, column);
                          sums[column] += weight;
                          row[column] |=
                              (static_cast<uint32_t>(weight - shift) & ((1U << bits) - 1)) << place;
                        }
                      }
                    }
                  });
      for (int64_t column = 0; column < plan_.columns(); ++column) {
        sums[column] -= filter.Zero(column) * static_cast<int32_t>(depth);
        zeros[column] = filter.Zero(column) - shift;
      }
    };
    const std::string form = absl::StrCat("integer ", loops_.panel, " ", loops_.word_elements, " ",
                                          plan_.columns(), " ", plan_.filter_is_transposed);
    ASSIGN_OR_RETURN(packed_,
                     task.Pack({plan_.w.values, plan_.w.zero}, form, packed_bytes(), pack));
    return absl::OkStatus();
  }

  void operator()(const Buffers& buffers) const {
    const ByteCode code = CodeOf(buffers, -1, plan_.x.zero, x_type_);
    auto* starts = buffers.Scratch<uint32_t>(starts_at_);
    const uint32_t unsigned_zero = code.zero + (code.is_signed ? 128 : 0);
    for (int64_t column = 0; column < padded_columns_; ++column)
      starts[column] = -unsigned_zero * packed()[column];
    Finishing finishing = finisher_.Begin(buffers);
    finishing.sums_are_integers = true;
    const int64_t rows_at_once = in_tiles_ ? IntegerPlan::kTileSide : IntegerPlan::kRowsAtOnce;
    const int64_t cost =
        SaturatingMul(plan_.rows(), plan_.depth() * plan_.columns()) / 16 / threads_;
    ParallelFor(threads_, cost, [&](int64_t begin, int64_t end, int thread) {
      std::byte* work = buffers.scratch + work_at_ + thread * thread_bytes_;
      for (int64_t i = begin; i < end; ++i) {
        const Span run = Span{0, plan_.rows()}.Share(i / slices_, threads_ / slices_);
        const Span panels =
            Span{0, CeilDiv(plan_.columns(), loops_.panel)}.Share(i % slices_, slices_);
        const int64_t blocks = panels.size() > 0 ? CeilDiv(run.size(), block_rows_) : 0;
        for (int64_t block = 0; block < blocks; ++block)
          RunBlock(buffers, finishing, code, run.Share(block, blocks, rows_at_once), panels, work);
      }
    });
  }

 private:
  const int32_t* packed() const { return reinterpret_cast<const int32_t*>(packed_.get()); }
  Span ColumnsOf(int64_t panel) const {
    return {panel * loops_.panel, std::min((panel + 1) * loops_.panel, plan_.columns())};
  }
  int64_t PanelOffset(Span columns) const { return 2 * padded_columns_ + words_ * columns.begin; }

  void RunBlock(const Buffers& buffers, const Finishing& finishing, ByteCode code, Span rows,
                Span panels, std::byte* work) const {
    const auto* image = static_cast<const uint8_t*>(buffers.in[plan_.x.values]);
    const int64_t depth = plan_.depth();
    const RowsOf<uint8_t> copies{reinterpret_cast<uint8_t*>(work + rows_at_), row_bytes_};
    auto* totals = reinterpret_cast<int32_t*>(work + totals_at_);
    const bool is_pointwise = plan_.is_pointwise(),
               is_ready = !code.is_signed && loops_.word_elements == 4;
    for (int64_t i = 0; i < rows.size() && (!reads_in_place_ || has_zeros_); ++i) {
      uint8_t* window =
          is_ready ? copies.From(i).data : reinterpret_cast<uint8_t*>(work + window_at_);
      if (!is_pointwise) Gather(image, rows.begin + i, static_cast<uint8_t>(code.zero), window);
      const uint8_t* row = is_pointwise ? image + (rows.begin + i) * depth : window;
      if (has_zeros_) totals[i] = Total(row, depth, code.is_signed ? 0x80 : 0);
      // What lies past the depth in the last words meets weights of zero.
      if (!reads_in_place_ && row != copies.From(i).data)
        loops_.to_words(row, code.is_signed, copies.From(i).data, depth);
    }
    const RowsOf<const uint8_t> x = reads_in_place_
                                        ? RowsOf<const uint8_t>{image, depth}.From(rows.begin)
                                        : RowsOf<const uint8_t>{copies.data, copies.stride};
    const OutRows sums{reinterpret_cast<float*>(work), loops_.panel};
    const auto multiply = in_tiles_ ? MultiplyInTiles : loops_.multiply;
    for (int64_t panel = panels.begin; panel < panels.end && rows.size() > 0; ++panel) {
      const Span columns = ColumnsOf(panel);
      multiply({x, rows.size(), words_, columns.size(), packed() + PanelOffset(columns),
                buffers.Scratch<int32_t>(starts_at_) + columns.begin, totals,
                has_zeros_ ? packed() + padded_columns_ + columns.begin : nullptr, sums});
      Finisher::Apply(loops_, finishing, sums, rows, columns);
    }
  }

  static int32_t Total(const uint8_t* row, int64_t n, uint8_t flip) {
    int32_t total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t k = 0; k < n; ++k) total += row[k] ^ flip;
    return total;
  }

  // The inputs under one pixel's window, with the zero point for padding.
  void Gather(const uint8_t* image, int64_t pixel, uint8_t zero, uint8_t* to) const {
    const Geometry::Axis &height = plan_.geometry.axes[1], &width = plan_.geometry.axes[2];
    const int64_t channels = plan_.geometry.in_channels, line = pixel / width.output,
                  x = pixel - line * width.output, index = line / height.output,
                  y = line - index * height.output;
    const int64_t first = width.FirstTap(x), last = width.LastTap(x),
                  first_row = height.FirstTap(y), last_row = height.LastTap(y);
    if (last - first < width.size || last_row - first_row < height.size)
      std::memset(to, zero, plan_.depth());
    const int64_t together = width.dilation == 1 ? last - first : 1;
    // A first layer's rows are a few bytes long, and a call would cost more than copying them.
    const auto copy = [bytes = together * channels](uint8_t* target, const uint8_t* source) {
      const auto both_ends = [&](auto size) {
        std::memcpy(target, source, size);
        std::memcpy(target + bytes - size, source + bytes - size, size);
      };
      if (bytes >= 16 && bytes <= 32) return both_ends(std::integral_constant<int64_t, 16>());
      if (bytes >= 8 && bytes < 16) return both_ends(std::integral_constant<int64_t, 8>());
      std::memcpy(target, source, bytes);
    };
    for (int64_t i = first_row; i < last_row; ++i) {
      const uint8_t* source =
          image + (index * height.input + height.Source(y, i)) * width.input * channels;
      for (int64_t tap = first; tap < last; tap += together)
        copy(to + (i * width.size + tap) * channels, source + width.Source(x, tap) * channels);
    }
  }

  IntegerPlan plan_;
  QuantizedLoops loops_;
  Finisher finisher_;
  DType x_type_;
  int64_t threads_, slices_;
  // Where there are tiles, weights are padded for them at any size, so that all share one packing.
  bool has_tiles_, in_tiles_;
  int64_t block_rows_, words_, padded_columns_, row_bytes_;
  bool reads_in_place_, has_zeros_ = false;
  int64_t starts_at_, totals_at_ = 0, window_at_ = 0, rows_at_ = 0, thread_bytes_ = 0, work_at_ = 0;
  std::shared_ptr<std::byte> packed_;
};

}  // namespace

Prepared IntegerKernel(const Task& task) {
  const IntegerPlan plan = *IntegerPlan::Of(task.op, task.in);
  if (plan.is_depthwise()) return IntegerDepthwiseKernel(task, plan);
  ScratchLayout scratch;
  IntegerProduct product(task, plan, scratch);
  RETURN_IF_ERROR(product.Pack(task));
  const int64_t packed_bytes = product.packed_bytes();
  return Infallible(std::move(product), scratch.bytes(), packed_bytes);
}

}  // namespace grapnel::cpu
