// Answers the questions of infer.h and op_traits.h from each op's descriptor.

#include <limits>

#include "base/enum_names.h"
#include "graph/descriptors/boundary.h"
#include "graph/descriptors/collectives.h"
#include "graph/descriptors/elementwise.h"
#include "graph/descriptors/experts.h"
#include "graph/descriptors/indexed.h"
#include "graph/descriptors/lists.h"
#include "graph/descriptors/movement.h"
#include "graph/descriptors/network.h"
#include "graph/descriptors/quantization.h"
#include "graph/descriptors/reductions.h"
#include "graph/descriptors/reshaping.h"
#include "graph/descriptors/searches.h"
#include "graph/descriptors/shape_arithmetic.h"
#include "graph/descriptors/signals.h"
#include "graph/descriptors/training.h"

namespace grapnel {
namespace {

using descriptors::Expect;

auto Ask(const Op& op, const Operands& in, auto question) {
  return std::visit(
      [&]<typename SomeOp>(const SomeOp& typed) {
        return question(descriptors::Descriptor<SomeOp>{{typed, in}});
      },
      op);
}

bool Takes(char letter, DType type) {
  switch (letter) {
    case 'T':
      return type != DType::kUnknown;
    case 'N':
      return IsFloat(type) || IsInteger(type);
    case 'I':
      return IsInteger(type);
    case 'F':
    case 'f':
      return IsFloat(type);
    case 'Q':
      return IsFloat(type) || type == DType::kQI8;
    case 'i':
      return IsIndex(type);
    case 'b':
      return type == DType::kBool;
    default:
      return true;
  }
}

absl::Status CheckSignature(const Op& op, const Operands& in) {
  std::string letters = Ask(op, in, [](const auto& descriptor) { return descriptor.Signature(); });
  if (const Epilogue* epilogue = EpilogueOf(op)) {
    letters.append(epilogue->bias, 'f').append(epilogue->side, 'T');
    letters.append(epilogue->scale + epilogue->side_scale, 'f');
  }
  if (letters.size() != in.size()) {
    return Invalid(OpName(op), " takes ", letters.size(), " operands, but has ", in.size());
  }
  std::optional<DType> shared;
  for (int i = 0; i < in.size(); ++i) {
    const DType type = in[i].dtype();
    if (letters[i] != 'a' && (letters[i] == 'l') != in[i].type.is_list())
      return Unsupported(OpName(op), " does not take ", in[i].type.ToString(), " as operand ", i);
    if (!Takes(letters[i], type)) {
      return Unsupported(OpName(op), " does not take ", NameOf(type), " as operand ", i);
    }
    if (letters[i] >= 'a') continue;
    if (shared && type != *shared) {
      return Invalid("operands of types ", NameOf(*shared), " and ", NameOf(type), " do not mix");
    }
    shared = type;
  }
  return absl::OkStatus();
}

absl::Status CheckEpilogue(const Op& op, const Operands& in, const Shape& output) {
  const Epilogue* epilogue = EpilogueOf(op);
  if (epilogue == nullptr || epilogue->empty()) return absl::OkStatus();
  if (!IsActivation(epilogue->activation)) return Invalid("its activation cannot be fused");
  if ((epilogue->side_scale && !epilogue->side) || (epilogue->lazy_side && !epilogue->side_scale)) {
    return Invalid("a side input and its scale are set inconsistently");
  }
  if (Holds<op::BatchNorm>(op) && epilogue->operand_count() != epilogue->side) {
    return Invalid("batch norm fuses only a side input and an activation");
  }
  if (output.rank() == 0) return Invalid("a scalar has no channels");
  const Layout layout = LayoutOf(op);
  const Dim channels =
      output[ChannelAxis(layout, output.rank())] * (layout == Layout::kPacked4 ? 4 : 1);
  const EpilogueOperands at = LocateEpilogue(op, in.size());
  if (at.bias >= 0) {
    RETURN_IF_ERROR(Expect("the bias", in[at.bias].shape(), Shape::Vector(channels)).status());
  }
  if (at.scale >= 0 && in[at.scale].shape().elements().Contradicts(1)) {
    RETURN_IF_ERROR(Expect("the scale", in[at.scale].shape(), Shape::Vector(channels)).status());
  }
  if (at.side_scale >= 0 && in[at.side_scale].shape().elements().Contradicts(1)) {
    return Invalid("the side input's scale must be one number");
  }
  if (at.side < 0 || (epilogue->lazy_side && in[at.side_scale].KnownScalar().value_or(0) == 0)) {
    return absl::OkStatus();
  }
  return Expect("the side input", in[at.side].shape(), output).status();
}

// Forgets what overflowed. Symbols stand for sizes, so a symbolic element may not be negative.
void SanitizeTracked(Facts& facts) {
  if (!facts.tracked) return;
  if (!IsIndex(facts.dtype()) || facts.tracked->size() > kMaxTrackedElements ||
      facts.shape().elements() != std::ssize(*facts.tracked)) {
    facts.tracked.reset();
    return;
  }
  if (facts.constant) return;
  const int64_t limit =
      facts.dtype() == DType::kI32 ? std::numeric_limits<int32_t>::max() : kSaturated - 1;
  for (Dim& element : *facts.tracked) {
    if (element.value() > limit || element.value() < (element.known() ? -limit : 1))
      element = Dim();
  }
}

// Carries tracked elements through the op's views.
void Track(const Op& op, const Operands& in, std::vector<Facts>& out) {
  std::vector<Type> types;
  for (const Facts& facts : out) {
    if (!IsIndex(facts.dtype()) || !facts.shape().Validate().ok() || !facts.Elements()) return;
    if (!facts.type.is_static()) return;
    types.push_back(facts.type);
  }
  for (int i = 0; i < in.size(); ++i) {
    if (!in[i].shape().is_static()) return;
  }
  const std::optional<Rearrangement> moved = AsRearrangement(op, in, types);
  if (!moved || !in[moved->source].tracked) return;
  for (size_t i = 0; i < out.size(); ++i) {
    Dims& elements = out[i].tracked.emplace(types[i].shape.elements().value());
    for (size_t j = 0; j < elements.size(); ++j) {
      elements[j] = (*in[moved->source].tracked)[moved->outputs[i].At(j)];
    }
  }
}

// Each step of an epilogue costs what it would as an op of its own.
int64_t EpilogueSteps(const Op& op, const Operands& in, const Type& output) {
  const Epilogue* epilogue = EpilogueOf(op);
  if (epilogue == nullptr) return 0;
  const int side = LocateEpilogue(op, in.size()).side;
  const bool reads_side = side >= 0 && in[side].shape() == output.shape;
  return descriptors::Per(output, epilogue->scale + epilogue->bias +
                                      (epilogue->activation != UnaryKind::kIdentity) +
                                      (reads_side ? 1 + epilogue->side_scale : 0));
}

}  // namespace

absl::StatusOr<std::vector<Facts>> Infer(const Op& op, const Operands& in) {
  RETURN_IF_ERROR(CheckSignature(op, in));
  ASSIGN_OR_RETURN(std::vector<Facts> out,
                   Ask(op, in, [](const auto& descriptor) { return descriptor.Infer(); }));
  for (const Facts& facts : out) RETURN_IF_ERROR(facts.shape().Validate());
  if (AccessOf(op) != Access::kNone && !IsView(op)) Track(op, in, out);
  std::ranges::for_each(out, SanitizeTracked);
  if (!out.empty()) RETURN_IF_ERROR(CheckEpilogue(op, in, out[0].shape()));
  return out;
}

Operations CountOperations(const Op& op, const Operands& in, const std::vector<Type>& out) {
  Operations count = Ask(op, in, [&](const auto& descriptor) { return descriptor.Count(out); });
  if (!out.empty()) count.steps = SaturatingAdd(count.steps, EpilogueSteps(op, in, out[0]));
  return count;
}

absl::Status Backward::Differentiate(const Op& op) {
  Operands operands;
  for (const Value* value : in_) operands.push_back(value->facts);
  const bool has_gradient = Ask(op, operands, [&](const auto& descriptor) {
    if constexpr (requires { descriptor.Gradient(*this); }) {
      if (IsFused(op) && !Holds<op::Composite>(op)) return false;
      descriptor.Gradient(*this);
      return true;
    }
    return false;
  });
  return has_gradient ? build_.status() : Unsupported("it has no gradient");
}

Access AccessOf(const Op& op) {
  return Ask(op, {}, [](const auto& descriptor) { return descriptor.Reads(); });
}

}  // namespace grapnel
