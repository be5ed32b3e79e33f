#ifndef GRAPNEL_WORKFLOWS_SESSIONS_OPEN_PLANS_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_OPEN_PLANS_H_

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/resizing/resizable_session.h"
#include "workflows/execute.h"

namespace grapnel {

// A model as it was optimized for open sizes, which a ResizableSession runs.
struct OpenPlan {
  std::shared_ptr<const OpenShapes> shapes;
  std::shared_ptr<const Graph> graph;
  // Some fusions and foldings need sizes. Without them it may be priced above a plan of its own.
  bool is_as_fast = false;
};

// Learns from a model's runs which of its sizes change, and optimizes it once with those open. Any
// number of threads may use it.
class OpenPlans {
 public:
  // Both must outlive it.
  OpenPlans(const Model& model, const ExecutionOptions& options);

  // Takes note of a plan that was made for these static shapes alone. Related ones are compared
  // with the first such.
  void AddOwnPlan(const ShapeMap& shapes, const Session& session);
  // Empty for the first of their kind, and where no plan can leave their sizes open. If the plan is
  // new, `made` gets a session for it.
  std::optional<OpenPlan> For(const ShapeMap& shapes, std::unique_ptr<ResizableSession>& made);
  // Empty if it has been replaced by a wider one.
  std::optional<OpenPlan> With(const OpenShapes* shapes);

 private:
  // The runs that are related to one first run.
  struct Family {
    OpenShapes seen;
    double first_us;
    std::optional<OpenPlan> plan;  // The latest that could be made. It may be narrower than `seen`.
  };

  absl::StatusOr<OpenPlan> Optimize(const Family& family, const ShapeMap& shapes,
                                    std::unique_ptr<ResizableSession>& made) const;

  const Model& model_;
  const ExecutionOptions& options_;
  const bool applies_;
  std::mutex mutex_;
  std::list<Family> families_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_OPEN_PLANS_H_
