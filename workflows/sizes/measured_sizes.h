#ifndef GRAPNEL_WORKFLOWS_SIZES_MEASURED_SIZES_H_
#define GRAPNEL_WORKFLOWS_SIZES_MEASURED_SIZES_H_

#include "workflows/model.h"

// Some sizes depend on data and have no bound, like the length of the speech that a model makes. A
// price takes them from one run of the part of the model that gives them.

namespace grapnel {

// Whether reals become indices somewhere, and the weights are few enough to run for a price.
bool MayNeedMeasuring(const Graph& graph);

// For Assumptions::measure, or null. It runs on the model's values, and random ones for the rest.
// The first time that it gives a value, it adds to `notes`, which must outlive it.
decltype(Assumptions::measure) SizeMeasurer(const Model& model, const ShapeMap& shapes,
                                            Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SIZES_MEASURED_SIZES_H_
