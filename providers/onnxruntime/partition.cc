// Decides which of a graph's nodes Grapnel takes.
//
// A part must run as one node, so no path may leave it and come back. Each node therefore gets a
// stage: the most times that any path to it passes from Grapnel's nodes to ONNX Runtime's.
// Grapnel's nodes of one stage are a part.
//
//     conv -> relu -> Unknown -> conv -> add      stages 0 0 1 1 1
//               |                         ^       parts {conv, relu} and {conv, add}
//               +-------------------------+
//
// A cut has a price. Nothing is fused across it, and each tensor that crosses it is written out in
// ONNX's layout, which is about one more pass over it. A part is kept if it saves more than that.

#include "providers/onnxruntime/partition.h"

#include <algorithm>
#include <format>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>

#include "providers/onnxruntime/model_writer.h"

namespace grapnel::provider {
namespace {

// ONNX Runtime's own kernels mostly take over 1.35 times as long; see docs/benchmarks.md.
constexpr double kSavedShare = 0.35;
// About what it takes to hand a run to Grapnel and find its plan.
constexpr double kCallUs = 5;

// What Grapnel says of each of some nodes, and how tensors join them.
class PricedNodes {
 public:
  struct Item {
    Ort::ConstNode node;
    std::vector<int> reads, results;  // Of tensors. Weights are not listed.
    std::string reason;               // Why it is left, or empty.
    double time_us = 0, reference_us = 0;
    bool is_answered = false;
    int stage = 0;
  };
  struct Tensor {
    Ort::ConstValueInfo value;
    int producer = -1;
    std::vector<int> readers;
    bool is_output = false;
    double copy_us = 0;
  };

  PricedNodes(Ort::ConstGraph graph, const Nodes& nodes, const Values& outputs,
              const Judge& judge) {
    for (const Ort::ConstNode& node : nodes) Add(node);
    for (const Ort::ConstValueInfo& output : outputs) tensors[IndexOf(output)].is_output = true;
    Values ends = Ends();
    Ask(judge.host, ModelToAskAbout(graph, nodes, ends));
    // Grapnel drops a node whose readers need only its type or its sizes. A cut may yet make it an
    // output, so it is asked about as one.
    const size_t count = ends.size();
    for (const Item& item : items) {
      if (!item.is_answered && !item.results.empty())
        ends.push_back(tensors[item.results[0]].value);
    }
    if (ends.size() > count) Ask(judge.host, ModelToAskAbout(graph, nodes, ends));
    for (Item& item : items) {
      if (!item.is_answered) item.reason = "it gives no tensor";
    }
    if (judge.by_price) LeaveSlowNodes();
  }

  int IndexOf(Ort::ConstValueInfo value) {
    const auto [entry, is_new] = indices_.try_emplace(value.GetName(), tensors.size());
    if (is_new) tensors.push_back({value});
    return entry->second;
  }

  std::vector<Item> items;
  std::vector<Tensor> tensors;

 private:
  void Add(Ort::ConstNode node) {
    Item item{node};
    for (const Ort::ConstValueInfo& read : ReadsOf(node)) {
      if (IsWeight(read)) continue;
      item.reads.push_back(IndexOf(read));
      tensors[item.reads.back()].readers.push_back(items.size());
    }
    for (const Ort::ConstValueInfo& result : ResultsOf(node)) {
      item.results.push_back(IndexOf(result));
      tensors[item.results.back()].producer = items.size();
    }
    items.push_back(std::move(item));
  }

  // The outputs, and a result of each node that nothing reads, which Grapnel would otherwise drop.
  Values Ends() const {
    Values ends;
    for (const Item& item : items) {
      bool is_read = false;
      for (const int result : item.results) {
        if (tensors[result].is_output) ends.push_back(tensors[result].value);
        is_read |= tensors[result].is_output || !tensors[result].readers.empty();
      }
      if (!is_read && !item.results.empty()) ends.push_back(tensors[item.results[0]].value);
    }
    return ends;
  }

  void Ask(const grapnel_host& host, const ModelHandle& model) {
    for (Item& item : items) item.time_us = item.reference_us = 0;
    const auto tell = [](void* self, const grapnel_answer* answer) {
      return AsGrapnelError([&] { static_cast<PricedNodes*>(self)->Take(*answer); });
    };
    Check(grapnel_host_ask(&host, model.get(), nullptr, 0, tell, this));
  }

  void Take(const grapnel_answer& answer) {
    const auto index = indices_.find(answer.tensor.name);
    if (index == indices_.end() || tensors[index->second].producer < 0) return;
    Tensor& tensor = tensors[index->second];
    tensor.copy_us = answer.copy_us;
    Item& item = items[tensor.producer];
    item.time_us += answer.time_us;
    item.reference_us += answer.reference_us;
    item.is_answered = true;
    if (*answer.caveat != '\0') item.reason = answer.caveat;
    if (answer.support != GRAPNEL_SUPPORTED) item.reason = answer.reason;
  }

  // ONNX Runtime's kernels are faster than Grapnel's reference ones. A node on those is worth a cut
  // if it takes a good share of the run, and longer than the cut does.
  void LeaveSlowNodes() {
    constexpr double kLeastShare = 0.05;
    double total_us = 0;
    for (const Item& item : items) total_us += item.time_us;
    for (Item& item : items) {
      double cut_us = 2 * kCallUs;
      for (const int read : item.reads) cut_us += tensors[read].copy_us;
      for (const int result : item.results) cut_us += tensors[result].copy_us;
      if (item.reason.empty() && item.reference_us > std::max(cut_us, kLeastShare * total_us))
        item.reason = std::format("Grapnel has only a slow kernel for it, priced at {:.0f} us",
                                  item.reference_us);
    }
  }

  std::unordered_map<std::string, int> indices_;
};

bool HasPartInBodies(Ort::ConstNode node) {
  return std::ranges::any_of(node.GetSubgraphs(), [](const Ort::AttrNameSubgraph& body) {
    return std::ranges::any_of(body.sub_graph.GetNodes(), [](Ort::ConstNode inner) {
      return inner.GetEpName() == kName || HasPartInBodies(inner);
    });
  });
}

class Divider : PricedNodes {
 public:
  Divider(Ort::ConstGraph graph, const Judge& judge, bool passes_captures)
      : PricedNodes(graph, graph.GetNodes(), graph.GetOutputs(), judge) {
    for (Item& item : items) {
      if (HasPartInBodies(item.node)) item.reason = "Grapnel takes only parts of its bodies";
      if (const std::string owner = item.node.GetEpName(); !owner.empty())
        item.reason = owner + " has taken it";
    }
    // Leaving a node makes new edges.
    for (bool has_left_more = true; has_left_more;) {
      AssignStages();
      has_left_more = LeaveWhereEdgesCannotPass();
      if (!has_left_more && !passes_captures) has_left_more = LeaveUnfedBodies();
    }
    const bool is_whole = graph.GetParentNode() == nullptr && std::ranges::all_of(items, IsTaken);
    LeaveUnprofitableParts(judge.by_price && !is_whole);
  }

  Partition Result() const {
    std::map<int, Nodes> stages;
    Partition partition;
    for (const Item& item : items) {
      if (IsTaken(item)) stages[item.stage].push_back(item.node);
      if (!IsTaken(item)) partition.left.emplace_back(item.node, item.reason);
    }
    for (auto& [stage, nodes] : stages) partition.parts.push_back(std::move(nodes));
    return partition;
  }

 private:
  static bool IsTaken(const Item& item) { return item.reason.empty(); }
  bool Shares(const Item& item, int other) const {
    return other >= 0 && IsTaken(items[other]) && items[other].stage == item.stage;
  }

  // The tensors that a node takes from outside its part, or gives to it.
  std::vector<int> EdgesOf(const Item& item) const {
    std::vector<int> edges;
    for (const int read : item.reads) {
      if (!Shares(item, tensors[read].producer)) edges.push_back(read);
    }
    for (const int result : item.results) {
      if (IsGiven(item, tensors[result])) edges.push_back(result);
    }
    return edges;
  }
  bool IsGiven(const Item& item, const Tensor& result) const {
    return result.is_output ||
           !std::ranges::all_of(result.readers, [&](int other) { return Shares(item, other); });
  }

  void AssignStages() {
    std::vector<bool> is_constant(items.size(), true);
    for (size_t i = 0; i < items.size(); ++i) {
      Item& item = items[i];
      item.stage = 0;
      for (const int read : item.reads) {
        const int from = tensors[read].producer;
        is_constant[i] = is_constant[i] && from >= 0 && is_constant[from];
        if (from < 0) continue;
        const bool is_handed_back = IsTaken(items[from]) && !IsTaken(item);
        item.stage = std::max(item.stage, items[from].stage + (is_handed_back ? 1 : 0));
      }
    }
    // What follows from weights alone, as a dequantized filter does, goes with its first reader.
    // Either side can then fuse the two.
    for (size_t i = items.size(); i-- > 0;) {
      if (is_constant[i] && IsTaken(items[i])) MoveToFirstReader(items[i]);
    }
  }

  void MoveToFirstReader(Item& item) {
    constexpr int kNone = std::numeric_limits<int>::max();
    int first = kNone;
    for (const int result : item.results) {
      for (const int reader : tensors[result].readers) {
        first = std::min(first, items[reader].stage);
        if (!IsTaken(items[reader])) item.reason = "it prepares weights for a node that is left";
      }
    }
    if (first != kNone) item.stage = first;
  }

  bool LeaveWhereEdgesCannotPass() {
    bool has_left = false;
    for (Item& item : items) {
      for (const int edge : IsTaken(item) ? EdgesOf(item) : std::vector<int>()) {
        if (CanPass(tensors[edge].value)) continue;
        item.reason = std::format("'{}' is of a type that cannot pass between the two runtimes",
                                  tensors[edge].value.GetName());
        has_left = true;
      }
    }
    return has_left;
  }

  // Older releases give a part only the operands of its nodes.
  bool LeaveUnfedBodies() {
    bool has_left = false;
    for (Item& item : items) {
      if (!IsTaken(item)) continue;
      for (const Ort::ConstValueInfo& captured : item.node.GetImplicitInputs()) {
        if (IsWeight(captured)) continue;
        const Tensor& tensor = tensors[IndexOf(captured)];
        const auto has_as_operand = [&](int other) {
          return Shares(item, other) &&
                 std::ranges::any_of(items[other].node.GetInputs(), [&](Ort::ConstValueInfo x) {
                   return x != nullptr && x.GetName() == captured.GetName();
                 });
        };
        if (Shares(item, tensor.producer) || std::ranges::any_of(tensor.readers, has_as_operand))
          continue;
        item.reason =
            std::format("only its bodies read '{}', which ONNX Runtime passes on from release 1.28",
                        captured.GetName());
        has_left = true;
      }
    }
    return has_left;
  }

  void LeaveUnprofitableParts(bool by_price) {
    struct Account {
      double saved_us = 0, edge_us = kCallUs;
      bool gives_anything = false, has_bodies = false;
      std::set<int> edges;
    };
    std::map<int, Account> accounts;
    for (const Item& item : items) {
      if (!IsTaken(item)) continue;
      Account& account = accounts[item.stage];
      account.saved_us += kSavedShare * (item.time_us - item.reference_us);
      account.has_bodies |= !item.node.GetSubgraphs().empty();
      for (const int edge : EdgesOf(item)) {
        const Tensor& tensor = tensors[edge];
        account.gives_anything |= Shares(item, tensor.producer);
        // The graph's own inputs and outputs would cost the same without a cut.
        if (!tensor.is_output && account.edges.insert(edge).second)
          account.edge_us += tensor.copy_us;
      }
    }
    for (Item& item : items) {
      if (!IsTaken(item)) continue;
      const Account& account = accounts.at(item.stage);
      if (!account.gives_anything) {
        item.reason = "nothing reads it";
        // A loop's trips may be unknown, so its price is only a lower bound.
      } else if (by_price && !account.has_bodies && account.saved_us < account.edge_us) {
        item.reason = std::format("its part would save {:.1f} us, and its edges cost {:.1f} us",
                                  account.saved_us, account.edge_us);
      }
    }
  }
};

}  // namespace

Partition Partition::Nothing(Ort::ConstGraph graph, const std::string& reason) {
  Partition partition;
  for (const Ort::ConstNode& node : graph.GetNodes()) partition.left.emplace_back(node, reason);
  return partition;
}

Partition Divide(Ort::ConstGraph graph, const Judge& judge, bool passes_captures) {
  try {
    return Divider(graph, judge, passes_captures).Result();
  } catch (const Ort::Exception& error) {
    // Grapnel refuses some files that ONNX Runtime runs.
    return Partition::Nothing(graph, error.what());
  }
}

bool WouldTakeOwnerOf(Ort::ConstGraph body, const Judge& judge) {
  const Ort::ConstNode owner = body.GetParentNode();
  if (!std::ranges::all_of(ReadsOf(owner), CanPass) ||
      !std::ranges::all_of(ResultsOf(owner), CanPass))
    return false;
  try {
    return PricedNodes(body, {owner}, ResultsOf(owner), judge).items[0].reason.empty();
  } catch (const Ort::Exception&) {
    return false;
  }
}

}  // namespace grapnel::provider
