#include "costs/scheduling/choices.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace grapnel {

ForcedChoices ChoiceLog::Taken() const {
  ForcedChoices taken;
  for (const PricedChoice& choice : made) taken[choice.place] = choice.taken;
  return taken;
}

void PricedOptions::Add(size_t option, const Node& node, double time_us, double weight) {
  sums_.resize(std::max(sums_.size(), option + 1));
  sums_[option] += weight * time_us;
  if (log_ == nullptr) return;
  // The record must not keep weights alive, and a price only asks whether they are constant.
  constexpr int64_t kMostElements = 256;
  for (Facts& operand :
       terms_.emplace_back(option, weight, node.op(), OperandFacts(node)).operands) {
    if (operand.constant && IsFloat(operand.dtype()) &&
        operand.constant->elements() > kMostElements)
      operand.constant.emplace();
  }
}

size_t PricedOptions::Pick(const Node& node, std::string_view rewrite, double first_factor) {
  if (sums_.size() < 2) return 0;
  auto weighed = sums_;
  weighed[0] *= first_factor;
  size_t taken = std::ranges::min_element(weighed) - weighed.begin();
  if (log_ == nullptr) return taken;
  std::string place = absl::StrCat(rewrite, " at ", node.name());
  absl::StrAppend(&place, " #", log_->visits[place]++);
  if (const auto forced = log_->forced.find(place); forced != log_->forced.end())
    taken = std::min(forced->second, sums_.size() - 1);
  for (PricedChoice::Term& term : terms_) term.weight *= term.option == 0 ? first_factor : 1;
  log_->made.push_back({std::move(place), std::move(terms_), taken});
  if (!log_->device) log_->device = estimator_.device();
  return taken;
}

}  // namespace grapnel
