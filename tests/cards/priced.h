#ifndef GRAPNEL_TESTS_CARDS_PRICED_H_
#define GRAPNEL_TESTS_CARDS_PRICED_H_

#include <map>
#include <memory>
#include <string>

#include "costs/devices/cards.h"
#include "costs/estimator.h"
#include "tests/support/harness.h"

namespace grapnel::testing {

inline Device CardIn(const std::string& name, Runtime runtime,
                     Precision precision = Precision::kBf16) {
  static auto* const profiles = new std::map<std::string, std::shared_ptr<const Profile>>;
  if (!profiles->contains(name))
    profiles->emplace(name, std::make_shared<Profile>(BuiltInProfile(name).value()));
  Device device = DeviceOf(KnownCards().at(name), precision);
  device.profile = profiles->at(name), device.runtime = runtime;
  return device;
}

// The graph as it is written. Of its nodes, only the prices may be read.
inline GraphCost PriceText(const std::string& text, const Device& device) {
  Graph graph = Parse(text);
  // An input whose name starts with w stands for weights, which then take no memory.
  for (Node* input : graph.NodesOf<op::Input>()) {
    if (!input->name().starts_with('w')) continue;
    const Type type = input->output()->facts.type;
    graph.SetOp(input, op::Constant{Tensor::Stripped(type.dtype, type.shape.sizes()).value()});
  }
  EXPECT_TRUE(graph.Reinfer().ok());
  return Estimator(device, Estimator::kLeaveUnpriced).Price(graph).value();
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_CARDS_PRICED_H_
