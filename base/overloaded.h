#ifndef GRAPNEL_BASE_OVERLOADED_H_
#define GRAPNEL_BASE_OVERLOADED_H_

#include <cstddef>
#include <optional>
#include <type_traits>
#include <variant>

namespace grapnel {

// Joins lambdas into one visitor for std::visit.
template <typename... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};

template <typename T, typename... Options>
concept OneOf = (std::is_same_v<std::remove_cvref_t<T>, Options> || ...);

// The position of `T` among a variant's types, or their count if it is none of them.
template <typename T, typename Variant>
constexpr size_t kIndexIn = 0;
template <typename T, typename... Types>
constexpr size_t kIndexIn<T, std::variant<Types...>> = [] {
  constexpr bool kIsSame[] = {std::is_same_v<T, Types>..., true};
  size_t index = 0;
  while (!kIsSame[index]) ++index;
  return index;
}();

// Visits with a visitor that handles only some alternatives. Empty for the others.
template <typename Result, typename Visitor, typename Variant>
std::optional<Result> VisitIfHandled(Visitor&& visitor, const Variant& variant) {
  return std::visit(
      [&](const auto& alternative) -> std::optional<Result> {
        if constexpr (requires { visitor(alternative); }) return visitor(alternative);
        return std::nullopt;
      },
      variant);
}

}  // namespace grapnel

#endif  // GRAPNEL_BASE_OVERLOADED_H_
