#include "plan/runtimes/storage_plan.h"

#include <algorithm>
#include <array>

#include "graph/step.h"
#include "plan/runtimes/node_kinds.h"

namespace grapnel {
namespace {

// Whether a reader that passes a test is at most so many nodes on, along those that pass another.
bool LeadsTo(const Value& value, int depth, bool (*is_wanted)(const Use&),
             bool (*passes_on)(const Node&)) {
  return std::ranges::any_of(ReadersThroughViews(value), [&](const Use& use) {
    return is_wanted(use) || (depth > 0 && passes_on(*use.node) &&
                              LeadsTo(*use.node->output(), depth - 1, is_wanted, passes_on));
  });
}

// A layer's last product is followed by a residual sum, and the head's by none.
bool IsHead(const Node& product) {
  return LeadsTo(
      *product.output(), 2,
      [](const Use& use) {
        return use.node->Is<op::CrossEntropy, op::ArgReduce>() ||
               (use.node->Is<op::Output>() && PartOf(*use.node) == Part::kData);
      },
      [](const Node& node) { return node.Is<op::Cast, op::BiasAdd, op::Collective>(); });
}

// A product and the two of its gradient have the same three sizes, in different roles.
std::array<double, 3> SortedSizes(const LinearSizes& sizes) {
  std::array sorted = {sizes.rows, sizes.columns, sizes.depth};
  std::ranges::sort(sorted);
  return sorted;
}

}  // namespace

double BytesOfWeight(NarrowFormat format) {
  switch (format) {
    case NarrowFormat::kWide:
      return 2;
    case NarrowFormat::kInt8:
    case NarrowFormat::kFp8:
      return 1;
    case NarrowFormat::kFp8Blocks:
      return 1 + 4.0 / (128 * 128);
    case NarrowFormat::kInt4:  // A 16-bit scale and a 4-bit zero point for each 128.
      return 0.5 + 2.5 / 128;
    case NarrowFormat::kFp4:  // NVFP4 has a byte of scale for each 16.
      return 0.5 + 1.0 / 16;
  }
  return 2;
}

std::optional<LinearSizes> LinearSizes::Of(const Node& node) {
  const auto* product = node.As<op::MatMul>();
  if (product == nullptr || node.input(1)->shape().rank() != 2) return std::nullopt;
  const Shape& matrix = node.input(1)->shape();
  const auto columns = static_cast<double>(matrix[product->transpose_b ? 0 : 1].value());
  const auto results = static_cast<double>(node.output()->shape().elements().value());
  return LinearSizes{results / std::max(columns, 1.0), columns,
                     static_cast<double>(matrix[product->transpose_b ? 1 : 0].value())};
}

bool IsRouter(const Node& product) {
  return LeadsTo(
      *product.output(), 3, [](const Use& use) { return use.node->Is<op::Route, op::TopK>(); },
      [](const Node& node) {
        return node.Is<op::Cast, op::Unary, op::Binary, op::BiasAdd, op::Softmax>();
      });
}

StoragePlan::StoragePlan(const std::vector<Node*>& order, const Storage& storage,
                         bool narrows_each_step)
    : narrows_each_step_(narrows_each_step) {
  if (storage == Storage()) return;
  std::vector<std::array<double, 3>> kept_wide;
  for (const Node* node : order) {
    if (!IsPlannable(*node)) continue;
    if (storage.fp8_cache && IsCache(*node)) bytes_[node->input(0)] = bytes_[node->output()] = 1;
    if (node->Is<op::Experts, op::ExpertsGrad>()) {
      const auto matrices = node->inputs().begin() + ExpertsForm::kGate;
      Narrow(*node, storage.experts, {matrices, matrices + 3});
    }
    const std::optional<LinearSizes> sizes = LinearSizes::Of(*node);
    if (!sizes) continue;
    const bool has_weights = IsWeight(node->input(1));
    if (has_weights && (IsHead(*node) || IsRouter(*node))) {
      if (narrows_each_step) kept_wide.push_back(SortedSizes(*sizes));
    } else if (narrows_each_step ? std::ranges::count(kept_wide, SortedSizes(*sizes)) == 0
                                 : has_weights) {
      Narrow(*node, storage.linear, {node->input(1)});
    }
  }
}

void StoragePlan::Narrow(const Node& node, NarrowFormat format,
                         const std::vector<const Value*>& weights) {
  // What is trained, such as a low-rank adapter, is never stored narrow.
  const bool is_stored = std::ranges::all_of(
      weights, [](const Value* matrix) { return RootOfViews(matrix)->node()->Is<op::Constant>(); });
  if (format == NarrowFormat::kWide || !(is_stored || narrows_each_step_)) return;
  formats_[&node] = format;
  if (narrows_each_step_) return;
  for (const Value* matrix : weights) bytes_[RootOfViews(matrix)] = BytesOfWeight(format);
}

NarrowFormat StoragePlan::FormatOf(const Node& node) const {
  const auto found = formats_.find(&node);
  return found != formats_.end() ? found->second : NarrowFormat::kWide;
}

std::optional<double> StoragePlan::BytesOf(const Value& value) const {
  const auto found = bytes_.find(&value);
  return found != bytes_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace grapnel
