#include "plan/convolution/panels.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/memory.h"
#include "base/status.h"

namespace grapnel {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Calls copy(place in the plain matrix, place in the packed one, length), all in bytes.
void ForEachRunOfPanel(const PanelLayout& layout, size_t panel, auto copy) {
  const int64_t first = layout.starts[panel], width = layout.Width(panel),
                stride = RoundUp(width, layout.lanes), depth = layout.depth;
  const auto visit = [&](int64_t plain, int64_t k, int64_t column, int64_t count) {
    copy(plain * kFloatBytes, (first * depth + k * stride + column) * kFloatBytes,
         count * kFloatBytes);
  };
  for (int64_t k = 0; k < depth && !layout.is_transposed; ++k)
    visit(k * layout.columns + first, k, 0, width);
  for (int64_t column = 0; column < width && layout.is_transposed; ++column) {
    for (int64_t k = 0; k < depth; ++k) visit((first + column) * depth + k, k, column, 1);
  }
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
  if (const int64_t width = Width(panel); width % lanes != 0)
    std::memset(packed + starts[panel] * depth * kFloatBytes, 0,
                RoundUp(width, lanes) * depth * kFloatBytes);
  ForEachRunOfPanel(*this, panel, [&](int64_t from, int64_t to, int64_t length) {
    std::memcpy(packed + to, plain + from, length);
  });
}

void PanelLayout::Pack(const Tensor& plain, std::byte* packed) const {
  const std::string_view given = plain.bytes().view;
  for (size_t panel = 0; panel < starts.size(); ++panel) PackPanel(panel, given.data(), packed);
  ForgetPages(given);
}

absl::StatusOr<Tensor> PanelLayout::Packed(const Tensor& plain) const {
  ASSIGN_OR_RETURN(std::shared_ptr<std::byte> memory, AllocateBytes(bytes()));
  Pack(plain, memory.get());
  const auto unpack = [layout = *this](const std::byte* packed, char* row_major) {
    for (size_t panel = 0; panel < layout.starts.size(); ++panel) {
      ForEachRunOfPanel(layout, panel, [&](int64_t to, int64_t from, int64_t length) {
        std::memcpy(row_major + to, packed + from, length);
      });
    }
  };
  return plain.Packed({form(), std::move(memory), unpack});
}

std::optional<PanelLayout> PanelsToKeep(const Value& weights, int lanes, int threads) {
  constexpr int64_t kLeastBytes = 64 << 10;
  if (lanes == 0 || !weights.node()->Is<op::Constant>() || weights.dtype() != DType::kF32 ||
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
