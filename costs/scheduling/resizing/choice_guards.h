#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_CHOICE_GUARDS_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_CHOICE_GUARDS_H_

#include <optional>
#include <vector>

#include "costs/scheduling/resizing/facts_formula.h"
#include "costs/scheduling/resizing/size_samples.h"

namespace grapnel {

// Weighs the optimizer's choices again at other sizes. A fusion may pay at 8 and at 32 and lose at
// 16, so no check at the ends of a range could stand for this. Layers that are alike share a guard.
class ChoiceGuards {
 public:
  // Unimplemented if the samples met different choices, or their sizes follow no formula.
  static absl::StatusOr<ChoiceGuards> Of(const MatchedSamples& matched, const NumberTable& table);

  // The guards that would take another option than the anchor did, each followed by that option.
  absl::StatusOr<Ints> Flips(const Ints& numbers) const;
  // The anchor's choices, with those changes.
  ForcedChoices After(const Ints& flips) const;
  // Most choices are never close. From now on, it weighs only those that are at one of the points.
  void WatchOnlyCloseOnes(const std::vector<Ints>& points);

 private:
  class Builder;
  class Scales;
  struct Call {
    Op op;
    std::vector<int> operands;
  };
  struct Guard {
    std::vector<std::tuple<size_t, double, int>> terms;  // The option, the weight and the call.
    size_t taken = 0;
    std::vector<std::string> places;
    bool is_watched = true;
  };

  std::optional<Estimator> estimator_;
  std::vector<FactsFormula> operands_;
  std::vector<Call> calls_;
  std::vector<Guard> guards_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_CHOICE_GUARDS_H_
