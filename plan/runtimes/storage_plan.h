#ifndef GRAPNEL_PLAN_RUNTIMES_STORAGE_PLAN_H_
#define GRAPNEL_PLAN_RUNTIMES_STORAGE_PLAN_H_

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/graph.h"
#include "graph/types/storage.h"

// Which tensors of a graph a Storage narrows, and which products read them. It goes by structure,
// never by names.

namespace grapnel {

// With its share of the scales and zero points.
double BytesOfWeight(NarrowFormat format);

// A product with one matrix: [rows, depth] by [depth, columns].
struct LinearSizes {
  double rows = 0, columns = 0, depth = 0;

  // Empty for any other node. Its types are static.
  static std::optional<LinearSizes> Of(const Node& node);
};

// Whether a product's results choose among experts.
bool IsRouter(const Node& product);

class StoragePlan {
 public:
  // With `narrows_each_step`, the weights stay wide and are cast for the products, as in fp8
  // training. The products of the backward pass are then narrow too.
  StoragePlan(const std::vector<Node*>& order, const Storage& storage, bool narrows_each_step);

  // The format in which a product or a layer of experts takes its weights.
  NarrowFormat FormatOf(const Node& node) const;
  // Of one element, for a value that is held narrow.
  std::optional<double> BytesOf(const Value& value) const;

 private:
  void Narrow(const Node& node, NarrowFormat format, const std::vector<const Value*>& weights);

  bool narrows_each_step_;
  absl::flat_hash_map<const Node*, NarrowFormat> formats_;
  absl::flat_hash_map<const Value*, double> bytes_;
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_STORAGE_PLAN_H_
