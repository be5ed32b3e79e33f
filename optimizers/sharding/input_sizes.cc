#include "optimizers/sharding/input_sizes.h"

#include <algorithm>
#include <string>

#include "graph/op_traits.h"

namespace grapnel::sharding {

InputSizes::InputSizes(const Graph& graph) {
  for (const Node* input : graph.NodesOf<op::Input>()) {
    const Shape& shape = input->output()->shape();
    const std::vector<std::string> names = SizeNames(*input->As<op::Input>());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Dim size = shape[axis];
      if (size.known() || size.value() != 1) continue;
      const auto [entry, is_new] =
          products_.try_emplace(size.symbol(), 1, static_cast<int>(symbols_.size()));
      if (is_new) symbols_.push_back({size, size == Dim::Named(names[axis], axis)});
      symbols_[entry->second[0]].axes.emplace_back(input, axis);
    }
  }
  // A file that does not name its sizes has hundreds. Only those of its first inputs are
  // multiplied.
  constexpr int kMostMultiplied = 8;
  const int count = std::min(static_cast<int>(symbols_.size()), kMostMultiplied);
  for (int a = 0; a < count; ++a) {
    for (int b = a; b < count; ++b) {
      const Dim pair = symbols_[a].size * symbols_[b].size;
      products_[pair.symbol()] = {a, b};
      for (int c = b; c < count; ++c) products_[(pair * symbols_[c].size).symbol()] = {a, b, c};
    }
  }
}

std::optional<InputSizes::Term> InputSizes::Explain(Dim size) const {
  if (size.known()) return Term{size.value()};
  const auto found = products_.find(size.symbol());
  if (found == products_.end()) return std::nullopt;
  return Term{size.value(), found->second};
}

bool InputSizes::Explains(const Shape& shape) const {
  return shape.ranked() &&
         std::ranges::all_of(shape.dims(), [&](Dim size) { return Explain(size).has_value(); });
}

}  // namespace grapnel::sharding
