#ifndef GRAPNEL_LIBRARY_HANDLES_H_
#define GRAPNEL_LIBRARY_HANDLES_H_

#include <memory>
#include <mutex>

#include "costs/scheduling/batches.h"
#include "library/tensors.h"
#include "workflows/devices.h"
#include "workflows/planning/capacity.h"
#include "workflows/sessions/carried_state.h"
#include "workflows/sessions/shaped_sessions.h"
#include "workflows/sizes/size_pricer.h"

// What the C interface's handles hold.

struct grapnel_plugins {
  grapnel::Extensions extensions;
};

struct grapnel_estimator {
  grapnel::Device device;
  grapnel::ExecutionOptions execution;
  grapnel::Notes notes;
  std::string name;        // As a table of prices would have the device.
  uint64_t id = NextId();  // Unlike an address, it is never used again.

  static uint64_t NextId();
};

// Models that differ only in their named sizes share all else, so that making one is quick.
struct grapnel_model {
  grapnel_model(grapnel::Model loaded, grapnel::Notes notes, bool is_price_only);
  grapnel_model(const grapnel_model& other, const grapnel::NamedSizeMap& more_dims);

  const grapnel::Model& model() const;
  const grapnel::library::TensorViews& inputs() const { return shared_->inputs; }
  const grapnel::library::TensorViews& outputs() const { return shared_->outputs; }

  // A copy with the feeds.
  absl::StatusOr<grapnel::Model> Fed(const grapnel_tensor* feeds, size_t count) const;
  absl::StatusOr<grapnel::CostTotals> Totals(const grapnel_estimator& estimator,
                                             const grapnel_tensor* feeds, size_t count) const;
  absl::Status CheckDims() const;
  absl::Status CheckHasWeights() const;

  grapnel::Notes notes;
  bool is_price_only;
  grapnel::CapacityPlanner planner;

 private:
  struct Shared {
    std::shared_ptr<const grapnel::Model> model;
    grapnel::library::TensorViews inputs, outputs;
    grapnel::RecentlyUsed<uint64_t, grapnel::SizePricer> pricers{32};  // By the estimator's id.
  };

  absl::StatusOr<grapnel::SizeRequest> RequestOf(const grapnel_tensor* feeds, size_t count,
                                                 bool copies) const;

  std::shared_ptr<Shared> shared_;
  grapnel::NamedSizeMap dims_;
  mutable std::once_flag is_sized_;
  mutable std::optional<grapnel::Model>
      sized_;  // The shared model with `dims_`, once it is needed.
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
