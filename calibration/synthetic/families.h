#ifndef GRAPNEL_CALIBRATION_SYNTHETIC_FAMILIES_H_
#define GRAPNEL_CALIBRATION_SYNTHETIC_FAMILIES_H_

#include "calibration/synthetic/layers.h"

// Each function draws one random graph of a family, in fp32 and as an exporter would write it.

namespace grapnel {

using Drawn = absl::StatusOr<SyntheticGraph>;

template <typename Layers>
Drawn DrawWith(const DrawingSpace& space, void (Layers::*draw)()) {
  Layers layers(space);
  (layers.*draw)();
  return std::move(layers).Finish();
}

// images.cc
Drawn DrawImageNetwork(const DrawingSpace& space);
Drawn DrawImageBlock(const DrawingSpace& space);
Drawn DrawImageStep(const DrawingSpace& space);  // With batch norms, and the gradients.
Drawn DrawLargeImage(const DrawingSpace& space);

// sequences.cc
Drawn DrawEncoder(const DrawingSpace& space);
Drawn DrawDecoder(const DrawingSpace& space);
Drawn DrawExperts(const DrawingSpace& space);
Drawn DrawRecurrence(const DrawingSpace& space);

// single_ops.cc
Drawn DrawConvolution(const DrawingSpace& space);
Drawn DrawProduct(const DrawingSpace& space);
Drawn DrawSoundOrVideo(const DrawingSpace& space);
Drawn DrawLightOps(const DrawingSpace& space);

}  // namespace grapnel

#endif  // GRAPNEL_CALIBRATION_SYNTHETIC_FAMILIES_H_
