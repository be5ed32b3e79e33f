#include <algorithm>
#include <cmath>
#include <random>

#include "costs/fitting/fitting.h"

// Gradient boosting on the logarithm of what the physics leaves unexplained. A tree is constant
// past its last threshold, so beyond the samples it is the physics that sets the trend.

namespace grapnel {
namespace {

constexpr int kBins = 80;
constexpr double kLearningRate = 0.12;
constexpr double kLeafPrior = 8;  // Samples' worth of belief that a leaf is zero.

// One feature, with each sample's value replaced by the number of thresholds below it.
struct Column {
  uint8_t feature;
  std::vector<float> thresholds;
  std::vector<uint8_t> bins;
};

Column ColumnOf(const std::vector<Tree::Features>& rows, uint8_t feature) {
  std::vector<float> sorted(rows.size());
  std::ranges::transform(rows, sorted.begin(), [&](const auto& row) { return row[feature]; });
  std::ranges::sort(sorted);
  Column column{feature};
  for (size_t bin = 1; bin < kBins; ++bin) {
    const float below = sorted[bin * sorted.size() / kBins];
    const auto above = std::ranges::upper_bound(sorted, below);
    if (above != sorted.end() && (column.thresholds.empty() || below > column.thresholds.back()))
      column.thresholds.push_back(below + (*above - below) / 2);
  }
  for (const auto& row : rows)
    column.bins.push_back(std::ranges::lower_bound(column.thresholds, row[feature]) -
                          column.thresholds.begin());
  return column;
}

struct Total {
  float pull = 0, weight = 0;

  void operator+=(const Total& other) { pull += other.pull, weight += other.weight; }
  Total operator-(const Total& other) const { return {pull - other.pull, weight - other.weight}; }
  float mean() const { return pull / (weight + static_cast<float>(kLeafPrior)); }
  float gain() const { return pull * mean(); }
};

// The gain of the column's best threshold when every leaf is split there, and its index.
std::pair<float, size_t> BestSplit(const Column& column, const std::vector<Total>& targets,
                                   const std::vector<uint8_t>& leaves, size_t leaf_count) {
  const size_t count = column.thresholds.size();
  std::vector<Total> below((count + 1) * leaf_count);
  for (size_t i = 0; i < targets.size(); ++i)
    below[column.bins[i] * leaf_count + leaves[i]] += targets[i];
  for (size_t i = leaf_count; i < below.size(); ++i) below[i] += below[i - leaf_count];
  std::pair<float, size_t> best = {-1, 0};
  for (size_t bin = 0; bin < count; ++bin) {
    float gain = 0;
    for (size_t leaf = 0; leaf < leaf_count; ++leaf) {
      const Total& left = below[bin * leaf_count + leaf];
      gain += left.gain() + (below[count * leaf_count + leaf] - left).gain();
    }
    best = std::max(best, {gain, bin});
  }
  return best;
}

// Sets `leaves` to each sample's.
Tree GrowTree(std::vector<Column>& columns, const std::vector<Total>& targets, int depth,
              std::mt19937& random, std::vector<uint8_t>& leaves) {
  Tree tree{.depth = depth};
  std::ranges::fill(leaves, 0);
  for (int level = 0; level < depth; ++level) {
    // Offering each level a few of the features keeps the trees from repeating each other.
    std::ranges::shuffle(columns, random);
    std::pair<std::pair<float, size_t>, size_t> best = {{-2, 0}, 0};
    for (size_t i = 0; i < (columns.size() + 2) / 3; ++i)
      best = std::max(best, {BestSplit(columns[i], targets, leaves, size_t{1} << level), i});
    const Column& column = columns[best.second];
    tree.features[level] = column.feature;
    tree.thresholds[level] = column.thresholds[best.first.second];
    for (size_t i = 0; i < leaves.size(); ++i)
      leaves[i] |= int{column.bins[i] > best.first.second} << level;
  }
  std::array<Total, 1 << Tree::kMaxDepth> totals;
  for (size_t i = 0; i < leaves.size(); ++i) totals[leaves[i]] += targets[i];
  float largest = 1e-9F;
  for (const Total& total : totals) largest = std::max(largest, std::abs(total.mean()));
  for (size_t i = 0; i < totals.size(); ++i)
    tree.leaves[i] = static_cast<int8_t>(std::lround(totals[i].mean() / largest * 127));
  tree.scale = static_cast<float>(kLearningRate) * largest / 127;
  return tree;
}

}  // namespace

void GrowTrees(const Samples& samples, Fit& fit, const FitOptions& options) {
  constexpr size_t kLeastSamples = 30;
  if (samples.size() < kLeastSamples) return;
  std::vector<Tree::Features> rows;
  std::vector<double> errors;
  for (const Sample* sample : samples) {
    const AlgorithmTime fastest = FastestAlgorithm(fit, sample->demand);
    rows.push_back(FeaturesOf(sample->demand, fastest));
    errors.push_back(std::log(sample->measured_us / fastest.total_us()));
  }
  std::vector<Column> columns;
  for (size_t feature = 0; feature < rows[0].size(); ++feature) {
    if (Column column = ColumnOf(rows, feature); !column.thresholds.empty())
      columns.push_back(std::move(column));
  }
  const auto count = static_cast<double>(samples.size());
  const int depth = std::clamp(static_cast<int>(std::log2(count / 10)), 2, Tree::kMaxDepth);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): results must repeat.
  std::mt19937 random;
  std::vector<Total> targets(samples.size());
  std::vector<uint8_t> leaves(samples.size());
  while (!columns.empty() &&
         static_cast<double>(fit.trees.size()) <
             std::min(5 * std::sqrt(count), static_cast<double>(options.most_trees))) {
    // Errors far above the usual are clipped, so that one disturbed measurement does not bend a
    // leaf.
    double limit = 0;
    for (const double error : errors) limit += 2 * std::abs(error) / count;
    for (size_t i = 0; i < samples.size(); ++i) {
      if (options.fits_means) {
        const double excess = std::clamp(std::expm1(errors[i]), -2 * limit, 3 * limit);
        targets[i] = {static_cast<float>(samples[i]->weight * excess),
                      static_cast<float>(samples[i]->weight)};
        continue;
      }
      // As a share of the measurement, an estimate that is too high errs more.
      const double weight = samples[i]->weight * std::min(std::exp(-errors[i]), 2.0);
      targets[i] = {static_cast<float>(weight * std::clamp(errors[i], -limit, limit)),
                    static_cast<float>(weight)};
    }
    const Tree& tree = fit.trees.emplace_back(GrowTree(columns, targets, depth, random, leaves));
    for (size_t i = 0; i < samples.size(); ++i)
      errors[i] -= tree.scale * static_cast<float>(tree.leaves[leaves[i]]);
  }
}

}  // namespace grapnel
