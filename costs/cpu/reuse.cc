#include "costs/cpu/reuse.h"

#include <algorithm>

#include "costs/products.h"

namespace grapnel {

ReuseTracker::ReuseTracker(const MemoryPlan& plan)
    : plan_(plan),
      footprint_(Real(plan.weight_bytes) + Real(plan.input_bytes) + Real(plan.arena_bytes)),
      last_use_(plan.blocks.size(), -footprint_) {
  double fetched = 0;
  for (const Node* node : plan.order) {
    if (node->Is<op::Output>() && !node->inputs().empty())
      fetched += Real(plan.blocks[plan.places.at(node->input(0)).block].bytes);
  }
  outputs_lie_apart_ = 2 * fetched > Real(plan.arena_bytes);
}

const std::vector<double>& ReuseTracker::DistancesOf(const Node& node) {
  distances_.clear();
  for (const Value* value : node.inputs())
    distances_.push_back(std::min(clock_ - last_use_[plan_.places.at(value).block], footprint_));
  if (node.output_count() == 0) return distances_;
  const MemoryPlan::Place& result = plan_.places.at(node.output());
  const auto is_overwritten = [&](const Value* value) {
    return plan_.places.at(value).block == result.block;
  };
  if (result.nested_in == nullptr && std::ranges::any_of(node.inputs(), is_overwritten)) {
    distances_.push_back(0);
  } else if (outputs_lie_apart_ &&
             std::ranges::any_of(node.output()->uses(), &Node::Is<op::Output>, &Use::node)) {
    distances_.push_back(footprint_);
  }
  return distances_;
}

void ReuseTracker::Run(const Node& node, int64_t bytes) {
  if (bytes == 0) return;
  // On average, a byte is touched halfway through.
  const double middle = clock_ + Real(bytes) / 2;
  for (const Value* value : node.inputs()) last_use_[plan_.places.at(value).block] = middle;
  for (int i = 0; i < node.output_count(); ++i)
    last_use_[plan_.places.at(node.output(i)).block] = middle;
  clock_ += Real(bytes);
}

}  // namespace grapnel
