#include "workflows/sizes/size_pattern.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"

namespace grapnel {
namespace {

bool MustBeEqual(const GivenSize& a, const GivenSize& b) {
  return a.value == b.value && (a.axis == b.axis || (!a.name.empty() && a.name == b.name));
}

// Sizes of 0 and 1 change what a graph folds. Up to 4, one may be an image's channels, which
// exporters name though no other value would do.
int64_t LeastVariable(const GivenSize& size) { return size.axis == 0 ? 2 : 5; }

// Two lengths that add up to a third. A batch is no length.
std::optional<std::pair<size_t, size_t>> TermsOf(size_t total,
                                                 const std::vector<const GivenSize*>& sizes) {
  const auto is_length = [&](size_t i) { return sizes[i]->axis > 0 && sizes[i]->value > 0; };
  for (size_t a = 0; a < sizes.size() && is_length(total); ++a) {
    for (size_t b = 0; b < a && is_length(a); ++b) {
      if (is_length(b) && sizes[total]->value - sizes[a]->value == sizes[b]->value) return {{a, b}};
    }
  }
  return std::nullopt;
}

}  // namespace

SizePattern::SizePattern(const std::vector<GivenSize>& given, bool varies_only_batch) {
  // The limit keeps the search for sums short. So many sizes get full prices anyway.
  constexpr size_t kMostDistinct = 16;
  std::vector<const GivenSize*> distinct;
  const auto position_of = [&](const GivenSize& size) -> size_t {
    return std::ranges::find_if(distinct,
                                [&](const GivenSize* other) { return MustBeEqual(size, *other); }) -
           distinct.begin();
  };
  const auto may_vary = [&](const GivenSize& size) {
    return size.is_open && (size.axis == 0 || !varies_only_batch);
  };
  for (const GivenSize& size : given) {
    if (may_vary(size) && position_of(size) == distinct.size() && distinct.size() < kMostDistinct)
      distinct.push_back(&size);
  }

  std::vector<Sum> sums(distinct.size());
  std::vector<size_t> totals;
  for (size_t i = 0; i < distinct.size(); ++i) {
    if (distinct[i]->value < LeastVariable(*distinct[i])) {
      sums[i].fixed = distinct[i]->value;
    } else if (TermsOf(i, distinct)) {
      totals.push_back(i);
    } else {
      sums[i].variables = {static_cast<int>(variables_.size())};
      variables_.push_back(distinct[i]->value), least_.push_back(LeastVariable(*distinct[i]));
    }
  }
  // A term may be a smaller total.
  std::ranges::sort(totals, {}, [&](size_t i) { return distinct[i]->value; });
  for (const size_t total : totals) {
    const auto [a, b] = *TermsOf(total, distinct);
    sums[total] = {sums[a].fixed + sums[b].fixed, sums[a].variables};
    for (const int variable : sums[b].variables) sums[total].variables.push_back(variable);
  }

  numbers_.reserve(given.size());
  for (const GivenSize& size : given) {
    const size_t position = may_vary(size) ? position_of(size) : sums.size();
    numbers_.push_back(position < sums.size() ? sums[position] : Sum{size.value});
  }
}

Ints SizePattern::NumbersAt(const Ints& variables) const {
  Ints numbers;
  for (const Sum& sum : numbers_) {
    int64_t& number = numbers.emplace_back(sum.fixed);
    for (const int variable : sum.variables) number = SaturatingAdd(number, variables[variable]);
  }
  return numbers;
}

void SizePattern::AppendKey(std::string& key) const {
  for (const Sum& sum : numbers_) {
    absl::StrAppend(&key, " ", sum.fixed);
    for (const int variable : sum.variables) absl::StrAppend(&key, "+", variable);
  }
}

}  // namespace grapnel
