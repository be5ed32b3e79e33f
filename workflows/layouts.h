#ifndef GRAPNEL_WORKFLOWS_LAYOUTS_H_
#define GRAPNEL_WORKFLOWS_LAYOUTS_H_

#include <string>

#include "workflows/price.h"

// The price of a forward pass that is sharded over several cards.

namespace grapnel {

// Takes what Parallelism::Parse() does. Only a price reads a model's layout.
absl::Status SetLayout(Model& model, const std::string& layout);

// What PriceModel() does for a model with a layout. Each stage is priced as its busiest rank's
// graph. The time is the whole pass's, and the rest is of the stage that needs the most memory.
absl::StatusOr<PricedModel> PriceInLayout(Model model, const Device& device,
                                          const ExecutionOptions& options, Notes& notes,
                                          bool with_memory_curve);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_LAYOUTS_H_
