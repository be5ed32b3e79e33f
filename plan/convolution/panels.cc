#include "plan/convolution/panels.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/transposed_copy.h"

namespace grapnel {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Calls copy(place in the plain matrix, place in the packed one, rows), with places in bytes, for
// each stretch of a panel's rows. A stretch stays in the first-level cache while it is transposed.
void ForEachStretchOfPanel(const PanelLayout& layout, size_t panel, auto copy) {
  const int64_t first = layout.starts[panel], stride = RoundUp(layout.Width(panel), layout.lanes),
                depth = layout.depth, stretch = layout.is_transposed ? 64 : 1;
  for (int64_t k = 0; k < depth; k += stretch) {
    const int64_t plain = layout.is_transposed ? first * depth + k : k * layout.columns + first;
    copy(plain * kFloatBytes, (first * depth + k * stride) * kFloatBytes,
         std::min(stretch, depth - k));
  }
}

void UnpackPanel(const PanelLayout& layout, size_t panel, const std::byte* packed, char* plain) {
  const int64_t width = layout.Width(panel), stride = RoundUp(width, layout.lanes);
  ForEachStretchOfPanel(layout, panel, [&](int64_t to, int64_t from, int64_t rows) {
    if (layout.is_transposed) {
      CopyTransposed(packed + from, stride, plain + to, layout.depth, rows, width);
    } else {
      std::memcpy(plain + to, packed + from, width * kFloatBytes);
    }
  });
}

// The matmul that takes this operand as its weights and as nothing else, or null.
const op::MatMul* ProductWithWeights(const Use& use) {
  const auto* composite = use.node->As<op::Composite>();
  if (composite == nullptr) return use.operand == 1 ? use.node->As<op::MatMul>() : nullptr;
  const CompositeStep& first = composite->steps->front();
  const auto* product = std::get_if<op::MatMul>(&first.op);
  const bool takes = composite->kind == CompositeKind::kGatedProduct && product != nullptr &&
                     first.operands[1] == use.operand;
  return takes ? product : nullptr;
}

}  // namespace

void PanelLayout::Cut(int64_t shares) {
  const int64_t vectors = CeilDiv(columns, lanes);
  for (int64_t share = 1, first = 0; share <= shares; ++share) {
    const int64_t end = std::min(vectors * share / shares * lanes, columns);
    for (; first < end; first += NextPanel(end - first, lanes)) starts.push_back(first);
  }
}

int64_t PanelLayout::Width(size_t panel) const {
  return (panel + 1 < starts.size() ? starts[panel + 1] : columns) - starts[panel];
}

std::string PanelLayout::form() const {
  return absl::StrCat("panels ", depth, "x", columns, is_transposed ? " transposed" : "", " by ",
                      lanes, " at ", absl::StrJoin(starts, ","));
}

void PanelLayout::PackPanel(size_t panel, const char* plain, std::byte* packed) const {
  const int64_t width = Width(panel), stride = RoundUp(width, lanes);
  if (width < stride)
    std::memset(packed + starts[panel] * depth * kFloatBytes, 0, stride * depth * kFloatBytes);
  ForEachStretchOfPanel(*this, panel, [&](int64_t from, int64_t to, int64_t rows) {
    if (is_transposed) {
      CopyTransposed(plain + from, depth, packed + to, stride, width, rows);
    } else {
      std::memcpy(packed + to, plain + from, width * kFloatBytes);
    }
  });
}

void PanelLayout::Pack(const Tensor& plain, std::byte* packed) const {
  const std::string_view given = plain.bytes().view;
  const char* matrix = given.data();
  for (size_t panel = 0; panel < starts.size(); ++panel) PackPanel(panel, matrix, packed);
  ForgetPages(given);
}

absl::StatusOr<Tensor> PanelLayout::Packed(const Tensor& plain) const {
  ASSIGN_OR_RETURN(std::shared_ptr<std::byte> memory, AllocateBytes(bytes()));
  Pack(plain, memory.get());
  const auto unpack = [layout = *this](const std::byte* packed, char* row_major) {
    for (size_t panel = 0; panel < layout.starts.size(); ++panel)
      UnpackPanel(layout, panel, packed, row_major);
  };
  return plain.Packed({form(), std::move(memory), unpack});
}

std::optional<PanelLayout> PanelsToKeep(const Value& weights, int lanes, int threads) {
  constexpr int64_t kLeastBytes = 64 << 10;
  if (!weights.node()->Is<op::Constant>() || weights.dtype() != DType::kF32 ||
      weights.shape().rank() != 2 || weights.facts.type.bytes() < kLeastBytes ||
      weights.uses().empty())
    return std::nullopt;
  const op::MatMul* first = ProductWithWeights(weights.uses().front());
  for (const Use& use : weights.uses()) {
    const op::MatMul* product = ProductWithWeights(use);
    if (product == nullptr || product->transpose_a || product->epilogue.scale ||
        product->transpose_b != first->transpose_b)
      return std::nullopt;
  }
  const bool is_transposed = first->transpose_b;
  PanelLayout layout{weights.shape()[is_transposed].value(),
                     weights.shape()[!is_transposed].value(), lanes, is_transposed};
  if (!PanelLayout::IsWideEnoughToShare(layout.columns, lanes, threads)) return std::nullopt;
  layout.Cut(threads);
  return layout;
}

}  // namespace grapnel
