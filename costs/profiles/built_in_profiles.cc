#include "costs/profiles/built_in_profiles.h"

namespace grapnel {

const std::map<std::string_view, std::string_view>& BuiltInCards() {
  static const auto* const cards = new std::map<std::string_view, std::string_view>{
#include "costs/built_in_cards.inc"
  };
  return *cards;
}

const std::map<std::string_view, std::string_view>& BuiltInProfiles() {
  static const auto* const profiles = new std::map<std::string_view, std::string_view>{
#include "costs/built_in_profiles.inc"
  };
  return *profiles;
}

int HashOfCpuKernels() {
  return
#include "costs/cpu_kernels_hash.inc"
      ;
}

}  // namespace grapnel
