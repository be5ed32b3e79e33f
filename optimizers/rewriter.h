#ifndef GRAPNEL_OPTIMIZERS_REWRITER_H_
#define GRAPNEL_OPTIMIZERS_REWRITER_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "costs/estimator.h"
#include "costs/scheduling/choices.h"
#include "graph/editing/builder.h"
#include "graph/graph.h"
#include "optimizers/host.h"
#include "plan/target.h"

namespace grapnel {

// A rewrite that was made, or why one was not.
struct Decision {
  std::string pass;
  std::string node;
  std::string rewrite;
  bool applied = false;
  std::string reason;  // For a refusal.
  std::vector<std::string> replaced;
  std::optional<double> before_us, after_us;
};

// The order of a graph's nodes, which passes share while none changes it.
struct Walk {
  int64_t revision = -1;
  int id_limit = 0;
  std::vector<Node*> order;
  std::vector<bool> follows_opaque;
};

// What a pass sees: the graph, the edits it may make, and whom to ask first.
class Rewriter {
 public:
  Rewriter(Graph& graph, Target target, const HostRules& host, const Estimator& estimator,
           std::string_view pass, std::vector<Decision>& decisions, Walk& walk)
      : graph_(graph),
        target_(target),
        host_(host),
        estimator_(estimator),
        pass_(pass),
        decisions_(decisions),
        walk_(walk) {}

  Graph& graph() const { return graph_; }
  Target target() const { return target_; }
  const Device& device() const { return estimator_.device(); }

  const Dialect& dialect() const { return graph_.source.dialect; }
  // Whether the graph will be written in its own format's ops, and so is held to its dialect.
  bool writes_standard() const { return target_ == Target::kStandard; }

  // Runs the whole pipeline on a graph inside a node. One that is written back keeps standard ops.
  std::function<absl::Status(Graph&, bool is_written_back)> optimize_body;

  // Set if the pipeline runs again once sizes are known. A fusion that they might extend then
  // waits.
  bool awaits_sizes = false;
  bool awaits_gradients = false;  // The graph is about to be differentiated.
  ChoiceLog* choices = nullptr;

  // Infers again what edits may have changed.
  absl::Status RefreshFacts();

  // Visits producers first, each with fresh facts. Nodes added on the way are not visited.
  //
  // A rewrite builds its new nodes beside the old, and only then replaces them. If it ends with
  // Unimplemented before that, its nodes are removed, and the pass goes on with a refusal.
  absl::Status ForEachNode(const std::function<absl::Status(Node*)>& visit);

  // The same with readers first, for a pass whose edits change no facts.
  absl::Status ForEachNodeBackwards(const std::function<absl::Status(Node*)>& visit);

  Cost Price(const Node& node) const { return estimator_.Price(node); }
  // A choice that Pays() does not cover goes through this, so that it can be weighed at other
  // sizes.
  PricedOptions NewOptions() const { return {estimator_, choices}; }

  // Whether effects, or a branch not taken, may lie upstream. Such an edge must not be dropped.
  bool FollowsOpaque(const Node* node);
  // Errs toward true once a pass has searched very many nodes, which keeps passes near linear.
  bool MayDependOn(const std::vector<Value*>& values, const Node* ancestor);

  // Sends the readers of each output of `node` to the matching value, skipping nulls, and removes
  // what that leaves unused. A new node that makes the first value takes over the name.
  void Replace(Node* node, const std::vector<Value*>& values);
  void Replace(Node* node, Value* value) { Replace(node, std::vector{value}); }
  // Replaces with what `build` made, unless it failed.
  absl::Status Replace(Node* node, const Builder& build, Value* value);

  static constexpr std::string_view kNotDeclared = "the host does not declare this form";
  bool HostTakes(const Op& op) const;
  // Whether the target takes `op` in the place of `node`. Records a refusal if not.
  bool TargetTakes(const Node* node, std::string_view rewrite, const Op& op);
  // Whether the host takes the nodes that `build` added, and they are priced below `absorbed`.
  // Records the decision, and removes those nodes if not.
  bool Pays(const Node* node, std::string_view rewrite, const std::vector<Node*>& absorbed,
            const Builder& build);
  // Replaces the last of `absorbed` with a composite, if that has a kernel of its own and Pays().
  // The last node that `build` added gives the result: the composite, or a view of it.
  absl::Status ReplaceIfOneKernelPays(const std::vector<Node*>& absorbed, const Builder& build,
                                      Node* composite);
  void Discard(const Builder& build);
  void RecordApplied(const Node* node, std::string_view rewrite,
                     const std::vector<Node*>& absorbed);
  void RecordPriced(const Node* node, std::string_view rewrite, const std::vector<Node*>& absorbed,
                    double before_us, double after_us, bool pays);
  void RecordRefusal(const Node* node, std::string_view rewrite, std::string reason);

 private:
  absl::Status RefreshWalk();
  absl::Status VisitOrRollBack(Node* node, const std::function<absl::Status(Node*)>& visit);

  Graph& graph_;
  Target target_;
  const HostRules& host_;
  const Estimator& estimator_;
  std::string pass_;
  std::vector<Decision>& decisions_;
  Walk& walk_;
  int first_new_id_ = 0;
  std::vector<bool> follows_opaque_;
  int64_t search_budget_ = int64_t{1} << 24;
};

// The names of the nodes, and of those that they had replaced.
std::vector<std::string> NamesBehind(const std::vector<Node*>& nodes);

// The one node that reads `value`, if a rewrite may absorb both. Otherwise null, with the reason.
Node* SoleReader(const Value* value, std::string* reason = nullptr);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_REWRITER_H_
