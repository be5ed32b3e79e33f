#ifndef GRAPNEL_WORKFLOWS_SESSIONS_SHAPED_SESSIONS_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_SHAPED_SESSIONS_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "base/lent_allocator.h"
#include "workflows/execute.h"
#include "workflows/sessions/decoding_steps.h"
#include "workflows/sessions/idle_sessions.h"
#include "workflows/sessions/open_plans.h"

namespace grapnel {

// What a runtime that hosts the sessions lends them, beside the pool in their options.
struct HostServices {
  Allocator allocator;
  std::function<void(const std::string&)> log;  // Hears of each plan.
  bool keeps_caches = false;  // It feeds a decoder's caches itself; see DecodingSteps.
};

// Runs a model at whatever sizes it is fed. Its weights are folded once and packed once, and what
// pays at any size is fused once. The first sizes then get the other fusions and a plan of their
// own. Later ones share one of the OpenPlans, or else get their own too. Any number of threads may
// use it.
class ShapedSessions {
 public:
  using Use = absl::FunctionRef<absl::Status(Session&)>;

  // Fails if an op that every run needs has no kernel.
  static absl::StatusOr<std::unique_ptr<ShapedSessions>> Create(Model model,
                                                                ExecutionOptions options,
                                                                const HostServices& host = {});

  // Lends `use` a session for these shapes, once there are cores for it. `feeds` has the values
  // that are known, and may lack some of `shapes`.
  absl::Status With(const ShapeMap& shapes, const TensorMap& feeds, Use use);
  // The same for a ResizableSession with these open shapes, as With() has lent before. It takes
  // `shapes` as Resize() does. Empty if it cannot run them, and then `use` is not called.
  std::optional<absl::Status> WithResized(const std::shared_ptr<const OpenShapes>& open,
                                          const ShapeMap& shapes, Use use);

  const Graph& graph() const;

  // Whether a session may find its sizes as it runs, which neither a card nor a memory budget
  // allows.
  bool MayLeaveSizesOpen() const {
    return options_.session.backend != BackendKind::kCuda && !options_.max_bytes;
  }
  bool stores_caches_in_f16() const { return options_.fp16_cache; }
  // Sessions for a copy of graph() whose caches grow in place, which share the packed weights.
  // Asking for one name again gives the first.
  std::shared_ptr<ShapedSessions> WithGrowingCaches(const std::string& name, Graph graph);

 private:
  ShapedSessions(Model model, ExecutionOptions options, HostServices host, bool grows_caches);
  absl::Status Lend(absl::FunctionRef<absl::StatusOr<KeptSession>()> take, Use use);
  absl::StatusOr<KeptSession> Take(const ShapeMap& shapes, const TensorMap& feeds);
  absl::StatusOr<KeptSession> TakeResized(const OpenPlan& plan, const ShapeMap& shapes);
  absl::StatusOr<KeptSession> TakeOwnPlan(const ShapeMap& shapes, const TensorMap& feeds);
  absl::StatusOr<KeptSession> TakeOrCompile(const ShapeMap& shapes, const TensorMap& feeds,
                                            int64_t most_elements, bool must_be_static);
  absl::Status CheckIsFed(const ShapeMap& shapes) const;

  mutable Model model_;  // Only graph() changes it, once.
  mutable std::once_flag weights_packed_;
  const ExecutionOptions options_;
  const HostServices host_;
  const size_t most_at_once_;
  // The elements of the largest feed whose value may decide a shape or a branch.
  std::atomic<int64_t> deciding_elements_ = 0;
  std::atomic<bool> is_dynamic_ = false;  // Even those values leave something open.
  DecodingSteps decoding_;
  OpenPlans open_plans_;
  IdleSessions idle_;

  std::mutex mutex_;  // For the rest.
  std::condition_variable returned_;
  size_t lent_ = 0, most_lent_ = 0;
  std::map<std::string, std::shared_ptr<ShapedSessions>> variants_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_SHAPED_SESSIONS_H_
