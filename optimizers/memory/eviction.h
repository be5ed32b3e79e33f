#ifndef GRAPNEL_OPTIMIZERS_MEMORY_EVICTION_H_
#define GRAPNEL_OPTIMIZERS_MEMORY_EVICTION_H_

#include <cstdint>
#include <optional>
#include <vector>

// Decides what to compute again, so that a list of steps fits in less memory.
//
// It simulates a run of the steps. Whenever the next results would not fit, it drops the buffer
// that is cheapest to make again for the room that it frees, and a step that finds an operand gone
// first repeats the steps that make it. This is Kirisame and others' dynamic tensor
// rematerialization, with the advantage that all later reads are known.

namespace grapnel::eviction {

struct Buffer {
  int64_t bytes = 0;
  int producer = 0;
  bool is_result = false;  // It is kept to the end.
};

struct Step {
  std::vector<int> reads, writes;  // Buffers, each listed once.
  std::vector<int> may_overwrite;  // Those of `reads` whose place the first result may take.
  double us = 0;
  bool may_repeat = true;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // Producers first.
};

// One run of a step. A repeat still writes all its buffers, but only `fills` replace earlier ones.
struct Turn {
  int step = 0;
  std::vector<int> fills;
};

struct Outcome {
  std::vector<Turn> turns;
  double extra_us = 0;
  int64_t peak_bytes = 0;  // It exceeds the budget if there was nothing more to drop.
};

// `chain_weight` weighs the steps next to a buffer that are already to be repeated. With more of
// it, the runs of repeated steps stay shorter. Empty if the steps would be repeated many times
// over.
std::optional<Outcome> Simulate(const Program& program, int64_t budget, double chain_weight);

}  // namespace grapnel::eviction

#endif  // GRAPNEL_OPTIMIZERS_MEMORY_EVICTION_H_
