#include "costs/scheduling/size_ranges.h"

#include <algorithm>

#include "base/status.h"

namespace grapnel {
namespace {

// From the widest to the narrowest.
std::vector<SizeRange> RangesAround(const SizeFamily& family, const Ints& sizes) {
  constexpr size_t kMostSizes = 8;
  constexpr int64_t kLargestSize = int64_t{1} << 29;
  if (sizes.empty() || sizes.size() > kMostSizes || std::ranges::max(sizes) > kLargestSize)
    return {};
  std::vector<SizeRange> ranges;
  for (const int64_t factor : {256, 16, 4, 2}) {
    SizeRange& range = ranges.emplace_back();
    for (size_t open = 0; open < sizes.size(); ++open) {
      int64_t high = 2 * factor;
      while (high < sizes[open]) high *= factor;
      range.low.push_back(std::max(high / factor, family.least[open]));
      range.high.push_back(high);
    }
  }
  return ranges;
}

}  // namespace

SizeRanges::Key SizeRanges::KeyOf(const SizeFamily& family, const SizeRange& range) {
  Key key(family.key, range.low);
  key.second.insert(key.second.end(), range.high.begin(), range.high.end());
  return key;
}

std::shared_ptr<const SizeRanges::Full> SizeRanges::FullPrice(const SizeFamily& family,
                                                              const Ints& sizes) const {
  return full_prices_.Get({family.key, sizes}, [&]() -> Full {
    const absl::StatusOr<SizeSample> sample = family.sample_at(sizes, {});
    if (!sample.ok()) return {sample.status()};
    return {CostTotals::Of(sample->cost), sample->IsPlain()};
  });
}

absl::StatusOr<CostTotals> SizeRanges::PriceIn(const SizeRange& range, const SizeFamily& family,
                                               const Ints& sizes) const {
  // One changed choice leads to others: attention that is not fused leaves products to be fused.
  constexpr int kMostGraphs = 4;
  Key key = KeyOf(family, range);
  std::shared_ptr<const absl::StatusOr<RangeGraph>> kept;
  Ints flips;
  for (int tried = 0; tried < kMostGraphs; ++tried) {
    kept = graphs_.Get(key, [&] {
      return RangeGraph::Of(family.sample_at, range,
                            kept ? (*kept)->guards.After(flips) : ForcedChoices());
    });
    RETURN_IF_ERROR(kept->status());
    const RangeGraph& graph = **kept;
    ASSIGN_OR_RETURN(const Resizer::Resized resized, graph.price->resizer().At(sizes));
    ASSIGN_OR_RETURN(flips, graph.guards.Flips(resized.numbers));
    if (flips.empty()) return graph.price->At(resized.facts);
    key.second.push_back(-1);
    key.second.insert(key.second.end(), flips.begin(), flips.end());
  }
  return Unsupported("its choices do not settle");
}

absl::StatusOr<CostTotals> SizeRanges::QuickPrice(const SizeFamily& family,
                                                  const Ints& sizes) const {
  absl::StatusOr<CostTotals> totals = Unsupported("these sizes have no range");
  for (const SizeRange& range : RangesAround(family, sizes)) {
    totals = PriceIn(range, family, sizes);
    if (totals.ok() || absl::IsFailedPrecondition(totals.status())) break;
  }
  return totals;
}

bool SizeRanges::KnowsToSuit(const SizeFamily& family, const Ints& sizes) const {
  if (const auto full = full_prices_.Find({family.key, sizes})) return full->totals.ok();
  return std::ranges::any_of(RangesAround(family, sizes), [&](const SizeRange& range) {
    const auto kept = graphs_.Find(KeyOf(family, range));
    return kept && kept->ok() && (*kept)->price->resizer().At(sizes).ok();
  });
}

}  // namespace grapnel
