#ifndef GRAPNEL_COSTS_GPU_CARD_FITS_H_
#define GRAPNEL_COSTS_GPU_CARD_FITS_H_

#include "costs/profiles/profile.h"

namespace grapnel {

// The fit that prices a demand, and what its time is multiplied by.
struct ChosenFit {
  const Fit* fit;
  double level = 1;
  bool is_exact = false;  // It is of this device, this class and this arithmetic.
};

// Where a card was measured on such work, that is its own fit. Elsewhere it is the one that all
// cards share, at the level that the card showed on the nearest work.
ChosenFit ChooseCardFit(const Profile& profile, const Demand& demand);

// Whether the profile's fits are of the public timings, which carry a credit, and not a user's.
inline bool HasPublicTimings(const Profile& profile) { return !profile.credit.empty(); }

// For a kernel within a run of a whole model. Where the card has no timings of such work, the
// physics alone prices published runs better than the shared fit does, which knows only older and
// larger cards.
ChosenFit ChooseRunFit(const Profile& profile, const Demand& demand);
bool MultipliesMatrices(KernelClass kind);
const Fit& PlainPhysics();

// Whether a class is fitted without trees, so that its price has no steps.
bool IsFittedSmoothly(KernelClass kind);

// For a price that must not jump where a card's measurements end: its own fit at every size, or
// else the shared one. A kernel that only streams keeps its physics.
ChosenFit ChooseSmoothFit(const Profile& profile, const Demand& demand);

// The fit of the most similar kernels, or one that leaves the physics as it is.
const Fit& NearestSharedFit(const Profile::Fits& shared, const Profile::Key& key);

// Today's convolutions on tensor cores are implicit matmuls. The only public timings of them are of
// cuDNN 7, so the cards share the fit of their matmuls instead.
bool IsPricedAsMatMul(const Profile::Key& key);

// The arithmetic under which the shared fits keep this one.
Arithmetic PooledArithmetic(Arithmetic arithmetic);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_CARD_FITS_H_
