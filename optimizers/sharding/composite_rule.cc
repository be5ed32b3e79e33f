#include "optimizers/sharding/composite_rule.h"

#include <algorithm>
#include <utility>

#include "graph/composite.h"

namespace grapnel::sharding {
namespace {

// The labels of all the steps, in sets that must be split alike. The set of kWhole is not split.
class StepLabels {
 public:
  int Add(Dim size) {
    sizes.push_back(size);
    return parents_.emplace_back(static_cast<int>(parents_.size()));
  }
  int Root(int label) const {
    while (label != kWhole && parents_[label] != label) label = parents_[label];
    return label;
  }
  void Merge(int a, int b) {
    a = Root(a), b = Root(b);
    if (a != b) parents_[std::max(a, b)] = std::min(a, b);
  }
  Labels Roots(Labels labels) const {
    for (int& label : labels) label = Root(label);
    return labels;
  }

  Dims sizes;

 private:
  std::vector<int> parents_;
};

}  // namespace

bool ComposeRule(const op::Composite& composite, const Operands& in,
                 const std::vector<Origin>& origins, Rule& rule) {
  const absl::StatusOr<std::vector<Facts>> facts = InferComposite(composite, in);
  if (!facts.ok()) return false;
  StepLabels all;
  std::vector<Labels> values(in.size());
  for (int i = 0; i < in.size(); ++i) {
    for (const Dim size : in[i].shape().dims()) values[i].push_back(all.Add(size));
  }
  std::vector<Origin> value_origins = origins;
  for (const CompositeStep& step : *composite.steps) {
    Operands operands;
    for (const int64_t position : step.operands) operands.push_back((*facts)[position]);
    const std::vector<Origin> step_origins = OperandsOf(step, value_origins);
    const Rule own = RuleOf(step.op, operands, {(*facts)[values.size()].type}, step_origins);
    if (!own.exists || own.multiplies_weights()) return false;

    Labels renamed;
    for (int label = 0; label < std::ssize(own.sizes); ++label) {
      const bool is_listed = own.listed_sizes >= 0 || own.IsRelated(label);
      renamed.push_back(is_listed ? kWhole : all.Add(own.sizes[label]));
    }
    const auto rename = [&](int label) { return label == kWhole ? kWhole : renamed[label]; };
    for (int i = 0; i < operands.size(); ++i) {
      for (size_t axis = 0; axis < own.operands[i].size(); ++axis)
        all.Merge(values[step.operands[i]][axis], rename(own.operands[i][axis]));
    }
    // A slice suits any part of an axis only if it does not state the size.
    if (Holds<op::Slice>(step.op)) {
      const Dims stated = *operands[2].Elements();
      for (size_t axis = 0; axis < stated.size(); ++axis) {
        if (stated[axis] != -1) all.Merge(values[step.operands[0]][axis], kWhole);
      }
    }
    Labels& result = values.emplace_back();
    for (const int label : own.results[0]) result.push_back(rename(label));
    for (const int label : own.heads) rule.heads.push_back(rename(label));
    rule.attends |= own.attends;
    value_origins.push_back(std::ranges::max(step_origins));
  }
  for (const Labels& labels : values) {
    const Labels roots = all.Roots(labels);
    for (const int root : roots) {
      if (std::ranges::count(roots, root) > 1) all.Merge(root, kWhole);
    }
  }
  for (int i = 0; i < in.size(); ++i) rule.operands[i] = all.Roots(values[i]);
  rule.results[0] = all.Roots(values.back());
  rule.heads = all.Roots(rule.heads);
  rule.sizes = std::move(all.sizes);
  return true;
}

}  // namespace grapnel::sharding
