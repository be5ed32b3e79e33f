#ifndef GRAPNEL_GRAPH_GRAPH_H_
#define GRAPNEL_GRAPH_GRAPH_H_

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "graph/dialect.h"
#include "graph/ops.h"
#include "graph/types/facts.h"
#include "graph/types/storage.h"

namespace grapnel {

class Graph;
class Node;

struct Use {
  Node* node;
  int operand;
};

// One output of a node.
class Value {
 public:
  Value(Node* node, int index) : node_(node), index_(index) {}

  Node* node() const { return node_; }
  int index() const { return index_; }
  const std::vector<Use>& uses() const { return uses_; }
  DType dtype() const { return facts.dtype(); }
  const Shape& shape() const { return facts.shape(); }
  std::string name() const;

  // Makes facts of the declared sizes that suit what is known. That is for a price or a trial,
  // and never for a graph that is written or run.
  void TrustDeclaredSizes();

  Facts facts;
  // What its file says of a shape that Grapnel cannot infer. Files record the sizes of one traced
  // run, or keep those from before an edit, so no rewrite may rely on this. A constant has one if
  // its file also lists it as an input.
  Shape declared;
  // The names of the tensors in the loaded model that this value equals.
  std::list<std::string> aliases;

 private:
  friend class Graph;
  Node* node_;
  int index_;
  std::vector<Use> uses_;
};

// What a node carries that no pass interprets.
struct NodeNotes {
  std::string device;
  std::string annotations;            // In the source format's encoding.
  std::vector<std::string> replaced;  // The nodes that this one stands for, its core first.
  // In a graph that was fitted to a memory budget: its place in the order of running, from 1.
  int64_t turn = 0;
};

class Node {
 public:
  const std::string& name() const { return name_; }
  const Op& op() const { return op_; }
  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&op_);
  }
  template <typename... Kinds>
  bool Is() const {
    return Holds<Kinds...>(op_);
  }
  const op::Verbatim* verbatim() const { return VerbatimOf(op_); }

  const std::vector<Value*>& inputs() const { return inputs_; }
  Value* input(size_t index) const { return inputs_[index]; }
  int output_count() const { return static_cast<int>(outputs_.size()); }
  Value* output(size_t index = 0) const { return outputs_[index].get(); }
  Operands operands() const;
  std::vector<Type> output_types() const;

  const std::vector<Node*>& waits_on() const { return waits_on_; }
  int waiter_count() const { return waiter_count_; }
  // A node with control edges has a place in an order of effects, so passes leave it alone.
  bool pinned() const { return !waits_on_.empty() || waiter_count_ > 0; }
  // Whether a switch lies upstream, so that the node may never run.
  bool conditional() const { return conditional_; }
  // Whether the node or what it reads may have changed since its facts were inferred.
  bool stale() const;
  bool used() const;
  bool removed() const { return removed_; }
  int id() const { return id_; }  // Below the graph's id_limit().

  // "node 'name' (op)", for messages.
  std::string Label() const;

  NodeNotes notes;

 private:
  friend class Graph;
  std::string name_;
  Op op_;
  std::vector<Value*> inputs_;
  std::vector<int> use_slots_;  // Where each input lists this node among its uses.
  std::vector<std::unique_ptr<Value>> outputs_;
  std::vector<Node*> waits_on_;
  int waiter_count_ = 0;
  int id_ = 0;
  bool removed_ = false;
  bool conditional_ = false;
  bool stale_ = false;
};

struct TensorName {
  std::string node;
  int index = 0;

  static TensorName Parse(std::string_view text);
  std::string ToString() const;  // Without ":0".
};

enum class SourceFormat { kGraphDef, kMetaGraph, kSavedModel, kOnnx, kHuggingFace };
constexpr std::string_view EnumNames(SourceFormat) {
  return "graph_def meta_graph saved_model onnx huggingface";
}

// What the file that a graph came from holds beside nodes, in its own encoding.
struct Source {
  SourceFormat format = SourceFormat::kGraphDef;  // For formats/ alone. Others ask the dialect.
  Dialect dialect;
  Storage storage;
  std::string missing_weights;  // Why its weights are stand-ins, if they are. It then cannot run.
  absl::Cord header;            // Such as versions and functions.
  absl::Cord package;           // What surrounds the graph, such as signatures and assets.
  // Spells out an opaque node in our ops, as a body for it, from what is now known of its operands.
  // A node stays opaque in a file's graph if its form depends on sizes that are not known yet, or
  // if runtimes differ on it. Unimplemented says why it still must. It also takes a While of one
  // body. With `only_to_price`, the body may have the node's work without its effects.
  std::function<absl::StatusOr<std::shared_ptr<const Graph>>(const Node&, bool only_to_price)>
      expand;
};

// Owns nodes, and keeps their edges and facts consistent. Nodes stay allocated when removed, so
// that a pass may edit the graph while it walks a list of them.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;
  Graph Clone() const;  // Shares the weights.

  // Infers the node's outputs. A name that is taken gets a suffix.
  absl::StatusOr<Node*> Add(std::string_view name, Op op, const std::vector<Value*>& inputs = {});
  Value* AddConstant(std::string_view name, Tensor value);
  // Output `index` of a verbatim node, which has as many as its readers ask for.
  absl::StatusOr<Value*> OutputOf(Node* node, int index);

  void AppendInput(Node* node, Value* value);
  void SetInput(Node* node, int operand, Value* value);
  // Changes what a node computes. Call Reinfer() before relying on facts again.
  void SetOp(Node* node, Op op);
  void SetWaitsOn(Node* node, std::vector<Node*> others);
  void RedirectWaiters(Node* from, Node* to);
  void Rename(Node* node, std::string_view name);
  void ReplaceAllUses(Value* from, Value* to);
  // Removes a node that nothing uses, and the producers that this leaves unused. Inputs stay.
  void RemoveIfUnused(Node* node);
  // Removes what no Output needs, and returns how many nodes that was.
  int Prune(bool keep_inputs = true);

  // Recomputes the facts of one node, or of all. The second also finds cycles, and the shapes that
  // hold on every trip of a loop.
  absl::Status Reinfer(Node* node);
  absl::Status Reinfer();

  Node* Find(std::string_view name) const;
  Node* node(int id) const { return nodes_[id].get(); }
  std::vector<Node*> nodes() const;  // In order of creation.
  template <typename Kind>
  std::vector<Node*> NodesOf() const {
    std::vector<Node*> found = nodes();
    std::erase_if(found, [](const Node* node) { return !node->Is<Kind>(); });
    return found;
  }
  std::vector<Node*> VerbatimNodes() const;
  int size() const;  // Not counting Outputs.
  int id_limit() const { return static_cast<int>(nodes_.size()); }
  int64_t revision() const { return revision_; }  // Grows when a node is rewired or replaced.

  Source source;

 private:
  Node* Create(std::string_view name, Op op);
  void Link(Node* node, int operand, Value* value);
  void Unlink(Node* node, int operand);
  void Detach(Node* node);
  void SetFacts(Node* node, std::vector<Facts> facts);
  absl::Status Reinfer(Node* node, const Operands& operands);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<bool> is_live_;  // By id. Listing the nodes then reads none of them.
  absl::flat_hash_map<std::string, Node*> by_name_;
  int64_t next_suffix_ = 1;
  int64_t revision_ = 0;
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_GRAPH_H_
