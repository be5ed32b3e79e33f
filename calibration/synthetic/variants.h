#ifndef GRAPNEL_CALIBRATION_SYNTHETIC_VARIANTS_H_
#define GRAPNEL_CALIBRATION_SYNTHETIC_VARIANTS_H_

#include "calibration/synthetic/graphs.h"

// Other forms of a synthetic graph, which bring other kernels into a calibration.

namespace grapnel {

// Only its matmuls' weights, or also what its layers read, or every tensor between its ops.
enum class Quantized { kWeights, kLayerInputs, kAllTensors };
absl::Status QuantizeSynthetic(SyntheticGraph& synthetic, DType weights, Quantized what);

// Its training step, with Adam's update.
absl::Status TrainSynthetic(SyntheticGraph& synthetic);

}  // namespace grapnel

#endif  // GRAPNEL_CALIBRATION_SYNTHETIC_VARIANTS_H_
