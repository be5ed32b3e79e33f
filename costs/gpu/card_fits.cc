#include "costs/gpu/card_fits.h"

#include "costs/devices/cards.h"

namespace grapnel {
namespace {

// Tensor cores behave alike in every type, once the physics has its rate and its width.
const Fit* OnTheSameUnits(const Profile::Fits& fits, KernelClass kind, Arithmetic arithmetic) {
  using enum Arithmetic;
  const bool is_fp32 = PooledArithmetic(arithmetic) == kFp32;
  for (const Arithmetic near : {arithmetic, is_fp32 ? kFp32 : kBf16, is_fp32 ? kFp32 : kFp16}) {
    if (const auto found = fits.find({kind, near}); found != fits.end()) return &found->second;
  }
  return nullptr;
}

// A kernel that only streams through memory is like an elementwise one, in any type.
const Fit* NearestFit(const Profile::Fits& fits, KernelClass kind, Arithmetic arithmetic) {
  const Fit* fit = OnTheSameUnits(fits, kind, arithmetic);
  if (fit != nullptr || MultipliesMatrices(kind) || kind == KernelClass::kCollective) return fit;
  return OnTheSameUnits(fits, KernelClass::kElementwise, Arithmetic::kFp32);
}

}  // namespace

bool MultipliesMatrices(KernelClass kind) {
  return kind == KernelClass::kConv || kind == KernelClass::kMatMul ||
         kind == KernelClass::kAttention || kind == KernelClass::kDecode ||
         kind == KernelClass::kLinear || kind == KernelClass::kExperts;
}

const Fit& PlainPhysics() {
  static const Fit* const unfitted = new Fit;
  return *unfitted;
}

Arithmetic PooledArithmetic(Arithmetic arithmetic) {
  using enum Arithmetic;
  return arithmetic == kFp32 || arithmetic == kFp16Pseudo ? kFp32 : kBf16;
}

bool IsPricedAsMatMul(const Profile::Key& key) {
  return key.first == KernelClass::kConv && PooledArithmetic(key.second) != Arithmetic::kFp32;
}

const Fit& NearestSharedFit(const Profile::Fits& shared, const Profile::Key& key) {
  const Fit* fit =
      NearestFit(shared, IsPricedAsMatMul(key) ? KernelClass::kMatMul : key.first, key.second);
  return fit != nullptr ? *fit : PlainPhysics();
}

ChosenFit ChooseCardFit(const Profile& profile, const Demand& demand) {
  if (IsFittedSmoothly(demand.kind)) return ChooseSmoothFit(profile, demand);
  const Fit* own = NearestFit(profile.fits, demand.kind, demand.arithmetic);
  const bool is_of_class = own == OnTheSameUnits(profile.fits, demand.kind, demand.arithmetic);
  const auto covers = [&] {
    return is_of_class && own->Covers(demand) &&
           FastestAlgorithm(*own, demand).total_us() >= own->shortest_us;
  };
  if (own != nullptr && (own->level == 0 || covers()))
    return {own, 1, profile.fits.contains({demand.kind, demand.arithmetic}) && !own->borrowed};
  return {&NearestSharedFit(SharedFits(), {demand.kind, demand.arithmetic}),
          own != nullptr ? own->level : 1};
}

ChosenFit ChooseRunFit(const Profile& profile, const Demand& demand) {
  const Fit* own = NearestFit(profile.fits, demand.kind, demand.arithmetic);
  if (own == nullptr && !IsFittedSmoothly(demand.kind)) return {&PlainPhysics()};
  const ChosenFit chosen = ChooseCardFit(profile, demand);
  const bool streams = !MultipliesMatrices(demand.kind) && !IsFittedSmoothly(demand.kind);
  return streams && !chosen.is_exact && HasPublicTimings(profile) ? ChosenFit{&PlainPhysics()}
                                                                  : chosen;
}

bool IsFittedSmoothly(KernelClass kind) {
  return kind == KernelClass::kLinear || kind == KernelClass::kExperts ||
         kind == KernelClass::kCollective;
}

ChosenFit ChooseSmoothFit(const Profile& profile, const Demand& demand) {
  if (!MultipliesMatrices(demand.kind) && !IsFittedSmoothly(demand.kind)) return {&PlainPhysics()};
  const Profile::Key key = {demand.kind, demand.arithmetic};
  // A fit in 16 bits knows nothing of the narrow kernels, which the shared one has seen.
  const bool is_half = demand.arithmetic == Arithmetic::kFp16;
  for (const Arithmetic near : {demand.arithmetic, is_half ? Arithmetic::kBf16 : key.second}) {
    if (const auto own = profile.fits.find({demand.kind, near}); own != profile.fits.end())
      return {&own->second, 1, !own->second.borrowed};
  }
  return {&NearestSharedFit(SharedFits(), key)};
}

}  // namespace grapnel
