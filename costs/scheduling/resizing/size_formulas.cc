#include "costs/scheduling/resizing/size_formulas.h"

#include <algorithm>
#include <numeric>

#include "graph/types/shape.h"

namespace grapnel {
namespace {

// Beyond this, a number is no size, and arithmetic on it could overflow.
bool IsSizeLike(int64_t number) { return -kMaxElements <= number && number <= kMaxElements; }

class FormulaSearch {
 public:
  FormulaSearch(const NumberTable& table, const SampledNumber& target) : target_(target) {
    // A graph has a few dozen sizes. The limit keeps an odd one from taking cubic time.
    constexpr size_t kMostOperands = 48;
    for (int i = 0; i < kSizeSamples; ++i) samples_[i] = table.ValuesIn(i);
    for (int index = 0; index < table.size(); ++index) {
      if (NumberTable::Varies(table[index]) && std::ranges::all_of(table[index], IsSizeLike) &&
          operands_.size() < kMostOperands)
        operands_.push_back(index);
    }
  }

  // Of the three samples, a ratio uses up one and a line two, so the first is the safer finding.
  std::optional<SizeFormula> Run() {
    const bool is_found = Products(1, &FormulaSearch::Ratio) || Sums() ||
                          Products(2, &FormulaSearch::Ratio) || Products(1, &FormulaSearch::Line) ||
                          Products(3, &FormulaSearch::Ratio) || Products(2, &FormulaSearch::Line);
    return is_found ? std::optional(formula_) : std::nullopt;
  }

 private:
  using Fitter = bool (FormulaSearch::*)(int64_t first, int64_t second);

  bool Fits() const {
    for (int i = 0; i < kSizeSamples; ++i) {
      if (formula_.Evaluate(samples_[i]) != target_[i]) return false;
    }
    return true;
  }

  // These two take the product of the factors in the first two samples.
  bool Ratio(int64_t first, int64_t) {
    if (first <= 0) return false;
    const int64_t common = std::gcd(target_[0], first);
    formula_.times = target_[0] / common, formula_.over = first / common, formula_.plus = 0;
    return Fits();
  }
  bool Line(int64_t first, int64_t second) {
    if (first == second) return false;
    formula_.times = (target_[1] - target_[0]) / (second - first), formula_.over = 1;
    const int64_t scaled = SaturatingMul(formula_.times, first);
    if (!IsSizeLike(scaled)) return false;
    formula_.plus = target_[0] - scaled;
    return Fits();
  }

  // Tries each way of adding so many more factors, from the operands at `from` on.
  bool Products(int more, Fitter fit, size_t from = 0) {
    if (more == 0) {
      const SizeFormula product{formula_.factors};
      const std::optional<int64_t> first = product.Evaluate(samples_[0]),
                                   second = product.Evaluate(samples_[1]);
      return first && second && (this->*fit)(*first, *second);
    }
    for (size_t i = from; i < operands_.size(); ++i) {
      formula_.factors.push_back(operands_[i]);
      if (Products(more - 1, fit, i)) return true;
      formula_.factors.pop_back();
    }
    return false;
  }

  bool Sums() {
    formula_.over = 1, formula_.plus = 0;
    for (const int64_t sign : {1, -1}) {
      for (const int addend : operands_) {
        for (const int term : operands_) {
          formula_.factors = {term}, formula_.times = sign, formula_.addend = addend;
          if (Fits()) return true;
        }
      }
    }
    formula_.factors.clear(), formula_.addend.reset();
    return false;
  }

  const SampledNumber& target_;
  std::array<Ints, kSizeSamples> samples_;
  std::vector<int> operands_;
  SizeFormula formula_;
};

}  // namespace

std::optional<int64_t> SizeFormula::Evaluate(const Ints& numbers) const {
  int64_t product = times;
  for (const int factor : factors) product = SaturatingMul(product, numbers[factor]);
  if (!IsSizeLike(product) || product % over != 0) return std::nullopt;
  return SaturatingAdd(product / over + plus, addend ? numbers[*addend] : 0);
}

bool NumberTable::Varies(const SampledNumber& number) {
  return std::ranges::count(number, number[0]) < kSizeSamples;
}

Ints NumberTable::ValuesIn(int sample) const {
  Ints values;
  values.reserve(numbers_.size());
  for (const SampledNumber& number : numbers_) values.push_back(number[sample]);
  return values;
}

int NumberTable::IndexOf(const SampledNumber& number) {
  const auto [entry, is_new] = indices_.try_emplace(number, size());
  if (is_new) numbers_.push_back(number);
  return entry->second;
}

std::optional<SizeFormula> NumberTable::Explain(const SampledNumber& number) const {
  if (!Varies(number)) return SizeFormula::Fixed(number[0]);
  if (const auto same = indices_.find(number); same != indices_.end())
    return SizeFormula{.factors = {same->second}};
  if (!std::ranges::all_of(number, IsSizeLike)) return std::nullopt;
  return FormulaSearch(*this, number).Run();
}

}  // namespace grapnel
