#ifndef GRAPNEL_REPORTS_DIFF_DIFFERENCE_H_
#define GRAPNEL_REPORTS_DIFF_DIFFERENCE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reports/diff/alignment.h"
#include "reports/prices/steps.h"
#include "workflows/price.h"

// What changed in time, memory and work from one model to another, on one device.

namespace grapnel {

// What adds up over steps.
struct StepAmounts {
  int64_t steps = 0;
  double time_us = 0;
  Work work;
  StepBytes memory;

  StepAmounts& operator+=(const StepAmounts& more);
};

struct ComparedStep {
  std::string name, kernel;
  std::vector<std::string> scopes, operands;
  StepKeys keys;
  StepAmounts amounts;
  bool is_unknown = false;
};

// One of the two models, with the steps that do any work.
struct ComparedModel {
  std::string title;
  PricedModel priced;
  std::vector<ComparedStep> steps;
  int scope_depth = 1;  // At which no scope has half of the time.
};
// Its notes and its error start with the title.
absl::StatusOr<ComparedModel> PriceToCompare(std::string title, Model model, const Device& device,
                                             const ExecutionOptions& options, Notes& notes);

// A step that is the same may still take another time, if its neighbours leave other data in cache.
enum class StepChange { kSame, kChanged, kAdded, kRemoved };
constexpr std::string_view EnumNames(StepChange) { return "same changed added removed"; }

struct StepDifference {
  StepChange change = StepChange::kSame;
  const ComparedStep *before = nullptr, *after = nullptr;

  const ComparedStep& latest() const { return after != nullptr ? *after : *before; }
  // As in "f32[1,64] -> f32[1,128]". For a step that did not change, its result.
  std::string Description() const;
};

struct ScopeDifference {
  std::string name;
  StepAmounts before, after;
  bool has_changed = false;
};

// It points into the two models.
struct ModelDifference {
  const ComparedModel &before, &after;
  std::vector<StepDifference> steps;    // In running order.
  std::vector<ScopeDifference> scopes;  // The largest change of time first.
  std::optional<double> max_slowdown;
  std::string failure;  // Why it is not within that limit. Empty if it is, or if there is none.

  // As a share of the time before. It is negative for a model that became faster.
  double slowdown() const;
};

absl::Status CheckMaxSlowdown(double share);
ModelDifference DifferenceOf(const ComparedModel& before, const ComparedModel& after,
                             std::optional<double> max_slowdown, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_DIFF_DIFFERENCE_H_
