#include "costs/fitting/card_fitting.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "base/file.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/devices/cards.h"
#include "costs/fitting/statistics.h"
#include "costs/gpu/card_fits.h"

namespace grapnel {
namespace {

double PhysicsMicroseconds(const Sample& sample) {
  return FastestAlgorithm(PlainPhysics(), sample.demand).total_us();
}

// A harness adds about the same to every row, so it shows where the kernel takes least: it is what
// the shortest rows measure beyond their physics. How much that varies among them is its noise, and
// a row counts only as far as its kernel stands out from the noise. In NeuSight's convolutions the
// overhead is above 100 us, so its 20 us kernels say nothing.
void TakeOffHarness(std::vector<Sample*>& samples) {
  constexpr double kShortUs = 30, kShortShare = 0.05;
  constexpr size_t kLeastShortRows = 5;
  std::vector<std::pair<double, double>> rows;  // The physics, and the excess over it.
  for (const Sample* sample : samples) {
    if (const double us = PhysicsMicroseconds(*sample); us < kShortUs)
      rows.emplace_back(us, sample->measured_us - us);
  }
  if (rows.size() < kLeastShortRows) return;
  std::ranges::sort(rows);
  rows.resize(std::clamp(static_cast<size_t>(kShortShare * static_cast<double>(samples.size())),
                         kLeastShortRows, rows.size()));
  std::vector<double> excess(rows.size());
  std::ranges::transform(rows, excess.begin(), [](const auto& row) { return row.second; });
  const double harness_us = std::max(Quantile(excess, 0.5), 0.0),
               noise_us = std::min(Quantile(excess, 0.9) - Quantile(excess, 0.1), harness_us);
  for (Sample* sample : samples) {
    const double physics_us = PhysicsMicroseconds(*sample);
    sample->harness_us = harness_us;
    sample->measured_us =
        std::max(sample->measured_us - harness_us, std::min(sample->measured_us, physics_us) / 4);
    sample->weight = 1 / (1 + std::pow(noise_us / physics_us, 2));
    sample->is_resolved = physics_us > noise_us;
  }
}

}  // namespace

absl::StatusOr<std::map<std::string, std::vector<TimingRow>>> ReadTimingsOfKnownCards(
    const std::string& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  ASSIGN_OR_RETURN(std::vector<TimingRow> rows, ParseTimings(bytes.view, /*measured=*/true));
  std::map<std::string, std::vector<TimingRow>> by_card;
  for (TimingRow& row : rows) {
    if (!KnownCards().contains(row.device))
      return Invalid("row ", row.line, ": there is no card ", Quoted(row.device));
    by_card[row.device].push_back(std::move(row));
  }
  return by_card;
}

std::vector<Sample> SamplesOn(const Card& card, const std::vector<TimingRow>& rows) {
  const Device device = DeviceOf(card, Precision::kFp32);
  std::vector<Sample> samples;
  samples.reserve(rows.size());
  // A benchmark may time each class in its own way.
  std::map<std::pair<std::string, Profile::Key>, std::vector<Sample*>> by_harness;
  for (const TimingRow& row : rows) {
    samples.push_back({GpuDemand(row.query(), CountWork(row.op, Operands(row.in), row.out), device),
                       row.time_us, row.shape_group});
    const Demand& demand = samples.back().demand;
    if (!row.source.empty())
      by_harness[{row.source, {demand.kind, demand.arithmetic}}].push_back(&samples.back());
  }
  for (auto& [harness, timed] : by_harness) TakeOffHarness(timed);
  return samples;
}

Profile::Fits FitShared(const std::vector<std::vector<Sample>>& cards) {
  constexpr size_t kSamplesOfCard = 600;
  std::vector<Sample> pooled;
  for (size_t card = 0; card < cards.size(); ++card) {
    for (const auto& [key, members] : ByClass(cards[card])) {
      if (IsPricedAsMatMul(key)) continue;
      Samples drawn;
      // NOLINTNEXTLINE(bugprone-random-generator-seed): results must repeat.
      std::ranges::sample(members, std::back_inserter(drawn), kSamplesOfCard, std::mt19937());
      for (const Sample* sample : drawn) {
        Sample& copy = pooled.emplace_back(*sample);
        copy.group = card;
        copy.demand.arithmetic = PooledArithmetic(copy.demand.arithmetic);
        // A prior of the usual strength would let thousands of rows bend what few of them touch.
        copy.weight *= 60 / static_cast<double>(drawn.size());
      }
    }
  }
  Profile::Fits fits;
  for (const auto& [key, members] : ByClass(pooled))
    fits[key] = FitAndJudge(members, {.grows_trees = false, .enough_held_out = SIZE_MAX});
  return fits;
}

Profile::Fits FitCard(const std::vector<Sample>& samples, const Profile::Fits& shared) {
  Profile::Fits fits;
  for (const auto& [key, members] : ByClass(samples)) {
    const Fit& prior = NearestSharedFit(shared, key);
    Fit& fit = fits[key] =
        FitAndJudge(members, {.prior = prior, .grows_trees = !IsFittedSmoothly(key.first)});
    fit.level = std::exp(CommonLogarithm(members, prior));
    std::vector<double> overheads(members.size()), times(members.size());
    std::ranges::transform(members, times.begin(), [&](const Sample* sample) {
      return FastestAlgorithm(fit, sample->demand).total_us();
    });
    fit.shortest_us = Quantile(times, 0.01) / 2;
    std::ranges::transform(members, overheads.begin(), &Sample::harness_us);
    fit.harness_us = Quantile(overheads, 0.5);
  }
  return fits;
}

}  // namespace grapnel
