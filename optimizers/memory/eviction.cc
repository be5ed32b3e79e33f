#include "optimizers/memory/eviction.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <queue>

#include "absl/container/btree_set.h"

namespace grapnel::eviction {
namespace {

class Simulation {
 public:
  Simulation(const Program& program, int64_t budget, double chain_weight)
      : buffers_(program.buffers),
        steps_(program.steps),
        budget_(budget),
        chain_weight_(chain_weight),
        states_(buffers_.size()),
        is_pending_(steps_.size()),
        marks_(steps_.size()) {
    for (int step = 0; step < std::ssize(steps_); ++step) {
      for (const int buffer : steps_[step].reads) states_[buffer].readers.push_back(step);
    }
  }

  std::optional<Outcome> Run() && {
    for (now_ = 0; now_ < std::ssize(steps_); ++now_) {
      if (!RunWithOperands()) return std::nullopt;
    }
    return std::move(outcome_);
  }

 private:
  struct State {
    std::vector<int> readers;
    size_t reads_done = 0;  // In their first runs.
    int waiting = 0;        // Readers that are to be repeated.
    int holds = 0;          // Readers that are about to run.
    bool is_present = false;
  };
  using Scored = std::pair<double, int>;

  bool IsNeeded(int buffer) const {
    const State& state = states_[buffer];
    return state.reads_done < state.readers.size() || state.waiting > 0 ||
           buffers_[buffer].is_result;
  }
  bool MayEverDrop(int buffer) const {
    return !buffers_[buffer].is_result && buffers_[buffer].bytes > 0 &&
           steps_[buffers_[buffer].producer].may_repeat;
  }
  bool MayDrop(int buffer) const {
    return states_[buffer].is_present && states_[buffer].holds == 0 && MayEverDrop(buffer);
  }

  // Runs the current step, after any that make its missing operands.
  bool RunWithOperands() {
    constexpr size_t kMostRunsOfEach = 8;
    std::vector<std::pair<int, size_t>> stack = {{now_, 0}};  // With how many operands it holds.
    while (!stack.empty()) {
      auto& [step, held] = stack.back();
      if (held == steps_[step].reads.size()) {
        Run(step);
        stack.pop_back();
      } else if (const int buffer = steps_[step].reads[held]; states_[buffer].is_present) {
        ++states_[buffer].holds, ++held;
      } else {
        // What cannot be made twice was released after its last read, so this path is closed.
        if (!steps_[buffers_[buffer].producer].may_repeat) return false;
        stack.emplace_back(buffers_[buffer].producer, 0);
      }
      if (outcome_.turns.size() > kMostRunsOfEach * steps_.size()) return false;
    }
    return true;
  }

  void Run(int index) {
    const Step& step = steps_[index];
    const bool repeats = index != now_;
    for (const int buffer : step.reads) {
      if (is_pending_[index]) --states_[buffer].waiting;
      if (!repeats) ++states_[buffer].reads_done;
    }
    is_pending_[index] = false;
    const auto room = [&] {
      int64_t bytes = 0;
      for (const int buffer : step.writes) bytes += buffers_[buffer].bytes;
      const bool overwrites = std::ranges::any_of(step.may_overwrite, [&](int buffer) {
        return states_[buffer].holds == 1 && !IsNeeded(buffer);
      });
      return overwrites ? bytes - buffers_[step.writes[0]].bytes : bytes;
    };
    while (used_ + room() > budget_ && DropOne()) continue;
    outcome_.peak_bytes = std::max(outcome_.peak_bytes, used_ + room());
    outcome_.extra_us += repeats ? step.us : 0;
    Turn& turn = outcome_.turns.emplace_back(index);
    for (const int buffer : step.writes) {
      if (states_[buffer].is_present) continue;
      turn.fills.push_back(buffer);
      SetPresent(buffer, true);
      fresh_.push_back(buffer);
      ReleaseIfDone(buffer);
    }
    for (const int buffer : step.reads) --states_[buffer].holds, ReleaseIfDone(buffer);
  }

  void SetPresent(int buffer, bool is_present) {
    states_[buffer].is_present = is_present;
    used_ += is_present ? buffers_[buffer].bytes : -buffers_[buffer].bytes;
    if (is_present && MayEverDrop(buffer)) candidates_.insert(buffer);
    if (!is_present) candidates_.erase(buffer);
  }

  void ReleaseIfDone(int buffer) {
    if (states_[buffer].is_present && states_[buffer].holds == 0 && !IsNeeded(buffer))
      SetPresent(buffer, false);
  }

  // What dropping a buffer adds to the time, for each byte. Its producer is repeated, and so is
  // each step before that whose result is gone. A buffer that is read late frees its room for
  // longer.
  double Score(int buffer) {
    constexpr int kFarthest = 48;
    double us = 0;
    int seen = 0;
    ++mark_;
    const auto visit = [&](int step) {
      if (std::exchange(marks_[step], mark_) != mark_) frontier_.push_back(step);
    };
    frontier_.clear();
    visit(buffers_[buffer].producer);
    for (size_t i = 0; i < frontier_.size() && ++seen < kFarthest; ++i) {
      const Step& step = steps_[frontier_[i]];
      if (!step.may_repeat) return INFINITY;
      us += step.us * (is_pending_[frontier_[i]] ? chain_weight_ : 1);
      for (const int read : step.reads) {
        if (!states_[read].is_present) visit(buffers_[read].producer);
      }
    }
    // The steps after it that are to be repeated would wait on a longer run.
    int next_read = INT32_MAX;
    const auto follow = [&](int written) {
      const State& state = states_[written];
      if (state.reads_done < state.readers.size())
        next_read = std::min(next_read, state.readers[state.reads_done]);
      for (size_t i = 0; i < state.reads_done && state.waiting > 0; ++i) {
        if (is_pending_[state.readers[i]]) visit(state.readers[i]);
      }
    };
    frontier_.clear();
    follow(buffer);
    for (size_t i = 0; i < frontier_.size() && i < kFarthest; ++i) {
      us += steps_[frontier_[i]].us * chain_weight_;
      for (const int written : steps_[frontier_[i]].writes) {
        if (!states_[written].is_present) follow(written);
      }
    }
    const double steps_ahead = std::min<int>(next_read, std::ssize(steps_)) - now_;
    return (us + 1e-3) / static_cast<double>(buffers_[buffer].bytes) /
           std::sqrt(std::max(steps_ahead, 0.01));
  }

  // Scores change slowly, so they are kept in a queue, checked when they come up, and now and then
  // all made again. The more there are, the longer that waits, so a drop pays for a few at most.
  bool DropOne() {
    constexpr size_t kLeastDropsBetweenScorings = 32, kMostScoresForADrop = 8;
    for (const bool is_retry : {false, true}) {
      if (is_retry || drops_until_scoring_-- == 0) {
        drops_until_scoring_ =
            std::max(kLeastDropsBetweenScorings, candidates_.size() / kMostScoresForADrop) - 1;
        queue_ = {};
        fresh_.assign(candidates_.begin(), candidates_.end());
      }
      for (const int buffer : std::exchange(fresh_, {})) {
        if (MayDrop(buffer)) queue_.emplace(Score(buffer), buffer);
        if (states_[buffer].holds > 0) fresh_.push_back(buffer);
      }
      while (!queue_.empty()) {
        const auto [old_score, buffer] = queue_.top();
        queue_.pop();
        if (states_[buffer].holds > 0) fresh_.push_back(buffer);
        const double score = MayDrop(buffer) ? Score(buffer) : INFINITY;
        if (std::isinf(score)) continue;
        if (score <= old_score) return Drop(buffer), true;
        queue_.emplace(score, buffer);
      }
    }
    return false;
  }

  // The steps that will make it again keep their own operands from being released.
  void Drop(int buffer) {
    SetPresent(buffer, false);
    for (std::vector<int> missing = {buffer}; !missing.empty();) {
      const int step = buffers_[missing.back()].producer;
      missing.pop_back();
      if (is_pending_[step]) continue;
      is_pending_[step] = true;
      for (const int read : steps_[step].reads) {
        ++states_[read].waiting;
        if (!states_[read].is_present) missing.push_back(read);
      }
    }
  }

  const std::vector<Buffer>& buffers_;
  const std::vector<Step>& steps_;
  int64_t budget_, used_ = 0;
  double chain_weight_;
  int now_ = 0, mark_ = 0;
  size_t drops_until_scoring_ = 0;
  std::vector<State> states_;
  std::vector<bool> is_pending_;  // By step: one of its results is needed and gone.
  std::vector<int> marks_, frontier_;
  absl::btree_set<int> candidates_;  // Present, and such that they may be dropped.
  std::vector<int> fresh_;           // Present, and not in the queue.
  std::priority_queue<Scored, std::vector<Scored>, std::greater<>> queue_;
  Outcome outcome_;
};

}  // namespace

std::optional<Outcome> Simulate(const Program& program, int64_t budget, double chain_weight) {
  return Simulation(program, budget, chain_weight).Run();
}

}  // namespace grapnel::eviction
