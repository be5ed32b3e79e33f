#ifndef GRAPNEL_COSTS_GPU_LAUNCH_PRICER_H_
#define GRAPNEL_COSTS_GPU_LAUNCH_PRICER_H_

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "costs/estimator.h"
#include "costs/gpu/runtime_fit.h"
#include "plan/runtimes/runtime_table.h"

namespace grapnel {

// Prices what a runtime launches for each node of one graph. A model's layers repeat, so it
// remembers the prices that take long to work out. Its arguments must outlive it.
class LaunchPricer {
 public:
  LaunchPricer(const Device& device, const CardTypes& types, const RuntimeFit& fit,
               bool weights_stay_cached);

  // For a plannable node. Its kernels are added to `parts`.
  Cost Price(const Node& node, const NodeLaunches& launched, RunParts& parts);

 private:
  struct Priced {
    Cost cost{.basis = Basis::kCalibrated};
    absl::InlinedVector<std::pair<CardKernel, double>, 2> kernels;
  };

  Priced PriceAnew(const Node& node, const NodeLaunches& launched) const;
  Demand DemandOf(const Node& node, const NodeLaunches& launched, const Work& work) const;
  bool RunsOnEngine(CardKernel kernel) const;
  Arithmetic ArithmeticFor(CardKernel kernel) const;
  Arithmetic WideArithmetic() const;
  double ColdBytes(const CardLaunch& launch) const;
  void AddKernel(const Demand& demand, CardKernel kernel, double factor, Priced& priced) const;
  void AddCollective(const Node& node, const CardLaunch& launch, Priced& priced) const;

  const Device& device_;
  const CardTypes& types_;
  const RuntimeFit& fit_;
  double card_factor_;
  bool weights_stay_cached_;
  bool is_for_language_;
  absl::flat_hash_map<std::vector<double>, Priced> remembered_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_LAUNCH_PRICER_H_
