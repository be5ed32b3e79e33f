#ifndef GRAPNEL_FORMATS_TRAINING_FORM_H_
#define GRAPNEL_FORMATS_TRAINING_FORM_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace grapnel {

// What a file says about training beyond what its ops compute.
struct TrainingForm {
  // It gives the same results. Where a gradient is a matter of convention, as at a tie, its nodes
  // are spelled so that our rules give the one that the file's framework would.
  Graph graph;
  // By the name of a constant's node, if the file says whether it is a weight.
  std::map<std::string, bool> is_trained;
  // Whether a batch norm's running variance follows the mean of the squared deviations. Otherwise
  // their sum is divided by one less than their number.
  bool tracks_biased_variance = false;
};

// Unimplemented if the file says that it lacks part of its framework's backward pass.
absl::StatusOr<TrainingForm> TrainingFormOf(const Graph& graph);

}  // namespace grapnel

#endif  // GRAPNEL_FORMATS_TRAINING_FORM_H_
