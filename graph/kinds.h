#ifndef GRAPNEL_GRAPH_KINDS_H_
#define GRAPNEL_GRAPH_KINDS_H_

#include <string_view>

// The functions that elementwise ops and reductions compute. GPU kernels include this too.

namespace grapnel {

enum class ElementTypes { kReals, kIntegers, kNumbers, kBooleans, kAny };

// The cheapest way in which the CPU computes a function.
enum class Lowering {
  kClamp,       // In a product's epilogue, while the sums are still in registers.
  kActivation,  // In a product's epilogue, as a pass over its results.
  kVectorLoop,
  kScalarLoop,  // On the reference kernels.
};

// One row for each function. The reference and the GPU kernels do not compile until they have a
// case for it, and tests hold the CPU's to them. The names are released, and the order means
// nothing.
//
// Columns: the enumerator, its name, what it takes, its lowering, and about how many vector
// instructions it adds to a loop.
// clang-format off
#define GRAPNEL_UNARY_KINDS(row)                             \
  row(kIdentity,   "none",       kNumbers,  kClamp,      0)  \
  row(kRelu,       "relu",       kNumbers,  kClamp,      0)  \
  row(kRelu6,      "relu6",      kNumbers,  kClamp,      0)  \
  row(kLeakyRelu,  "leaky_relu", kReals,    kActivation, 5)  \
  row(kElu,        "elu",        kReals,    kActivation, 12) \
  row(kSigmoid,    "sigmoid",    kReals,    kActivation, 12) \
  row(kTanh,       "tanh",       kReals,    kActivation, 12) \
  row(kSwish,      "swish",      kReals,    kActivation, 12) \
  row(kHardSwish,  "hard_swish", kReals,    kActivation, 5)  \
  row(kGelu,       "gelu",       kReals,    kActivation, 20) \
  row(kGeluTanh,   "gelu_tanh",  kReals,    kActivation, 15) \
  row(kSelu,       "selu",       kReals,    kVectorLoop, 12) \
  row(kSoftplus,   "softplus",   kReals,    kVectorLoop, 12) \
  row(kSqrt,       "sqrt",       kReals,    kVectorLoop, 12) \
  row(kRsqrt,      "rsqrt",      kReals,    kVectorLoop, 12) \
  row(kReciprocal, "reciprocal", kReals,    kVectorLoop, 12) \
  row(kExp,        "exp",        kReals,    kVectorLoop, 12) \
  row(kLog,        "log",        kReals,    kScalarLoop, 12) \
  row(kErf,        "erf",        kReals,    kVectorLoop, 12) \
  row(kSin,        "sin",        kReals,    kVectorLoop, 12) \
  row(kCos,        "cos",        kReals,    kVectorLoop, 12) \
  row(kTan,        "tan",        kReals,    kScalarLoop, 12) \
  row(kAsin,       "asin",       kReals,    kScalarLoop, 12) \
  row(kAcos,       "acos",       kReals,    kScalarLoop, 12) \
  row(kAtan,       "atan",       kReals,    kScalarLoop, 12) \
  row(kSinh,       "sinh",       kReals,    kScalarLoop, 12) \
  row(kCosh,       "cosh",       kReals,    kScalarLoop, 12) \
  row(kAsinh,      "asinh",      kReals,    kScalarLoop, 12) \
  row(kAcosh,      "acosh",      kReals,    kScalarLoop, 12) \
  row(kAtanh,      "atanh",      kReals,    kScalarLoop, 12) \
  row(kLog1p,      "log1p",      kReals,    kScalarLoop, 12) \
  row(kExpm1,      "expm1",      kReals,    kScalarLoop, 12) \
  row(kFloor,      "floor",      kReals,    kVectorLoop, 0)  \
  row(kCeil,       "ceil",       kReals,    kVectorLoop, 0)  \
  row(kRound,      "round",      kReals,    kVectorLoop, 0)  \
  row(kAbs,        "abs",        kNumbers,  kVectorLoop, 0)  \
  row(kNeg,        "neg",        kNumbers,  kVectorLoop, 0)  \
  row(kSign,       "sign",       kNumbers,  kVectorLoop, 0)  \
  row(kSquare,     "square",     kNumbers,  kVectorLoop, 0)  \
  row(kNot,        "not",        kBooleans, kScalarLoop, 0)

// The last column says whether it gives booleans. The gradients take (dy, x), except elu_grad
// (dy, y), and sigmoid_grad and tanh_grad (y, dy). mul_no_nan and div_no_nan give zero wherever the
// second operand is zero.
#define GRAPNEL_BINARY_KINDS(row)                                              \
  row(kAdd,               "add",                kNumbers,  kVectorLoop, false) \
  row(kSub,               "sub",                kNumbers,  kVectorLoop, false) \
  row(kMul,               "mul",                kNumbers,  kVectorLoop, false) \
  row(kDiv,               "div",                kNumbers,  kVectorLoop, false) \
  row(kFloorDiv,          "floor_div",          kNumbers,  kScalarLoop, false) \
  row(kFloorMod,          "floor_mod",          kNumbers,  kScalarLoop, false) \
  row(kPow,               "pow",                kNumbers,  kScalarLoop, false) \
  row(kMax,               "max",                kNumbers,  kVectorLoop, false) \
  row(kMin,               "min",                kNumbers,  kVectorLoop, false) \
  row(kSquaredDifference, "squared_difference", kNumbers,  kVectorLoop, false) \
  row(kMulNoNan,          "mul_no_nan",         kReals,    kVectorLoop, false) \
  row(kDivNoNan,          "div_no_nan",         kReals,    kVectorLoop, false) \
  row(kReluGrad,          "relu_grad",          kReals,    kVectorLoop, false) \
  row(kRelu6Grad,         "relu6_grad",         kReals,    kVectorLoop, false) \
  row(kLeakyReluGrad,     "leaky_relu_grad",    kReals,    kVectorLoop, false) \
  row(kEluGrad,           "elu_grad",           kReals,    kVectorLoop, false) \
  row(kSigmoidGrad,       "sigmoid_grad",       kReals,    kVectorLoop, false) \
  row(kTanhGrad,          "tanh_grad",          kReals,    kVectorLoop, false) \
  row(kBitAnd,            "bit_and",            kIntegers, kScalarLoop, false) \
  row(kBitOr,             "bit_or",             kIntegers, kScalarLoop, false) \
  row(kBitXor,            "bit_xor",            kIntegers, kScalarLoop, false) \
  row(kShiftLeft,         "shift_left",         kIntegers, kScalarLoop, false) \
  row(kShiftRight,        "shift_right",        kIntegers, kScalarLoop, false) \
  row(kEqual,             "equal",              kAny,      kScalarLoop, true)  \
  row(kNotEqual,          "not_equal",          kAny,      kScalarLoop, true)  \
  row(kLess,              "less",               kNumbers,  kScalarLoop, true)  \
  row(kLessEqual,         "less_equal",         kNumbers,  kScalarLoop, true)  \
  row(kGreater,           "greater",            kNumbers,  kScalarLoop, true)  \
  row(kGreaterEqual,      "greater_equal",      kNumbers,  kScalarLoop, true)  \
  row(kAnd,               "and",                kBooleans, kScalarLoop, true)  \
  row(kOr,                "or",                 kBooleans, kScalarLoop, true)
// clang-format on

#define GRAPNEL_ENUMERATOR(enumerator, ...) enumerator,
enum class UnaryKind { GRAPNEL_UNARY_KINDS(GRAPNEL_ENUMERATOR) };
enum class BinaryKind { GRAPNEL_BINARY_KINDS(GRAPNEL_ENUMERATOR) };
#undef GRAPNEL_ENUMERATOR

#define GRAPNEL_NAME(enumerator, name, ...) " " name
constexpr std::string_view EnumNames(UnaryKind) {
  return std::string_view(GRAPNEL_UNARY_KINDS(GRAPNEL_NAME)).substr(1);
}
constexpr std::string_view EnumNames(BinaryKind) {
  return std::string_view(GRAPNEL_BINARY_KINDS(GRAPNEL_NAME)).substr(1);
}
#undef GRAPNEL_NAME

struct UnaryProperties {
  ElementTypes takes;
  Lowering lowering;
  int instructions;
};
struct BinaryProperties {
  ElementTypes takes;
  Lowering lowering;
  bool is_predicate;
};

#define GRAPNEL_PROPERTIES(enumerator, name, takes, lowering, last) \
  {ElementTypes::takes, Lowering::lowering, last},
inline constexpr UnaryProperties kUnaryProperties[] = {GRAPNEL_UNARY_KINDS(GRAPNEL_PROPERTIES)};
inline constexpr BinaryProperties kBinaryProperties[] = {GRAPNEL_BINARY_KINDS(GRAPNEL_PROPERTIES)};
#undef GRAPNEL_PROPERTIES

constexpr UnaryProperties Properties(UnaryKind kind) {
  return kUnaryProperties[static_cast<int>(kind)];
}
constexpr BinaryProperties Properties(BinaryKind kind) {
  return kBinaryProperties[static_cast<int>(kind)];
}
constexpr bool IsClamp(UnaryKind kind) { return Properties(kind).lowering == Lowering::kClamp; }
constexpr bool IsActivation(UnaryKind kind) {
  return IsClamp(kind) || Properties(kind).lowering == Lowering::kActivation;
}
constexpr bool IsPredicate(BinaryKind kind) { return Properties(kind).is_predicate; }

enum class ReduceKind { kSum, kMean, kProd, kMax, kMin, kAll, kAny };
constexpr std::string_view EnumNames(ReduceKind) {
  return "reduce_sum reduce_mean reduce_prod reduce_max reduce_min reduce_all reduce_any";
}

constexpr bool IsLogical(ReduceKind kind) {
  return kind == ReduceKind::kAll || kind == ReduceKind::kAny;
}

enum class PadMode { kConstant, kReflect, kSymmetric };
constexpr std::string_view EnumNames(PadMode) { return "constant reflect symmetric"; }

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_KINDS_H_
