#ifndef GRAPNEL_LIBRARY_HANDLES_H_
#define GRAPNEL_LIBRARY_HANDLES_H_

#include <memory>

#include "costs/scheduling/batches.h"
#include "library/tensors.h"
#include "workflows/devices.h"
#include "workflows/planning/capacity.h"
#include "workflows/sessions/carried_state.h"
#include "workflows/sessions/shaped_sessions.h"

// What the C interface's handles hold.

struct grapnel_plugins {
  grapnel::Extensions extensions;
};

struct grapnel_model {
  grapnel_model(grapnel::Model loaded, grapnel::Notes notes, bool is_price_only);

  // A copy with the feeds.
  absl::StatusOr<grapnel::Model> Fed(const grapnel_tensor* feeds, size_t count) const;
  absl::Status CheckHasWeights() const;

  grapnel::Model model;
  grapnel::Notes notes;
  bool is_price_only;
  grapnel::library::TensorViews inputs, outputs;
  grapnel::CapacityPlanner planner;
};

struct grapnel_estimator {
  grapnel::Device device;
  grapnel::ExecutionOptions execution;
  grapnel::Notes notes;
  std::string name;  // As a table of prices would have the device.
};

struct grapnel_batches {
  grapnel::BatchPricer pricer;
};

struct grapnel_session {
  std::shared_ptr<grapnel::ShapedSessions> sessions;
  std::optional<grapnel::CarriedState> state;
  std::mutex state_mutex;
  std::vector<grapnel_carry> shown;
  std::vector<grapnel::Tensor> shown_values;

  // Those that a run takes its turn in.
  grapnel::ShapedSessions& running() const { return state ? state->sessions() : *sessions; }
};

struct grapnel_results {
  std::vector<grapnel::Tensor> tensors;
};

struct grapnel_graph {
  std::unique_ptr<grapnel::Model> owned;  // Null while a pass borrows the optimizer's graph.
  grapnel::Graph& graph;
  const grapnel::CustomOps& ops;
};

#endif  // GRAPNEL_LIBRARY_HANDLES_H_
