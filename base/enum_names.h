#ifndef GRAPNEL_BASE_ENUM_NAMES_H_
#define GRAPNEL_BASE_ENUM_NAMES_H_

#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"

namespace grapnel {

// An enum gets names by declaring `EnumNames(Enum)` beside it: one word per enumerator, in order.
template <typename Enum>
const std::vector<std::string_view>& AllNames() {
  static const auto* const names =
      new std::vector<std::string_view>(absl::StrSplit(EnumNames(Enum{}), ' '));
  return *names;
}

template <typename Enum>
std::string_view NameOf(Enum value) {
  return AllNames<Enum>()[static_cast<size_t>(value)];
}

template <typename Enum>
std::optional<Enum> EnumNamed(std::string_view name) {
  const std::vector<std::string_view>& names = AllNames<Enum>();
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

}  // namespace grapnel

#endif  // GRAPNEL_BASE_ENUM_NAMES_H_
