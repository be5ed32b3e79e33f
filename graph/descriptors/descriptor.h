#ifndef GRAPNEL_GRAPH_DESCRIPTORS_DESCRIPTOR_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_DESCRIPTOR_H_

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"
#include "base/overloaded.h"
#include "base/status.h"
#include "graph/editing/backward.h"
#include "graph/infer.h"
#include "graph/op_traits.h"

// All that the graph knows of an op stands in its Descriptor, which has these members:
//
//   Reads()      How much of its operands it reads. It comes from one of the bases below.
//   Signature()  Its operands' element types.
//   Infer()      The facts about its outputs, once the signature has been checked.
//   Count(out)   Its arithmetic, for static types.
//
// They leave any epilogue to dispatch.cc. That file does not compile if an op lacks one of them.
//
// An op that can be trained through also has Gradient(b), which adds the nodes that give each real
// operand's gradient from those of the outputs.

namespace grapnel::descriptors {

template <typename SomeOp>
struct Descriptor;

using Inferred = absl::StatusOr<std::vector<Facts>>;
using Types = std::vector<Type>;

// One letter per operand. Capitals share one type: T is any known type, N a number, F a real, and
// Q a real or a quantized int8. The others stand alone: i is an index, b a bool, f a real, l a
// list, a anything. I is an integer of the shared type.
using Letters = std::string;

template <typename SomeOp, Access kAccess, bool kComputes = false>
struct OpInUse {
  const SomeOp& op;
  const Operands& in;

  Access Reads() const { return kAccess; }
  // An op that computes has no default count, so that none is priced at zero by oversight.
  Operations Count(const Types&) const
    requires(!kComputes)
  {
    return {};
  }
  // For at least one operand, and all but `others`.
  Letters Many(char letter, int others = 0) const {
    return Letters(std::max(in.size() - others, 1), letter);
  }
};

template <typename SomeOp>
using Computation = OpInUse<SomeOp, Access::kAll, /*kComputes=*/true>;
template <typename SomeOp>
using Copy = OpInUse<SomeOp, Access::kAll>;
template <typename SomeOp>
using Selection = OpInUse<SomeOp, Access::kPartOfFirst>;
template <typename SomeOp>
using ShapeQuery = OpInUse<SomeOp, Access::kShapes>;
template <typename SomeOp>
using View = OpInUse<SomeOp, Access::kView>;
template <typename SomeOp>
using Marker = OpInUse<SomeOp, Access::kNone>;

// So many for each element.
inline int64_t Per(const Type& type, int64_t count) {
  return SaturatingMul(type.shape.elements().value(), count);
}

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

inline Inferred LikeFirst(const Operands& in) { return One(in[0].dtype(), in[0].shape()); }

inline absl::StatusOr<Dim> Channels(const Shape& shape, Layout layout) {
  if (layout == Layout::kPacked4) return Unsupported("a packed layout");
  if (shape.ranked() && shape.rank() < (layout == Layout::kChannelsLast ? 1 : 2)) {
    return Invalid("shape ", shape.ToString(), " has no channel axis");
  }
  return shape[ChannelAxis(layout, shape.rank())];
}

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_DESCRIPTOR_H_
