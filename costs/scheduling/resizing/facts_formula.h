#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_FACTS_FORMULA_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_FACTS_FORMULA_H_

#include <string>
#include <vector>

#include "costs/scheduling/resizing/size_formulas.h"
#include "graph/types/facts.h"

namespace grapnel {

// What the samples show of one tensor. Tensors with equal ones are priced alike.
struct SampledFacts {
  // They must have static shapes of one rank.
  static SampledFacts Of(const std::array<const Facts*, kSizeSamples>& facts);
  bool Varies() const;

  bool operator==(const SampledFacts&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const SampledFacts& facts) {
    return Hash::combine(std::move(hash), facts.dtype, facts.sizes, facts.elements, facts.reals);
  }

  DType dtype = DType::kUnknown;
  bool is_constant = false;
  std::vector<SampledNumber> sizes;
  std::vector<SampledNumber> elements;  // Of a small index tensor whose shape does not vary.
  std::string reals;  // The bytes of a few, which may be a resize's scales or a range's bounds.
};

// The facts of a tensor that nothing can infer, from the numbers of a table.
class FactsFormula {
 public:
  // Unimplemented if its shape follows no formula.
  static absl::StatusOr<FactsFormula> Of(const SampledFacts& sampled, Facts anchor,
                                         const NumberTable& table);
  absl::StatusOr<Facts> At(const Ints& numbers) const;

 private:
  Facts anchor_;
  bool varies_ = false;
  std::vector<SizeFormula> sizes_, elements_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_FACTS_FORMULA_H_
