#include "workflows/advice/advice.h"

#include <algorithm>

#include "workflows/advice/ideas.h"

namespace grapnel {

std::vector<Advice> Advise(const Model& model, const Device& device,
                           const ExecutionOptions& options, const PricedModel& priced) {
  constexpr size_t kMostAdvice = 4;
  // A smaller saving is within the error of a price.
  const double least_saving_us = 0.03 * priced.cost.time_us;
  if (!(least_saving_us > 0)) return {};

  advice::Trials trials(model, device, options, priced);
  std::vector<advice::Idea> ideas = advice::LowerPrecision(trials);
  // On several cards, the steps are those of one rank, and say too little of the whole.
  if (!trials.is_on_several_cards()) {
    for (const auto find :
         {advice::Quantize, advice::CompileEagerRuntime, advice::LargerBatch, advice::NarrowDoubles,
          advice::AvoidReferenceKernels, advice::DropInnerOutputs, advice::RoundWidths})
      std::ranges::move(find(trials), std::back_inserter(ideas));
  }
  std::ranges::stable_sort(ideas, std::greater(), &advice::Idea::hope_us);

  std::vector<Advice> found;
  for (const advice::Idea& idea : ideas) {
    if (idea.hope_us < least_saving_us) break;
    absl::StatusOr<Advice> tried = idea.attempt();
    if (tried.ok() && priced.cost.time_us - tried->time_us >= least_saving_us)
      found.push_back(*std::move(tried));
  }
  std::ranges::stable_sort(found, {}, &Advice::time_us);
  if (found.size() > kMostAdvice) found.resize(kMostAdvice);
  return found;
}

}  // namespace grapnel
