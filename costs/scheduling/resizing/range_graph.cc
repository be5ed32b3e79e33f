#include "costs/scheduling/resizing/range_graph.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/status.h"
#include "costs/products.h"

namespace grapnel {
namespace {

// How the samples of a range are placed.
struct Spacing {
  double spread;  // Their distance from the anchor, as a share of the widest.
  int64_t unit;   // Large sizes are multiples of this.
};
// Samples that lie far apart show which sizes vary, as an image's does after five strides. Close
// ones are likelier to have the same graph. Many image networks take only multiples of 32.
constexpr std::array<Spacing, 3> kSpacings = {{{1, 1}, {0.1, 1}, {1, 32}}};

// The anchor's sizes are odd and differ, so that none equals another, or a layer's width. In the
// other samples each size moves by its own factor, so that none is a linear function of another.
std::array<Ints, kSizeSamples> PlaceSamples(const Ints& low, const Ints& high, Spacing spacing) {
  constexpr std::array<std::array<double, kSizeSamples>, 4> kMoves = {
      {{0, -0.23, 0.31}, {0, 0.37, -0.17}, {0, -0.21, -0.09}, {0, 0.11, 0.29}}};
  std::array<Ints, kSizeSamples> samples;
  for (size_t open = 0; open < low.size(); ++open) {
    // What folds and what fits changes at powers of two, so all samples lie between the same two.
    const double octave = std::floor(std::log2(Real(low[open]) * Real(high[open])) / 2);
    const int64_t middle = std::llround(1.35 * std::exp2(octave));
    const int64_t unit = middle >= spacing.unit ? spacing.unit : 1;
    int64_t anchor = unit > 1 ? RoundUp(middle, unit) : middle | 1;
    while (std::ranges::count(samples[0], anchor) > 0) anchor += unit > 1 ? unit : 2;
    Ints taken;
    for (int i = 0; i < kSizeSamples; ++i) {
      const double moved = Real(anchor) * (1 + spacing.spread * kMoves[open % kMoves.size()][i]);
      int64_t size = std::max<int64_t>(std::llround(moved / Real(unit)) * unit, low[open]);
      while (std::ranges::count(taken, size) > 0) size += unit * static_cast<int64_t>(1 + open);
      samples[i].push_back(taken.emplace_back(size));
    }
  }
  return samples;
}

absl::StatusOr<SizeSample> TakeSample(const SampleAt& sample_at, const Ints& sizes,
                                      const ForcedChoices& forced) {
  absl::StatusOr<SizeSample> sample = sample_at(sizes, forced);
  if (!sample.ok()) return absl::NotFoundError(sample.status().message());
  if (!sample->IsPlain()) return absl::FailedPreconditionError("it has loops or unknown ops");
  RETURN_IF_ERROR(sample->StripWeights());
  return sample;
}

// The other samples make the anchor's choices.
absl::StatusOr<MatchedSamples> SampleRange(const SampleAt& sample_at, const SizeRange& range,
                                           const ForcedChoices& forced) {
  MatchedSamples matched;
  const auto take = [&](const std::array<Ints, kSizeSamples>& sizes) -> absl::Status {
    for (int i = 0; i < kSizeSamples; ++i) {
      if (i > 0 || matched.anchor().sizes != sizes[0]) {
        ASSIGN_OR_RETURN(
            matched.samples[i],
            TakeSample(sample_at, sizes[i], i > 0 ? matched.anchor().choices.Taken() : forced));
      }
      auto twins = MatchNodes(matched.anchor().graph, matched.samples[i].graph);
      if (!twins) return Unsupported("the samples' graphs differ");
      matched.twins[i] = *std::move(twins);
    }
    return absl::OkStatus();
  };
  absl::Status failure = absl::NotFoundError("the model takes none of the samples' sizes");
  std::set<std::array<Ints, kSizeSamples>> tried;
  for (const Spacing spacing : kSpacings) {
    const auto [sizes, is_new] = tried.insert(PlaceSamples(range.low, range.high, spacing));
    if (!is_new) continue;
    absl::Status status = take(*sizes);
    if (status.ok()) return matched;
    if (absl::IsFailedPrecondition(status)) return status;
    if (!absl::IsNotFound(status)) failure = status;
  }
  return failure;
}

// All of them for up to three sizes. For more: both ends, and each size alone at its highest.
std::vector<Ints> CornersOf(const Ints& low, const Ints& high) {
  std::vector<Ints> corners = {high, low};
  for (size_t open = 0; open < low.size() && low.size() > 1; ++open) {
    corners.emplace_back(low)[open] = high[open];
    if (low.size() == 3) corners.emplace_back(high)[open] = low[open];
  }
  return corners;
}

// The largest relative difference between the two.
double DifferenceOf(const CostTotals& quick, const CostTotals& full) {
  double most = 0;
  for (const auto& [ours, theirs] : {std::pair(quick.time_us, full.time_us),
                                     {quick.low_us, full.low_us},
                                     {quick.high_us, full.high_us},
                                     {Real(quick.peak_bytes), Real(full.peak_bytes)},
                                     {Real(quick.work.flops), Real(full.work.flops)}}) {
    if (ours != theirs) most = std::max(most, std::abs(ours - theirs) / theirs);
  }
  return most;
}

// The corners, and points that fill the range evenly on logarithmic scales. Each size steps by the
// root of another prime, so that no two move together.
std::vector<Ints> PointsWithin(const SizeRange& range) {
  constexpr int kPoints = 32;
  constexpr std::array kPrimes = {2, 3, 5, 7, 11, 13, 17, 19};
  std::vector<Ints> points = CornersOf(range.low, range.high);
  for (int i = 1; i <= kPoints; ++i) {
    Ints& point = points.emplace_back();
    for (size_t open = 0; open < range.low.size(); ++open) {
      const double share = std::fmod(i * std::sqrt(kPrimes[open % kPrimes.size()]), 1);
      const double low = Real(range.low[open]), high = Real(range.high[open]);
      point.push_back(std::llround(low * std::pow(high / low, share)));
    }
  }
  return points;
}

// Each other set of choices will need a graph of its own, which takes several full prices.
absl::Status SettleGuards(RangeGraph& graph, const SizeRange& range) {
  constexpr size_t kMostSets = 6;
  std::vector<Ints> points;
  for (const Ints& sizes : PointsWithin(range)) {
    if (auto resized = graph.price->resizer().At(sizes); resized.ok())
      points.push_back(std::move(resized->numbers));
  }
  graph.guards.WatchOnlyCloseOnes(points);
  std::set<Ints> sets;
  for (const Ints& numbers : points) {
    ASSIGN_OR_RETURN(Ints flips, graph.guards.Flips(numbers));
    sets.insert(std::move(flips));
  }
  return sets.size() <= kMostSets ? absl::OkStatus() : Unsupported("its choices change too often");
}

// A corner that differs at all has another graph, and the same few launches may weigh more on the
// way there, where the total is smaller. So two points on that way are checked as well. Half of the
// tolerance is left for the points that are not.
absl::Status CheckCorners(const RangeGraph& graph, const SampleAt& sample_at,
                          const SizeRange& range, const Ints& anchor) {
  const ForcedChoices forced = graph.guards.After({});
  const auto is_exact_at = [&](const Ints& sizes) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const Resizer::Resized resized, graph.price->resizer().At(sizes));
    ASSIGN_OR_RETURN(const CostTotals quick, graph.price->At(resized.facts));
    ASSIGN_OR_RETURN(const SizeSample full, sample_at(sizes, forced));
    const double difference = DifferenceOf(quick, CostTotals::Of(full.cost));
    if (!full.IsPlain() || difference > RangeGraph::kTolerance / 2)
      return Unsupported("it differs from the full price");
    return difference < 1e-9;
  };
  std::vector<Ints> inexact;
  for (const Ints& corner : CornersOf(range.low, range.high)) {
    ASSIGN_OR_RETURN(const bool is_exact, is_exact_at(corner));
    if (!is_exact) inexact.push_back(corner);
  }
  for (Ints& point : inexact) {
    for (int halvings = 0; halvings < 2; ++halvings) {
      for (size_t open = 0; open < point.size(); ++open)
        point[open] = std::llround(std::sqrt(Real(point[open]) * Real(anchor[open])));
      if (!graph.price->resizer().At(point).ok()) continue;
      ASSIGN_OR_RETURN(const bool is_exact, is_exact_at(point));
      if (is_exact) break;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<RangeGraph> CheckedGraphOf(MatchedSamples matched, const SampleAt& sample_at,
                                          const SizeRange& range) {
  RangeGraph graph;
  ASSIGN_OR_RETURN(graph.price, ResizablePrice::Of(matched));
  ASSIGN_OR_RETURN(graph.guards, ChoiceGuards::Of(matched, graph.price->resizer().table()));
  const Ints anchor = matched.anchor().sizes;
  matched = {};
  RETURN_IF_ERROR(SettleGuards(graph, range));
  RETURN_IF_ERROR(CheckCorners(graph, sample_at, range, anchor));
  return graph;
}

}  // namespace

absl::StatusOr<RangeGraph> RangeGraph::Of(const SampleAt& sample_at, const SizeRange& range,
                                          const ForcedChoices& forced) {
  ASSIGN_OR_RETURN(MatchedSamples matched, SampleRange(sample_at, range, forced));
  absl::StatusOr<RangeGraph> graph = CheckedGraphOf(std::move(matched), sample_at, range);
  if (!graph.ok()) return Unsupported(graph.status().message());
  return graph;
}

}  // namespace grapnel
