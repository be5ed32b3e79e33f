#ifndef GRAPNEL_GRAPH_INFER_RULES_H_
#define GRAPNEL_GRAPH_INFER_RULES_H_

#include <optional>
#include <string_view>
#include <vector>

#include "base/overloaded.h"
#include "base/status.h"
#include "graph/facts.h"
#include "graph/ops.h"

namespace grapnel::infer {

using Inferred = absl::StatusOr<std::vector<Facts>>;

// Checks how many operands there are, and their element types. The rules below assume it passed.
absl::Status CheckSignature(const Op& op, const Operands& in);

// Each is empty for the ops of other families. They leave epilogues to the caller.
std::optional<Inferred> Elementwise(const Op& op, const Operands& in);
std::optional<Inferred> ShapeArithmetic(const Op& op, const Operands& in);
std::optional<Inferred> Reshaping(const Op& op, const Operands& in);
std::optional<Inferred> Movement(const Op& op, const Operands& in);
std::optional<Inferred> Network(const Op& op, const Operands& in);

inline Inferred One(DType dtype, Shape shape, std::optional<Dims> tracked = std::nullopt) {
  return std::vector<Facts>{{{dtype, std::move(shape)}, std::move(tracked)}};
}

// The shape that an index vector lists.
inline Shape ListedShape(const Facts& list) {
  const std::optional<Dims> elements = list.Elements();
  return elements ? Shape(*elements) : Shape();
}

// Checks `actual` against `expected`, and gives what the two say together.
inline absl::StatusOr<Shape> Expect(std::string_view what, const Shape& actual,
                                    const Shape& expected) {
  if (actual.Contradicts(expected)) {
    return Invalid(what, " is ", actual.ToString(), ", but must be ", expected.ToString());
  }
  return Refine(actual, expected);
}

// The single index in `facts`, if it is known.
inline absl::StatusOr<std::optional<int64_t>> OneIndex(std::string_view what, const Facts& facts) {
  if (facts.shape().elements().Contradicts(1)) {
    return Invalid(what, " must be one number, not ", facts.shape().ToString());
  }
  const std::optional<Ints> values = facts.KnownInts();
  return values ? std::optional(values->front()) : std::nullopt;
}

}  // namespace grapnel::infer

#endif  // GRAPNEL_GRAPH_INFER_RULES_H_
