#ifndef GRAPNEL_REPORTS_DIFF_ALIGNMENT_H_
#define GRAPNEL_REPORTS_DIFF_ALIGNMENT_H_

#include <optional>
#include <string>
#include <vector>

// Which step of one model is which step of another.

namespace grapnel {

// What a step is known by, from the most general to the most exact.
struct StepKeys {
  std::string family;  // As in "conv". Steps of different families are never paired.
  std::string label;   // With what is fused into it.
  std::string result;
  std::string size;   // Its products and its result's shape, which quantizing and fusing keep.
  std::string form;   // Equal only for steps that do just the same.
  std::string place;  // Its scope, or its name if it has none.
};

// Positions in the two lists. At least one is set.
struct StepPair {
  std::optional<size_t> before, after;
};

// Takes each model's steps in running order. Each step is in one pair, and the pairs are in the
// order of `after`, with a step that was removed where it used to be.
std::vector<StepPair> AlignSteps(const std::vector<StepKeys>& before,
                                 const std::vector<StepKeys>& after);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_DIFF_ALIGNMENT_H_
