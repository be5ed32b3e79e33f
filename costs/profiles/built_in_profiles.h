#ifndef GRAPNEL_COSTS_PROFILES_BUILT_IN_PROFILES_H_
#define GRAPNEL_COSTS_PROFILES_BUILT_IN_PROFILES_H_

#include <map>
#include <string_view>

namespace grapnel {

// The text of each JSON file in costs/cards, and in costs/profiles, by its name.
const std::map<std::string_view, std::string_view>& BuiltInCards();
const std::map<std::string_view, std::string_view>& BuiltInProfiles();

// The build works it out, here where a change to it recompiles little.
int HashOfCpuKernels();

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_PROFILES_BUILT_IN_PROFILES_H_
