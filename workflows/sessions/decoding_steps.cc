#include "workflows/sessions/decoding_steps.h"

#include <algorithm>
#include <utility>

namespace grapnel {
namespace {

bool HaveSameRanks(const ShapeMap& some, const ShapeMap& others) {
  return std::ranges::equal(some, others, [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.rank() == other.second.rank();
  });
}

}  // namespace

std::optional<ShapeMap> DecodingSteps::WithOpenLength(const ShapeMap& shapes) {
  const std::scoped_lock lock(mutex_);
  if (shapes == last_) return std::nullopt;
  if (!IsStep(shapes)) Learn(shapes);
  last_ = shapes;
  return IsStep(shapes) ? std::optional(open_step_) : std::nullopt;
}

// Since the last run each size must have stayed or grown by one, and some input must have stayed as
// the token does. An encoder's inputs all grow together.
void DecodingSteps::Learn(const ShapeMap& shapes) {
  if (!HaveSameRanks(shapes, last_) || std::ranges::none_of(shapes, [&](const auto& input) {
        return input.second == last_.at(input.first);
      }))
    return;
  const Dim length = Dim::Derived("cache length", {});
  std::optional<int64_t> first;
  ShapeMap opened = shapes;
  for (auto& [name, shape] : opened) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t size = shape[axis].value(), growth = size - last_.at(name)[axis].value();
      if (growth == 0) continue;
      if (growth != 1) return;
      if (!first) first = size;
      shape.at(axis) = size == *first ? length : length + Dim(size - *first);
    }
  }
  step_ = shapes;
  open_step_ = std::move(opened);
}

// The open sizes must all differ from the known step's by one amount. An empty cache is left to a
// plan of its own, in which the nodes that read it fall away.
bool DecodingSteps::IsStep(const ShapeMap& shapes) const {
  if (!HaveSameRanks(shapes, step_)) return false;
  std::optional<int64_t> shift;
  for (const auto& [name, shape] : shapes) {
    const Shape &seen = step_.at(name), &open = open_step_.at(name);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t size = shape[axis].value(), change = size - seen[axis].value();
      if (open[axis].known() ? change != 0 : size == 0 || change != shift.value_or(change))
        return false;
      if (!open[axis].known()) shift = change;
    }
  }
  return shift.has_value();
}

}  // namespace grapnel
