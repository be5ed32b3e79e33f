#ifndef GRAPNEL_OPTIMIZERS_PIPELINE_H_
#define GRAPNEL_OPTIMIZERS_PIPELINE_H_

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "optimizers/rewriter.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {

struct Pass {
  std::string_view name;
  std::string_view description;
  absl::Status (*run)(Rewriter&);
};

// Those that may be disabled.
const std::vector<Pass>& OptionalPasses();
absl::Status CheckPassName(const std::string& name);
// Without these, no composite is formed.
inline constexpr std::string_view kCompositePasses[] = {"fuse_norms", "fuse_attention",
                                                        "fuse_rotary", "fuse_regions"};

// A session does once all that holds at any size, and only the rest for each set of sizes.
// kBeforeGradients only cleans up, and forms the composites that have gradients of their own.
enum class Stage { kWhole, kBeforeSizes, kAfterSizes, kBeforeGradients };

struct PipelineOptions {
  Target target = Target::kStandard;
  Device device;
  std::set<std::string, std::less<>> disabled;
  HostRules host;
  // The sizes to price decisions at, for inputs whose own are symbolic. The graph keeps those.
  ShapeMap expected_shapes;
  // These run last, before any lowering to standard ops.
  std::vector<Pass> extra_passes;
  // Called after each pass that changed the graph. A failure ends the pipeline, and names the pass.
  std::function<absl::Status(const Graph&, std::string_view pass)> after_change;
  // kAfterSizes is for a graph that went through kBeforeSizes, and was then specialized.
  Stage stage = Stage::kWhole;
  bool fuses_attention = true;
  // For a graph that runs on the CPU, or is priced so, and is never stored. It may round less often
  // than the model says, and take forms that the pipeline could not find again.
  bool is_about_to_run = false;
  ChoiceLog* choices = nullptr;  // Records the choices that prices decide, and may force them.
};

absl::StatusOr<std::vector<Decision>> RunPipeline(Graph& graph, const PipelineOptions& options);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_PIPELINE_H_
