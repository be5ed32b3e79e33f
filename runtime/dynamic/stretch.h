#ifndef GRAPNEL_RUNTIME_DYNAMIC_STRETCH_H_
#define GRAPNEL_RUNTIME_DYNAMIC_STRETCH_H_

#include <memory>
#include <span>
#include <vector>

#include "runtime/dynamic/late_kernel.h"

// Most nodes of a graph whose sizes depend on data still have sizes that are known: in a loop's
// body, mostly all. Where their tensors are small, interpreting a node takes
// as long as computing it. So each stretch of such nodes gets a plan and an arena of its own.

namespace grapnel {

// The nodes of `order` in groups, which run one after another. A group of several may be a stretch.
std::vector<std::vector<const Node*>> GroupIntoStretches(const std::vector<const Node*>& order);

class Stretch {
 public:
  // Null if the nodes cannot be planned apart from their graph, and must be interpreted.
  static std::unique_ptr<Stretch> Of(const std::vector<const Node*>& nodes, const Graph& graph,
                                     const SessionOptions& options);

  // The graph's values that it takes, and those that it gives to other nodes.
  const std::vector<const Value*>& operands() const { return operands_; }
  const std::vector<const Value*>& results() const { return results_; }

  absl::Status Run(KernelContext& context, const RunControl& control, Data& in, Data& out);

  // With the nodes of the whole graph.
  std::vector<Session::Step> ListSteps() const;
  // Takes those steps.
  void ReportTimes(std::span<Session::Step> steps) const;
  size_t step_count() const { return session_->steps().size(); }

 private:
  const Graph* graph_ = nullptr;
  std::vector<const Value*> operands_, results_;
  std::unique_ptr<Session> session_;
  TensorMap feeds_;  // Kept between runs, so that a run makes no names.
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_DYNAMIC_STRETCH_H_
