#ifndef GRAPNEL_RUNTIME_DYNAMIC_INTERPRETER_H_
#define GRAPNEL_RUNTIME_DYNAMIC_INTERPRETER_H_

#include <memory>
#include <string>
#include <vector>

#include "runtime/dynamic/late_kernel.h"
#include "runtime/dynamic/stretch.h"

namespace grapnel {

// Runs a graph or a body node by node or a stretch at a time, and frees each value after its last
// reader.
class Interpreter {
 public:
  struct Run {
    KernelContext& context;
    const RunControl& control;
    int64_t trips_left = control.most_trips;
  };

  // The graph must outlive it.
  static absl::StatusOr<std::unique_ptr<Interpreter>> Of(const Graph& graph,
                                                         std::vector<Value*> outputs,
                                                         const KernelContext& context);

  // Takes a value for each of inputs(), and gives one for each output. With `steps`, which
  // are those of ListSteps(), it also says how each ran.
  absl::StatusOr<Data> Compute(Run& run, Data inputs, std::vector<Session::Step>* steps = nullptr);

  const std::vector<Node*>& inputs() const { return inputs_; }

  std::vector<Session::Step> ListSteps() const;

 private:
  struct Site {
    const Node* node;
    LateKernel kernel;
    std::vector<std::pair<int, bool>> reads;  // Each operand's slot, and whether it then goes.
    std::vector<int> writes;                  // -1 for an output that nothing reads.
    // For a node that its format spells out late: its ops, and the operands that those are for.
    std::unique_ptr<Graph> expansion;
    std::string expanded_for;
    std::vector<std::unique_ptr<Interpreter>> bodies;  // Made when they first run.
    std::unique_ptr<Stretch> stretch;  // If set, it runs in place of `node`, which is its first.
  };

  Interpreter() = default;
  void AddSites(const std::vector<const Node*>& order, const KernelContext& context);
  void ConnectSites();
  absl::Status RunSite(Run& run, Site& site, Data& in, Data& out);
  absl::Status RunVerbatim(Run& run, Site& site, Data& in, Data& out);
  absl::Status RunLoop(Run& run, Site& site, Data& state);
  absl::Status Expand(Site& site, const Data& in) const;
  // The first `given_away` operands are left dead, so that the body may change a list in place.
  static absl::StatusOr<Data> RunBody(Run& run, Site& site, size_t index, Data& operands,
                                      size_t given_away);
  int SlotOf(const Value* value) const {
    return first_slots_[value->node()->id()] + value->index();
  }

  const Graph* graph_ = nullptr;
  std::vector<Node*> inputs_;
  std::vector<Value*> outputs_;
  std::vector<int> first_slots_;  // By node id.
  std::vector<Site> sites_;
  Data slots_;
  std::vector<bool> is_dead_;  // By node id.
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_DYNAMIC_INTERPRETER_H_
