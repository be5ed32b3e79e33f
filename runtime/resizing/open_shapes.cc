#include "runtime/resizing/open_shapes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace grapnel {

OpenShapes::OpenShapes(const ShapeMap& first) : first_(first), with_symbols_(first) {
  for (const auto& [name, shape] : first) symbols_[name].assign(shape.rank(), kFixed);
}

bool OpenShapes::IsRelated(const ShapeMap& shapes) const {
  const auto are_alike = [](Dim a, Dim b) { return a == b || std::min(a.value(), b.value()) > 1; };
  return std::ranges::equal(shapes, first_, [&](const auto& given, const auto& first) {
    return given.first == first.first &&
           std::ranges::equal(given.second.dims(), first.second.dims(), are_alike);
  });
}

bool OpenShapes::Takes(const ShapeMap& shapes) const {
  absl::InlinedVector<std::optional<int64_t>, 4> changes(symbol_count_);
  for (const auto& [name, shape] : shapes) {
    const auto first = first_.find(name);
    if (first == first_.end() || first->second.rank() != shape.rank()) return false;
    for (int axis = 0; const int symbol : symbols_.at(name)) {
      const int64_t size = shape[axis].value(), change = size - first->second[axis].value();
      ++axis;
      if (symbol == kFixed ? change != 0 : size < 2 || change != changes[symbol].value_or(change))
        return false;
      if (symbol != kFixed) changes[symbol] = change;
    }
  }
  return true;
}

OpenShapes OpenShapes::Widened(const ShapeMap& shapes) const {
  OpenShapes wider(first_);
  std::map<std::pair<int, int64_t>, int> by_symbol_and_change;
  Ints least_sizes;  // A symbol stands for the least of its sizes, so nothing is subtracted.
  for (auto& [name, symbols] : wider.symbols_) {
    for (size_t axis = 0; axis < symbols.size(); ++axis) {
      const int64_t size = first_.at(name)[axis].value();
      const std::pair key(symbols_.at(name)[axis], shapes.at(name)[axis].value() - size);
      if (key.first == kFixed && key.second == 0) continue;
      const auto [entry, is_new] = by_symbol_and_change.try_emplace(key, wider.symbol_count_);
      if (is_new) ++wider.symbol_count_, least_sizes.push_back(size);
      symbols[axis] = entry->second;
      least_sizes[entry->second] = std::min(least_sizes[entry->second], size);
    }
  }
  for (auto& [name, shape] : wider.with_symbols_) {
    for (int axis = 0; const int symbol : wider.symbols_.at(name)) {
      if (symbol != kFixed)
        shape.at(axis) =
            Dim::Derived("open size", {symbol}) + Dim(shape[axis].value() - least_sizes[symbol]);
      ++axis;
    }
  }
  return wider;
}

}  // namespace grapnel
