#ifndef GRAPNEL_CALIBRATION_STOPWATCH_H_
#define GRAPNEL_CALIBRATION_STOPWATCH_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/session.h"

// Times sessions as they would run on a quiet machine. A host's speed drifts with its clock and its
// neighbours, so one fixed matmul, the *pace*, is timed before and after each visit to a session.

namespace grapnel {

struct Visit {
  double pace_us = 0;
  std::vector<std::string> steps;
  std::vector<std::vector<float>> step_us;  // By run, and then by step.

  // Runs it once to warm the caches, and then for about `enough_us` and at least twice. The result
  // has no pace.
  static absl::StatusOr<Visit> To(Session& session, const TensorMap& feeds, double enough_us);
};

struct QuietTimes {
  absl::flat_hash_map<std::string, double> step_us;  // By the node's name.
  double steps_us = 0;                               // Their sum.
  double run_us = 0;                                 // The lower decile of whole runs.

  // From some visits to one graph. Without a quiet pace, their times are taken as they are.
  static QuietTimes Of(std::span<const Visit> visits, std::optional<double> quiet_pace_us);
};

class Stopwatch {
 public:
  static absl::StatusOr<Stopwatch> Create(int threads);

  // A visit with its pace.
  absl::StatusOr<Visit> Time(Session& session, const TensorMap& feeds, double enough_us);

  // The lower decile of all visits so far.
  double quiet_pace_us() const;

 private:
  Stopwatch(std::unique_ptr<Session> pace, TensorMap feeds)
      : pace_(std::move(pace)), feeds_(std::move(feeds)) {}

  absl::StatusOr<double> TimePace();

  std::unique_ptr<Session> pace_;
  TensorMap feeds_;
  std::vector<double> paces_;
};

}  // namespace grapnel

#endif  // GRAPNEL_CALIBRATION_STOPWATCH_H_
