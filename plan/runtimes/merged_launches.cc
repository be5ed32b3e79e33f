#include "plan/runtimes/merged_launches.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/op_traits.h"
#include "plan/runtimes/node_kinds.h"

namespace grapnel {
namespace {

// What a value only reshapes or transposes. Two slices of one tensor stay two tensors.
const Value* WholeTensorOf(const Value* value) {
  while (IsView(value->node()->op()) || value->node()->Is<op::Transpose>())
    value = ViewedBy(*value->node(), value->index());
  return value;
}

// The last of the sums that a value goes into, where nothing else reads what lies between.
const Value* EndOfSums(const Value* value) {
  for (;;) {
    const std::vector<Use> readers = ReadersThroughViews(*value);
    if (readers.size() != 1 || !IsSum(*readers[0].node)) return value;
    value = readers[0].node->output();
  }
}

class SiblingMerger {
 public:
  explicit SiblingMerger(std::vector<NodeLaunches>& launches) : launches_(launches) {}

  // Joins a product to the first one that has the same `shared` tensor and its other two sizes.
  bool Join(const Node& node, const Value* shared, double LinearSizes::* grown) {
    NodeLaunches& launched = launches_[node.id()];
    LinearSizes fixed = *launched.linear;
    fixed.*grown = 0;
    const bool is_frozen = RootOfViews(node.input(1))->node()->Is<op::Constant>();
    const auto [found, is_first] = firsts_.try_emplace(
        {shared, fixed.rows, fixed.columns, fixed.depth, launched.format, is_frozen}, &node);
    if (is_first) return false;
    NodeLaunches& first = launches_[found->second->id()];
    (*first.linear).*grown += (*launched.linear).*grown;
    first.own->bytes += launched.own->bytes, first.own->weight_bytes += launched.own->weight_bytes;
    launched.own.reset(), launched.linear.reset();
    return true;
  }

 private:
  std::vector<NodeLaunches>& launches_;
  absl::flat_hash_map<std::tuple<const Value*, double, double, double, NarrowFormat, bool>,
                      const Node*>
      firsts_;
};

}  // namespace

void MergeSiblingProducts(const std::vector<Node*>& order, bool is_training,
                          std::vector<NodeLaunches>& launches) {
  std::vector<const Node*> products;
  for (const Node* node : order) {
    if (launches[node->id()].linear && !IsRouter(*node)) products.push_back(node);
  }
  SiblingMerger merger(launches);
  std::erase_if(products, [&](const Node* node) {
    return merger.Join(*node, WholeTensorOf(node->input(0)), &LinearSizes::columns);
  });
  if (!is_training) return;
  absl::flat_hash_set<const Value*> merged_sums;
  for (const Node* node : products) {
    if (!IsWeight(node->input(1))) {
      merger.Join(*node, WholeTensorOf(node->input(1)), &LinearSizes::rows);
    } else if (const Value* sum = EndOfSums(node->output());
               merger.Join(*node, sum, &LinearSizes::depth)) {
      merged_sums.insert(sum);
    }
  }
  // A sum of nothing but such products is their result.
  absl::flat_hash_set<const Node*> done;
  for (const Node* node : order) {
    const auto is_summed_there = [&](const Value* term) {
      const Node* producer = WholeTensorOf(term)->node();
      return producer->Is<op::MatMul>() || done.contains(producer);
    };
    if (IsSum(*node) && std::ranges::all_of(node->inputs(), is_summed_there) &&
        merged_sums.contains(EndOfSums(node->output()))) {
      done.insert(node);
      launches[node->id()].own.reset();
    }
  }
}

}  // namespace grapnel
