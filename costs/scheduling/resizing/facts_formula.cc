#include "costs/scheduling/resizing/facts_formula.h"

#include <algorithm>

#include "base/status.h"

namespace grapnel {
namespace {

// Empty unless the lists are equally long.
std::vector<SampledNumber> ZipSamples(const std::array<Ints, kSizeSamples>& lists) {
  std::vector<SampledNumber> numbers(lists[0].size());
  for (int i = 0; i < kSizeSamples; ++i) {
    if (lists[i].size() != numbers.size()) return {};
    for (size_t at = 0; at < numbers.size(); ++at) numbers[at][i] = lists[i][at];
  }
  return numbers;
}

absl::StatusOr<Ints> EvaluateEach(const std::vector<SizeFormula>& formulas, const Ints& numbers) {
  Ints values;
  values.reserve(formulas.size());
  for (const SizeFormula& formula : formulas) {
    const std::optional<int64_t> value = formula.Evaluate(numbers);
    if (!value) return Unsupported("a size is no whole number");
    values.push_back(*value);
  }
  return values;
}

}  // namespace

SampledFacts SampledFacts::Of(const std::array<const Facts*, kSizeSamples>& facts) {
  std::array<Ints, kSizeSamples> sizes, elements;
  for (int i = 0; i < kSizeSamples; ++i) {
    sizes[i] = facts[i]->shape().sizes();
    if (facts[i]->tracked) elements[i] = KnownValues(*facts[i]->tracked).value_or(Ints());
  }
  const std::optional<Tensor>& constant = facts[0]->constant;
  SampledFacts sampled{facts[0]->dtype(), constant.has_value(), ZipSamples(sizes)};
  if (sampled.Varies()) return sampled;
  sampled.elements = ZipSamples(elements);
  constexpr int64_t kMostReals = 8;
  if (constant && IsFloat(sampled.dtype) && constant->elements() <= kMostReals)
    sampled.reals = constant->bytes().view;
  return sampled;
}

bool SampledFacts::Varies() const {
  return std::ranges::any_of(sizes, NumberTable::Varies) ||
         std::ranges::any_of(elements, NumberTable::Varies);
}

absl::StatusOr<FactsFormula> FactsFormula::Of(const SampledFacts& sampled, Facts anchor,
                                              const NumberTable& table) {
  FactsFormula made;
  made.anchor_ = std::move(anchor), made.varies_ = sampled.Varies();
  for (const SampledNumber& size : sampled.sizes) {
    const std::optional<SizeFormula> formula = table.Explain(size);
    if (!formula) return Unsupported("no formula gives its shape");
    made.sizes_.push_back(*formula);
  }
  // An element may be mere data. If it does decide a shape, inference will contradict the samples.
  for (const SampledNumber& element : sampled.elements)
    made.elements_.push_back(table.Explain(element).value_or(SizeFormula::Fixed(element[0])));
  return made;
}

absl::StatusOr<Facts> FactsFormula::At(const Ints& numbers) const {
  if (!varies_) return anchor_;
  ASSIGN_OR_RETURN(Ints sizes, EvaluateEach(sizes_, numbers));
  ASSIGN_OR_RETURN(const Ints elements, EvaluateEach(elements_, numbers));
  if (!elements.empty())
    return Facts::Of(Tensor::FromInts(anchor_.dtype(), std::move(sizes), elements));
  Facts facts{{anchor_.dtype(), sizes}};
  RETURN_IF_ERROR(facts.shape().Validate());
  if (anchor_.constant) {
    ASSIGN_OR_RETURN(facts.constant, Tensor::Stripped(anchor_.dtype(), std::move(sizes)));
  }
  return facts;
}

}  // namespace grapnel
