#include "runtime/random_feeds.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/addressing/indexing.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// What the readers of a value need of it.
struct Domain {
  bool positive = false;
  bool is_mask = false;
  int64_t index_limit = kSaturated;
  int64_t fan_in = 1;  // Of a weight: how many products add up to one result.
};

Dim IndexedSize(const Use& use) {
  const Node& node = *use.node;
  const Shape& table = node.input(0)->shape();
  if (use.operand != 1 || table.rank() < 1) return {};
  if (node.Is<op::CrossEntropy>()) return table.dims().back();
  const std::optional<Ints> axis =
      node.Is<op::Gather>() ? node.input(2)->facts.KnownInts() : std::nullopt;
  return axis ? table[*ResolveAxis(axis->front(), table.rank())] : Dim();
}

// Models turn a mask m into a bias as (1 - m) times a huge number, which any m above 1 overflows.
bool ReadsAsMask(const Use& use) {
  const Node& node = *use.node;
  const auto* binary = node.As<op::Binary>();
  return binary != nullptr && binary->kind == BinaryKind::kSub && use.operand == 1 &&
         node.input(0)->facts.KnownScalar() == 1;
}

// A real is taken for a mask if the huge number is there too: as (1 - m) * -1e4, or as m * 1e9.
// Audio is scaled by up to 2^15 on its own.
bool BecomesHugeBias(const Value* value, bool is_shifted = false) {
  const double huge = is_shifted ? 1e4 : 1e8;
  return std::ranges::any_of(value->uses(), [&](const Use& use) {
    const auto* binary = use.node->As<op::Binary>();
    if (binary == nullptr) return false;
    const double other =
        std::abs(use.node->input(1 - use.operand)->facts.KnownScalar().value_or(0));
    if (binary->kind == BinaryKind::kMul) return other >= huge;
    return !is_shifted && other == 1 && binary->kind == BinaryKind::kSub &&
           BecomesHugeBias(use.node->output(), /*is_shifted=*/true);
  });
}

int64_t FanIn(const Use& use) {
  const Node& node = *use.node;
  if (use.operand != 1 || !node.Is<op::Conv, op::MatMul>()) return 1;
  const Shape &weights = node.input(1)->shape(), &result = node.output()->shape();
  if (!weights.is_static() || result.rank() < 2) return 1;
  if (node.Is<op::MatMul>() && weights.rank() != 2) return 1;
  const Dim channels = result[ChannelAxis(LayoutOf(node.op()), result.rank())];
  return channels.known() && channels.value() > 0 ? weights.elements().value() / channels.value()
                                                  : 1;
}

void Narrow(const Value* value, Domain& domain, int depth = 0) {
  constexpr int kMaxDepth = 6;
  for (const Use& use : value->uses()) {
    const Node& reader = *use.node;
    const auto* unary = reader.As<op::Unary>();
    domain.positive |=
        (reader.Is<op::BatchNorm, op::BatchNormGrad>() && use.operand == 4) ||
        (unary && (unary->kind == UnaryKind::kSqrt || unary->kind == UnaryKind::kRsqrt ||
                   unary->kind == UnaryKind::kLog));
    if (const Dim size = IndexedSize(use); size.known())
      domain.index_limit = std::min(domain.index_limit, size.value());
    domain.is_mask |= ReadsAsMask(use);
    domain.fan_in = std::max(domain.fan_in, FanIn(use));
    const bool keeps_values =
        IsView(reader.op()) || reader.Is<op::Cast, op::BroadcastTo, op::StridedSlice, op::Slice>();
    if (keeps_values && use.operand == 0 && depth < kMaxDepth)
      Narrow(reader.output(), domain, depth + 1);
  }
}

std::pair<int64_t, int64_t> IntegerRange(DType dtype, const Domain& domain, bool gentle) {
  // Integers of unknown purpose may be sizes or divisors, so they are small and not zero.
  std::pair<int64_t, int64_t> range = {1, gentle ? 1 : 2};
  if (dtype == DType::kBool) range = {gentle, 1};
  if (IsNibble(dtype)) range = {0, 7};
  if (dtype == DType::kU8) range = {0, UINT8_MAX};
  if (dtype == DType::kI8 || dtype == DType::kQI8) range = {INT8_MIN, INT8_MAX};
  if (domain.index_limit != kSaturated && IsIndex(dtype))
    range = {0, std::max<int64_t>(domain.index_limit - 1, 0)};
  return range;
}

absl::StatusOr<Tensor> RandomTensor(DType dtype, const Ints& dims, const Domain& domain,
                                    FeedStyle style, std::mt19937_64& random) {
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, dims));
  const auto [least, most] = IntegerRange(dtype, domain, style.gentle);
  std::uniform_int_distribution<int64_t> integer(least, most);
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> fraction(0.1F, 0.9F);
  // Weights of this spread keep activations at one size from layer to layer.
  const float spread = 1 / std::sqrt(static_cast<float>(domain.fan_in));
  const auto draw = [&](int64_t index) -> double {
    if (dtype == DType::kBool && tensor.elements() == 1) return style.seed % 2;
    // A softmax over a row that is wholly hidden would be NaN.
    if (domain.is_mask && !dims.empty())
      return style.gentle || index % dims.back() == 0 || random() % 4 != 0;
    if (!IsFloat(dtype)) return integer(random);
    if (domain.positive) return 0.5F + std::abs(normal(random));
    return style.gentle && domain.fan_in == 1 ? fraction(random) : spread * normal(random);
  };
  VisitStorage(dtype, [&]<typename Stored>(Stored) {
    Stored* elements = tensor.mutable_data<Stored>();
    // Drawing takes longer than running most graphs, so a large tensor repeats its start. The
    // period is a prime, which no axis lines up with.
    const int64_t period = domain.is_mask ? kMaxElements : 65'537;
    for (int64_t i = 0, count = tensor.elements(); i < count; ++i)
      elements[i] = i < period ? static_cast<Stored>(draw(i)) : elements[i - period];
  });
  return tensor;
}

}  // namespace

absl::Status FillRandomFeeds(const Graph& graph, const ShapeMap& shapes, TensorMap& feeds,
                             FeedStyle style) {
  // A verdict must repeat, but a later call must not draw what an earlier one did.
  std::mt19937_64 random(std::mt19937_64::default_seed + (feeds.size() << 32) + style.seed);
  for (const Node* node : graph.NodesOf<op::Input>()) {
    const op::Input& input = *node->As<op::Input>();
    const auto shape = shapes.find(input.tensor);
    if (shape == shapes.end() || feeds.contains(input.tensor)) continue;
    if (input.part == Part::kState) {
      // An optimizer starts from zeros.
      ASSIGN_OR_RETURN(feeds[input.tensor], Tensor::Zeros(input.type.dtype, shape->second.sizes()));
      continue;
    }
    Domain domain;
    Narrow(node->output(), domain);
    // A real that is taken from 1 is more often a probability, and 0 and 1 would say little of it.
    domain.is_mask &= !IsFloat(input.type.dtype);
    domain.is_mask |= BecomesHugeBias(node->output());
    domain.is_mask |= absl::StrContainsIgnoreCase(input.tensor, "mask");
    ASSIGN_OR_RETURN(
        feeds[input.tensor],
        Within(RandomTensor(input.type.dtype, shape->second.sizes(), domain, style, random),
               "input ", Quoted(input.tensor)));
  }
  return absl::OkStatus();
}

}  // namespace grapnel
