#include "workflows/sessions/decoding_steps.h"

namespace grapnel {

std::optional<ShapeMap> DecodingSteps::WithOpenLength(const ShapeMap& shapes) {
  const std::scoped_lock lock(mutex_);
  if (shapes == last_) return std::nullopt;
  const auto is_step = [&] { return steps_ && steps_->IsRelated(shapes) && steps_->Takes(shapes); };
  if (!is_step() && FollowsLastRun(shapes)) steps_ = OpenShapes(last_).Widened(shapes);
  last_ = shapes;
  return is_step() ? std::optional(steps_->with_symbols()) : std::nullopt;
}

// Each size must have stayed or have grown as all the others have, and some input must have stayed
// as the token does. An encoder's inputs all grow together.
bool DecodingSteps::FollowsLastRun(const ShapeMap& shapes) const {
  if (!OpenShapes(last_).IsRelated(shapes)) return false;
  bool has_steady_input = false;
  int64_t growth = knows_caches_ ? 0 : 1;
  for (const auto& [name, shape] : shapes) {
    const Shape& before = last_.at(name);
    has_steady_input |= shape == before;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t change = shape[axis].value() - before[axis].value();
      if (growth == 0) growth = change;
      if (change < 0 || (change != 0 && change != growth)) return false;
    }
  }
  return has_steady_input;
}

}  // namespace grapnel
