#ifndef GRAPNEL_BASE_STATUS_H_
#define GRAPNEL_BASE_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace grapnel {

// The input is wrong.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The input may be right, but this code does not handle it. Callers often have another way.
template <typename... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// Says where a failure happened: "place: message".
template <typename... Parts>
absl::Status Within(const absl::Status& status, const Parts&... place) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place..., ": ", status.message())};
}

template <typename T, typename... Parts>
absl::StatusOr<T> Within(absl::StatusOr<T> result, const Parts&... place) {
  if (result.ok()) return result;
  return Within(result.status(), place...);
}

}  // namespace grapnel

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status returned_status = (expression); !returned_status.ok()) \
      return returned_status;                                               \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GRAPNEL_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return std::move(result).status();       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define GRAPNEL_JOIN_EXPANDED(a, b) a##b
#define GRAPNEL_JOIN(a, b) GRAPNEL_JOIN_EXPANDED(a, b)
#define ASSIGN_OR_RETURN(target, expression) \
  GRAPNEL_ASSIGN_OR_RETURN(GRAPNEL_JOIN(result_at_, __LINE__), target, expression)

#endif  // GRAPNEL_BASE_STATUS_H_
