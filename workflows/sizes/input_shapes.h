#ifndef GRAPNEL_WORKFLOWS_SIZES_INPUT_SHAPES_H_
#define GRAPNEL_WORKFLOWS_SIZES_INPUT_SHAPES_H_

#include "workflows/model.h"

namespace grapnel {

// What the feeds and the named sizes say of the inputs' shapes. Other sizes stay unknown.
absl::StatusOr<ShapeMap> GivenShapes(const Model& model);

// As in "--feed image=1x224x224x3", with assumed sizes for unknown ones, so that it can be pasted.
std::string FeedFlag(const std::string& tensor, const Shape& shape);

// A static shape for each input that needs one. An unknown batch is that of the feeds, or 1. For
// other unknown sizes kAsk fails, and kAssume takes kAssumedSize and leaves out unranked inputs.
enum class UnknownSizes { kAsk, kAssume };
absl::StatusOr<ShapeMap> ChooseShapes(const Model& model, UnknownSizes policy, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SIZES_INPUT_SHAPES_H_
