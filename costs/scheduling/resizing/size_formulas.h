#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_SIZE_FORMULAS_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_SIZE_FORMULAS_H_

#include <array>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/arithmetic.h"

// Optimizing a graph for its sizes folds their arithmetic into constants. This finds it again, from
// what each number is in three such graphs:
//
//   batch      9    7   12
//   sequence 131  179  109
//   rows    1179 1253 1308      the target of a reshape, and so batch * sequence

namespace grapnel {

inline constexpr int kSizeSamples = 3;
using SampledNumber = std::array<int64_t, kSizeSamples>;

// product(factors) * times / over + plus + addend. The factors and the addend are earlier numbers.
struct SizeFormula {
  static SizeFormula Fixed(int64_t value) { return {.times = 0, .plus = value}; }

  std::vector<int> factors;
  int64_t times = 1, over = 1, plus = 0;
  std::optional<int> addend;

  // Empty if the division leaves a remainder, or the result overflows.
  std::optional<int64_t> Evaluate(const Ints& numbers) const;
};

// Gives each distinct number an index. Two that are equal in every sample are taken to be one.
class NumberTable {
 public:
  int size() const { return static_cast<int>(numbers_.size()); }
  const SampledNumber& operator[](int index) const { return numbers_[index]; }
  static bool Varies(const SampledNumber& number);

  Ints ValuesIn(int sample) const;

  int IndexOf(const SampledNumber& number);  // Adds it if it is new.
  // The simplest formula that fits every sample, if one does.
  std::optional<SizeFormula> Explain(const SampledNumber& number) const;

 private:
  std::vector<SampledNumber> numbers_;
  absl::flat_hash_map<SampledNumber, int> indices_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_SIZE_FORMULAS_H_
