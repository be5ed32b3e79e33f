#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/cpu/products/pieces.h"
#include "kernels/cpu/quantized/finisher.h"
#include "plan/convolution/panels.h"
#include "plan/processor.h"

// A convolution or a matmul of bytes. The processor multiplies unsigned by signed, so x and w are
// shifted by 128 where they are not that, and so are their zero points a and b. Then
//
//   sum((x - a) (w - b)) = sum(x w) - a sum(w - b) - b sum(x)
//
// The second term is known for each column, and the third is zero for most models. Where it is not,
// sum(x) is one more product, with weights of 1.
//
// Without VNNI the product of bytes is exact only for modest weights, such as 60 beside 60 but not
// 100 beside 100. Many filters have few that are not. Where a panel has any at one word of the
// depth, its weights there are *split* into two halves, which are both modest. The second halves
// follow the panel's last word, and their offsets read the same inputs again.

namespace grapnel::cpu {
namespace {

class IntegerProduct {
 public:
  IntegerProduct(const Task& task, const IntegerPlan& plan, const WindowLayout& layout,
                 ScratchLayout& scratch)
      : plan_(plan),
        loops_(Quantized()),
        finisher_(task, plan, /*scales_sums=*/true, scratch),
        x_type_(task.in[plan.x.values].dtype()),
        multiply_(IntegerMultiplier(layout.dot, layout.reach)),
        panels_(layout.Panels(
            PanelLayout::IsWideEnoughToShare(plan.columns(), layout.lanes, task.threads)
                ? task.threads
                : 1)),
        pieces_(layout, task.threads, plan.Slices(task.threads), /*keeps_order=*/false),
        windows_(layout, plan.geometry.in_channels, work_),
        panel_(PanelLayout::WidestPanel(layout.lanes)),
        lanes_(layout.padded_outputs()),
        has_tiles_(layout.lanes == 16 && plan.geometry.groups == 1 && ClaimTiles()),
        in_tiles_(has_tiles_ && plan.suits_tiles()),
        words_(has_tiles_ ? IntegerPlan::TiledWords(layout.depth()) : layout.depth()),
        sums_at_(work_.ReserveFloats(layout.block_pixels * panel_)),
        totals_at_(work_.ReserveFloats(layout.block_pixels * panel_)),
        gathered_at_(work_.ReserveFloats(in_tiles_ ? layout.block_pixels * Staggered(words_) : 0)),
        first_sums_at_(scratch.ReserveFloats(lanes_)),
        work_at_(scratch.Reserve(work_.bytes() * task.threads)),
        consecutive_(in_tiles_ ? words_ : 0) {
    std::iota(consecutive_.begin(), consecutive_.end(), 0);
  }

  int64_t packed_bytes() const { return (2 + words_) * lanes_ * 4; }

  // A row of each column's sum(w - b), one of b, and then the panels.
  absl::Status Pack(const Task& task) {
    const StoredFilter filter(task, plan_);
    const int shift = filter.is_signed() ? 0 : 128;
    if (filter.HasZeros(plan_.columns())) MakeOnes();
    const std::string form = absl::StrCat(layout().form(), " in ", panels_.size(), " for ",
                                          task.threads, " ", plan_.filter_is_transposed);
    if (layout().dot == Dot::kModestQuads) RETURN_IF_ERROR(FindSplitWords(task, shift, form));
    const auto pack = [&](std::byte* memory) {
      std::fill_n(memory, packed_bytes(), std::byte{0});
      ParallelFor(std::ssize(panels_), plan_.depth() * panel_,
                  [&](int64_t begin, int64_t end, int) {
                    for (int64_t i = begin; i < end; ++i)
                      PackPanel(filter, shift, panels_[i], reinterpret_cast<int32_t*>(memory));
                  });
    };
    ASSIGN_OR_RETURN(packed_,
                     task.Pack({plan_.w.values, plan_.w.zero}, form, packed_bytes(), pack));
    if (plan_.x.zero < 0 || task.in[plan_.x.zero].constant) {
      const void* zero =
          plan_.x.zero < 0 ? nullptr : task.in[plan_.x.zero].constant->data<uint8_t>();
      constant_first_sums_.resize(lanes_);
      FindFirstSums(CodeOf(1, zero, x_type_), packed(), lanes_, constant_first_sums_.data());
    }
    return absl::OkStatus();
  }

  void operator()(const Buffers& buffers) const {
    const ByteCode code = CodeOf(buffers, -1, plan_.x.zero, x_type_);
    int32_t* first_sums = buffers.Scratch<int32_t>(first_sums_at_);
    if (constant_first_sums_.empty()) FindFirstSums(code, packed(), lanes_, first_sums);
    Finishing finishing = finisher_.Begin(buffers);
    finishing.sums_are_integers = true;
    const WindowReader::Image image{buffers.in[plan_.x.values], code.is_signed,
                                    static_cast<uint8_t>(code.zero)};
    const auto work_of = [&](int task) {
      return buffers.scratch + work_at_ + task * work_.bytes();
    };
    const auto read = [&](Span pixels, int task) {
      BlockWindows x = windows_.Read(image, pixels, work_of(task));
      if (in_tiles_) x.rows = ForTiles(x.rows, pixels.size(), work_of(task));
      return x;
    };
    pieces_.ForEach(panels_, read, [&](const ProductPieces::Piece& piece, const BlockWindows& x) {
      RunPiece(buffers, finishing, piece, x.rows, work_of(piece.task));
    });
  }

 private:
  const WindowLayout& layout() const { return windows_.layout(); }
  const int32_t* packed() const { return reinterpret_cast<const int32_t*>(packed_.get()); }
  int64_t WeightsAt(const Panel& panel) const { return 2 * lanes_ + words_ * panel.first_lane; }

  // The answer is kept like packed weights, since each new size prepares the kernel again.
  absl::Status FindSplitWords(const Task& task, int shift, const std::string& form) {
    const StoredFilter filter(task, plan_);
    const int64_t depth = layout().depth(), count = std::ssize(panels_) * depth;
    const auto is_split = [&](const Panel& panel, int64_t word) {
      bool are_modest = true;
      for (const int first : {0, 2}) {
        const int64_t a = layout().FilterRow(word, first), b = layout().FilterRow(word, first + 1);
        for (int64_t i = panel.first_channel; i < panel.end_channel() && b >= 0; ++i)
          are_modest &= AreModest(filter.At(a, i) - shift, filter.At(b, i) - shift);
      }
      return !are_modest;
    };
    const auto find = [&](std::byte* flags) {
      ParallelFor(count, panel_, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i)
          flags[i] = std::byte{is_split(panels_[i / depth], i % depth)};
      });
    };
    ASSIGN_OR_RETURN(split_flags_, task.Pack({plan_.w.values}, "split of " + form, count, find));
    for (const Panel& panel : panels_) {
      std::vector<int32_t>& offsets = split_offsets_.emplace_back();
      for (int64_t word = 0; word < depth; ++word) {
        if (!IsSplit(panel, word)) continue;
        if (offsets.empty()) offsets = windows_.offsets();
        offsets.push_back(windows_.offsets()[word]);
      }
      words_ = std::max(words_, std::ssize(offsets));
    }
    return absl::OkStatus();
  }
  bool IsSplit(const Panel& panel, int64_t word) const {
    return split_flags_ != nullptr &&
           split_flags_.get()[(&panel - panels_.data()) * layout().depth() + word] != std::byte{0};
  }

  void PackPanel(const StoredFilter& filter, int shift, const Panel& panel, int32_t* to) const {
    const int64_t in_word = ElementsInWord(layout().dot), bits = 32 / in_word;
    int32_t *sums = to + panel.first_lane, *zeros = sums + lanes_;
    for (int64_t i = 0; i < panel.channels; ++i)
      zeros[i] = filter.Zero(panel.first_channel + i) - shift;
    auto* words = reinterpret_cast<uint32_t*>(to + WeightsAt(panel));
    uint32_t* halves = words + layout().depth() * panel.stride;
    for (int64_t word = 0; word < layout().depth(); ++word, words += panel.stride) {
      const bool is_split = IsSplit(panel, word);
      for (int64_t element = 0; element < in_word; ++element) {
        const int64_t row = layout().FilterRow(word, element);
        const auto placed = [&](int weight) {
          return (static_cast<uint32_t>(weight) & ((1U << bits) - 1)) << (element * bits);
        };
        for (int64_t i = 0; i < panel.channels && row >= 0; ++i) {
          const int weight = filter.At(row, panel.first_channel + i) - shift;
          sums[i] += weight - zeros[i];
          words[i] |= placed(is_split ? weight - weight / 2 : weight);
          if (is_split) halves[i] |= placed(weight / 2);
        }
      }
      if (is_split) halves += panel.stride;
    }
  }

  // One vector wide. What pads a group's last word gets weights of 0.
  void MakeOnes() {
    const int64_t in_word = ElementsInWord(layout().dot), depth = layout().depth();
    ones_.resize(depth + 1);  // The last is the zeros that the sums start from.
    auto* words = reinterpret_cast<uint32_t*>(ones_.data());
    for (int64_t word = 0; word < depth; ++word) {
      uint32_t ones = 0;
      for (int64_t element = 0; element < in_word; ++element)
        ones |= uint32_t{layout().FilterRow(word, element) >= 0} << (element * 32 / in_word);
      std::fill_n(words + word * layout().lanes, layout().lanes, ones);
    }
  }

  // AMX loads rows of consecutive words that lie evenly apart, which windows are not.
  WordRows ForTiles(const WordRows& x, int64_t rows, std::byte* work) const {
    const int64_t run = layout().group_words(), depth = layout().depth();
    if (x.starts == nullptr && depth == words_) return x;
    const OutRows to{reinterpret_cast<float*>(work + gathered_at_), Staggered(words_)};
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t word = 0; word < depth; word += run)
        std::memcpy(to.From(row, word).data, x.Row(row) + x.offsets[word], run * sizeof(float));
    }
    WordRows gathered(InRows{to.data, to.stride});
    gathered.offsets = consecutive_.data();
    return gathered;
  }

  void RunPiece(const Buffers& buffers, const Finishing& finishing,
                const ProductPieces::Piece& piece, const WordRows& x, std::byte* work) const {
    const OutRows sums{reinterpret_cast<float*>(work + sums_at_), panel_},
        totals{reinterpret_cast<float*>(work + totals_at_), panel_};
    const int64_t rows = piece.pixels.size();
    const int32_t* first_sums = constant_first_sums_.empty()
                                    ? buffers.Scratch<int32_t>(first_sums_at_)
                                    : constant_first_sums_.data();
    const bool suits_registers = !in_tiles_ && ones_.empty() && ElementsInWord(layout().dot) == 4 &&
                                 !layout().is_lanewise() &&
                                 (finishing.is_plain() || finishing.adds_bytes());
    int64_t totalled_word = -1;
    for (const Panel& panel : piece.panels) {
      const auto* weights = reinterpret_cast<const float*>(packed() + WeightsAt(panel));
      PanelProduct product{.x = x.For(panel, layout().lanes),
                           .y = sums,
                           .rows = rows,
                           .depth = in_tiles_ ? words_ : layout().depth(),
                           .width = panel.channels,
                           .weights = weights,
                           .next_weights = weights + words_ * panel.stride,
                           .first_sums = first_sums + panel.first_lane};
      if (split_flags_ != nullptr && !split_offsets_[&panel - panels_.data()].empty()) {
        const std::vector<int32_t>& offsets = split_offsets_[&panel - panels_.data()];
        product.x.offsets = offsets.data(), product.depth = std::ssize(offsets);
      }
      Finisher::Prefetch(finishing, piece.pixels, {panel.first_channel, panel.end_channel()});
      if (suits_registers && panel.channels == panel.stride) {
        const Finishing part =
            Finisher::PartOf(finishing, piece.pixels, {panel.first_channel, panel.end_channel()});
        product.finishing = &part;
        multiply_(product);
        continue;
      }
      in_tiles_ ? MultiplyInTiles(product) : multiply_(product);
      if (!ones_.empty()) {
        if (std::exchange(totalled_word, panel.first_word) != panel.first_word ||
            layout().is_lanewise())
          SumRows(product.x, rows, panel, totals);
        loops_.subtract_totals({totals.data, totals.stride}, layout().is_lanewise(),
                               packed() + lanes_ + panel.first_lane, sums, rows, panel.stride);
      }
      Finisher::Apply(loops_, finishing, sums, piece.pixels,
                      {panel.first_channel, panel.end_channel()});
    }
  }

  // Where a word is broadcast, every lane gets the same total and one vector is enough.
  void SumRows(WordRows x, int64_t rows, const Panel& panel, OutRows totals) const {
    const int64_t lanes = layout().lanes, depth = layout().depth();
    const auto* ones = reinterpret_cast<const float*>(ones_.data());
    for (int64_t lane = 0; lane < (layout().is_lanewise() ? panel.stride : lanes); lane += lanes) {
      multiply_({.x = x,
                 .y = totals.From(0, lane),
                 .rows = rows,
                 .depth = depth,
                 .width = lanes,
                 .weights = ones,
                 .next_weights = ones,
                 .first_sums = ones_.back().lanes.data()});
      if (layout().reach == Reach::kPicked) ++x.vectors;
      if (layout().reach == Reach::kOwn) x.data += lanes;
    }
  }

  struct alignas(64) WidestVector {
    std::array<int32_t, 16> lanes{};
  };

  IntegerPlan plan_;
  QuantizedLoops loops_;
  Finisher finisher_;
  DType x_type_;
  Multiplier multiply_;
  std::vector<Panel> panels_;
  ProductPieces pieces_;
  ScratchLayout work_;  // One thread's.
  WindowReader windows_;
  int64_t panel_, lanes_;
  // Where there are tiles, weights are padded for them at any size, so that all share one packing.
  bool has_tiles_, in_tiles_;
  int64_t words_, sums_at_, totals_at_, gathered_at_, first_sums_at_, work_at_;
  std::vector<int32_t> consecutive_;          // The offsets within gathered rows.
  std::vector<int32_t> constant_first_sums_;  // Empty if the zero point of x is fed.
  std::vector<WidestVector> ones_;            // Empty unless the weights have zero points.
  // By panel: the offsets of its words and then of their second halves. Empty if none is split.
  std::vector<std::vector<int32_t>> split_offsets_;
  std::shared_ptr<std::byte> packed_, split_flags_;
};

}  // namespace

Prepared IntegerKernel(const Task& task) {
  const IntegerPlan plan = *IntegerPlan::Of(task.op, task.in);
  if (plan.is_depthwise()) return IntegerDepthwiseKernel(task, plan);
  const int64_t lanes = Staging().lanes;
  const WindowLayout layout =
      plan.Windows(task.in, ThisProcessor().MultipliesBytes(lanes), lanes, task.threads);
  return PackedKernel<IntegerProduct>(task, plan, layout);
}

}  // namespace grapnel::cpu
