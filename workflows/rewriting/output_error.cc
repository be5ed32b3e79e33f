#include "workflows/rewriting/output_error.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <span>

// One output often holds quantities of several scales. A detector's has boxes in pixels beside
// scores, and a policy's has logits beside a mask of -1e9. Against the standard deviation of the
// whole, the small ones could be noise and still look exact. So an output is cut into parts, and
// each is judged against its own deviation:
//
// 1. Into bands, wherever there is a wide gap in the sizes of its values. That sets a mask apart,
//    even if it falls elsewhere in each run.
// 2. Along each axis of a band, into the slices that vary about equally. That sets the scores
//    apart, whichever axis they lie along.
// 3. Among such slices, wherever there is a wide gap between their means. Half the columns may lie
//    far above the others, and that distance is no variation of either half.
//
// No cut is made unless chance could hardly explain it, since among a thousand logits and a few
// runs some always look small.

namespace grapnel {
namespace {

// Of the expected values of one part, and of their differences from the actual ones.
struct PartSums {
  double count = 0, zeros = 0, sum = 0, squares = 0, errors = 0;
  double improbable = 0;  // How many lie outside [0, 1].

  static PartSums Of(double wanted, double got) {
    return {.count = 1,
            .zeros = wanted == 0 ? 1.0 : 0.0,
            .sum = wanted,
            .squares = wanted * wanted,
            .errors = (got - wanted) * (got - wanted),
            .improbable = wanted < 0 || wanted > 1 ? 1.0 : 0.0};
  }
  void operator+=(const PartSums& more) {
    count += more.count, zeros += more.zeros, sum += more.sum, squares += more.squares;
    errors += more.errors, improbable += more.improbable;
  }
  double mean() const { return sum / count; }
  double centered_squares() const { return std::max(squares - sum * sum / count, 0.0); }
  // A part that hardly varies is judged against a hundredth of its size.
  double ErrorAgainst(double variation) const {
    return errors > 0 ? std::sqrt(errors / std::max(variation, 1e-4 * squares)) : 0;
  }
  double Error() const { return ErrorAgainst(centered_squares()); }
};

// What an output's finite expected values span.
class ValueBands {
 public:
  explicit ValueBands(const std::vector<const Tensor*>& runs) {
    // frexp() gives a double's exponent as -1073 to 1024.
    constexpr int kLowestOctave = -1073, kOctaves = 2098;
    Ints counts(kOctaves);
    for (const Tensor* run : runs) {
      for (const double value : run->ToReals()) {
        if (!std::isfinite(value) || value == 0) continue;
        least_ = std::min(least_, value), greatest_ = std::max(greatest_, value);
        int octave = 0;
        std::frexp(value, &octave);
        ++counts[octave - kLowestOctave];
      }
    }
    // Near zero, values are spread about evenly. So n of them all lie g octaves below where they
    // might with a chance of 2^-ng. Probabilities have a gap by nature, between 0 and 1, so a band
    // starts at 2 or more.
    constexpr int64_t kLeastGap = 2, kBitsOfEvidence = 20;
    int64_t below = 0, gap = 0;
    for (int i = 0; i < kOctaves; ++i) {
      const double start = std::ldexp(0.5, i + kLowestOctave);
      if (counts[i] > 0 && start >= 2 && gap >= kLeastGap && below * gap >= kBitsOfEvidence)
        starts_.push_back(start), below = 0;
      gap = counts[i] > 0 ? 0 : gap + 1;
      below += counts[i];
    }
  }

  size_t size() const { return starts_.size() + 1; }
  size_t Of(double value) const {
    return std::ranges::upper_bound(starts_, std::abs(value)) - starts_.begin();
  }
  // A mask may also fill with a value as near as -10. It is then an extreme that never changes.
  bool IsFill(double wanted, double got) const {
    return got == wanted && std::abs(wanted) > 1 && (wanted == least_ || wanted == greatest_);
  }

 private:
  std::vector<double> starts_;  // Of each band but the first, in size.
  double least_ = INFINITY, greatest_ = -INFINITY;
};

PartSums Total(std::span<const PartSums> slices) {
  PartSums total;
  for (const PartSums& slice : slices) total += slice;
  return total;
}

// The squared distances of the values from their own level, for slices in order of their means. A
// level ends at a gap that is wide both for the slices' deviation and for the range of their means.
// Biases that are drawn from one distribution seldom leave such a gap.
double SquaresAboutLevels(std::span<const PartSums> slices) {
  constexpr double kLeastDeviations = 3, kLeastShareOfRange = 0.3, kLeastValuesInASlice = 4;
  const PartSums total = Total(slices);
  const auto slice_count = static_cast<double>(slices.size());
  if (total.count < kLeastValuesInASlice * slice_count) return total.centered_squares();
  double within = 0, gap = 0;
  size_t cut = 0;
  for (size_t i = 0; i < slices.size(); ++i) {
    within += slices[i].centered_squares();
    if (i > 0 && slices[i].mean() - slices[i - 1].mean() > gap)
      gap = slices[i].mean() - slices[i - 1].mean(), cut = i;
  }
  if (gap <= kLeastDeviations * std::sqrt(within / (total.count - slice_count)) ||
      gap <= kLeastShareOfRange * (slices.back().mean() - slices.front().mean()))
    return total.centered_squares();
  return SquaresAboutLevels(slices.first(cut)) + SquaresAboutLevels(slices.subspan(cut));
}

// Groups the slices along one axis by how much they vary, in steps of a factor of 4 below the usual
// deviation. Slices without any error, such as a cache that is passed through, are left out.
double WorstGroupOfSlices(const std::vector<PartSums>& slices, bool are_probabilities) {
  constexpr double kFactor = 4, kLeastRatio = 1e-30, kChanceOfFalseCut = 1e-3;
  constexpr int kUsual = 0, kProbabilities = -1;
  double centered_squares = 0, count = 0;
  for (const PartSums& slice : slices) {
    if (slice.errors > 0) centered_squares += slice.centered_squares(), count += slice.count;
  }
  std::map<int, std::vector<PartSums>> groups;
  for (const PartSums& slice : slices) {
    if (slice.errors == 0) continue;
    int group = kUsual;
    // A channel that a Relu mostly cuts off is small, but not on a scale of its own. Nor is a rare
    // class beside a common one, so probabilities stay together.
    if (!are_probabilities && slice.count > 1 && 2 * slice.zeros < slice.count &&
        centered_squares > 0) {
      const double ratio =
          std::sqrt(slice.centered_squares() / slice.count / (centered_squares / count));
      // n normal values show at most t times their true deviation with a chance below
      // (t * sqrt(e))^(n - 1), and each slice has that chance.
      const double by_chance =
          std::pow(kChanceOfFalseCut / static_cast<double>(slices.size()), 1 / (slice.count - 1)) /
          std::sqrt(std::numbers::e);
      const int steps =
          static_cast<int>(-std::log(std::clamp(ratio, kLeastRatio, 1.0)) / std::log(kFactor));
      if (steps > 0 && ratio < by_chance) group = slice.improbable == 0 ? kProbabilities : steps;
    }
    groups[group].push_back(slice);
  }
  double worst = 0;
  for (auto& [group, members] : groups) {
    std::ranges::sort(members, {}, &PartSums::mean);
    const PartSums sums = Total(members);
    if (sums.squares == 0) continue;
    worst = std::max(
        worst, are_probabilities ? sums.Error() : sums.ErrorAgainst(SquaresAboutLevels(members)));
  }
  return worst;
}

// For each axis, its size if slices along it can be compared across the runs, or else 0.
Ints SlicedSizes(const std::vector<const Tensor*>& runs) {
  constexpr int64_t kMostSlices = 1 << 18;
  Ints sizes = runs[0]->dims();
  for (const Tensor* run : runs) {
    if (run->dims().size() != sizes.size()) return {};
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (run->dims()[axis] != sizes[axis] || sizes[axis] == 1 || sizes[axis] > kMostSlices)
        sizes[axis] = 0;
    }
  }
  return sizes;
}

struct BandSums {
  PartSums whole;
  std::vector<std::vector<PartSums>> slices;  // By axis and index.
};

double ErrorOfReals(const std::vector<const Tensor*>& actual,
                    const std::vector<const Tensor*>& expected) {
  const ValueBands bands(expected);
  const Ints sizes = SlicedSizes(expected);
  std::vector<BandSums> sums(bands.size());
  for (BandSums& band : sums) {
    for (const int64_t size : sizes) band.slices.emplace_back(size);
  }
  for (size_t run = 0; run < expected.size(); ++run) {
    if (actual[run]->dims() != expected[run]->dims()) return INFINITY;
    const std::vector<double> got = actual[run]->ToReals(), wanted = expected[run]->ToReals();
    const Ints& dims = expected[run]->dims();
    Ints index(sizes.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!std::isfinite(wanted[i]) || !std::isfinite(got[i])) {
        if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) return INFINITY;
      } else if (!bands.IsFill(wanted[i], got[i])) {
        const PartSums one = PartSums::Of(wanted[i], got[i]);
        BandSums& band = sums[bands.Of(wanted[i])];
        band.whole += one;
        for (size_t axis = 0; axis < sizes.size(); ++axis) {
          if (sizes[axis] > 0) band.slices[axis][index[axis]] += one;
        }
      }
      for (size_t axis = index.size(); axis-- > 0;) {
        if (++index[axis] < dims[axis]) break;
        index[axis] = 0;
      }
    }
  }
  double worst = 0;
  for (const auto& [whole, slices] : sums) {
    // A few stray values far above the rest show no deviation, and are judged against their size.
    constexpr double kFewValues = 8;
    if (&whole != &sums[0].whole && whole.count < kFewValues) {
      if (whole.errors > 0) worst = std::max(worst, std::sqrt(whole.errors / whole.squares));
      continue;
    }
    worst = std::max(worst, whole.Error());
    for (const std::vector<PartSums>& along_axis : slices)
      worst = std::max(worst, WorstGroupOfSlices(along_axis, whole.improbable == 0));
  }
  return worst;
}

// Labels and indices are right or wrong.
double ErrorOfIntegers(const std::vector<const Tensor*>& actual,
                       const std::vector<const Tensor*>& expected) {
  double wrong = 0, labels = 0;
  for (size_t run = 0; run < expected.size(); ++run) {
    const Ints got = actual[run]->ToInts(), wanted = expected[run]->ToInts();
    for (size_t i = 0; i < std::max(got.size(), wanted.size()); ++i)
      wrong += got.size() != wanted.size() || got[i] != wanted[i], ++labels;
  }
  return wrong > 0 ? wrong / labels : 0;
}

}  // namespace

double OutputError(const std::vector<TensorMap>& actual, const std::vector<TensorMap>& expected) {
  double worst = 0;
  for (const auto& [name, first] : expected[0]) {
    std::vector<const Tensor*> got, wanted;
    for (size_t run = 0; run < expected.size(); ++run)
      got.push_back(&actual[run].at(name)), wanted.push_back(&expected[run].at(name));
    worst = std::max(
        worst, IsFloat(first.dtype()) ? ErrorOfReals(got, wanted) : ErrorOfIntegers(got, wanted));
  }
  return worst;
}

}  // namespace grapnel
