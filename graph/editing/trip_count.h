#ifndef GRAPNEL_GRAPH_EDITING_TRIP_COUNT_H_
#define GRAPNEL_GRAPH_EDITING_TRIP_COUNT_H_

#include <map>

#include "graph/graph.h"

namespace grapnel {

// A variable that starts at a known integer, and gains a constant on each trip.
struct Counter {
  int64_t start, step;
};

struct TripCount {
  int64_t most = kSaturated;
  bool is_exact = true;                 // Otherwise something else may end the loop sooner.
  std::map<int64_t, Counter> counters;  // By operand.
};

// For a While whose bodies are specialized to it. Its condition is read as a conjunction, in which
// the terms that compare a counter with a constant each set a limit.
TripCount CountTrips(const Node& loop);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EDITING_TRIP_COUNT_H_
