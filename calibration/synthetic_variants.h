#ifndef GRAPNEL_CALIBRATION_SYNTHETIC_VARIANTS_H_
#define GRAPNEL_CALIBRATION_SYNTHETIC_VARIANTS_H_

#include "calibration/synthetic_graphs.h"

// Other forms of a synthetic graph, which bring other kernels into a calibration.

namespace grapnel {

// With 8-bit products, or else with only its matmuls' weights in 8 or 4 bits.
absl::Status QuantizeSynthetic(SyntheticGraph& synthetic, bool activations_too, DType weights);

// Its training step, with Adam's update.
absl::Status TrainSynthetic(SyntheticGraph& synthetic);

}  // namespace grapnel

#endif  // GRAPNEL_CALIBRATION_SYNTHETIC_VARIANTS_H_
