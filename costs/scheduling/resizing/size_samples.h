#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_SIZE_SAMPLES_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_SIZE_SAMPLES_H_

#include <array>
#include <optional>
#include <vector>

#include "costs/estimator.h"
#include "costs/scheduling/choices.h"
#include "costs/scheduling/resizing/size_formulas.h"

namespace grapnel {

// A model that was optimized and priced in full, at some values of its open sizes.
struct SizeSample {
  Ints sizes;
  Graph graph;
  Device device;
  GraphCost cost;
  ChoiceLog choices;

  // Whether every node is a plain op of known sizes. No fed value can then change the price.
  bool IsPlain() const;
  // Lets go of the weights that optimizing made, which no later price reads.
  absl::Status StripWeights();
};

// For each node of `anchor`, by id, the one of `other` in the same place. Empty unless the two
// graphs differ only in their sizes and their constants.
std::optional<std::vector<const Node*>> MatchNodes(const Graph& anchor, const Graph& other);

// Samples whose graphs match. The first is the anchor, whose nodes stand for all.
struct MatchedSamples {
  std::array<SizeSample, kSizeSamples> samples;
  std::array<std::vector<const Node*>, kSizeSamples> twins;

  const SizeSample& anchor() const { return samples[0]; }
  const Value& TwinOf(const Value& value, int sample) const {
    return *twins[sample][value.node()->id()]->output(value.index());
  }
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_SIZE_SAMPLES_H_
