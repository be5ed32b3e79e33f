#ifndef GRAPNEL_GRAPH_TYPES_DTYPE_H_
#define GRAPNEL_GRAPH_TYPES_DTYPE_H_

#include <cstdint>
#include <string_view>

#include "graph/types/bf16.h"

namespace grapnel {

// kUnknown is the type of what only opaque nodes produce and read. kQI8 is a quantized int8.
// The numbers are those of the C interface, so new types go last.
// clang-format off
enum class DType {
  kUnknown, kBool, kI8, kI16, kI32, kI64, kU8, kU16, kF16, kF32, kF64, kQI8, kU32, kU64, kBf16,
  kI4, kU4,
};
// clang-format on
constexpr std::string_view EnumNames(DType) {
  return "unknown bool i8 i16 i32 i64 u8 u16 f16 f32 f64 qi8 u32 u64 bf16 i4 u4";
}

// The reals of 16 bits, which are computed in f32.
constexpr bool IsHalf(DType type) { return type == DType::kF16 || type == DType::kBf16; }
constexpr bool IsFloat(DType type) {
  return IsHalf(type) || type == DType::kF32 || type == DType::kF64;
}
// Files hold two of these in a byte, and a Tensor one. They are only moved, cast and dequantized.
constexpr bool IsNibble(DType type) { return type == DType::kI4 || type == DType::kU4; }
constexpr bool IsByte(DType type) { return type == DType::kI8 || type == DType::kU8; }
constexpr bool IsInteger(DType type) {
  return !IsFloat(type) && !IsNibble(type) && type != DType::kUnknown && type != DType::kBool &&
         type != DType::kQI8;
}
constexpr bool IsIndex(DType type) { return type == DType::kI32 || type == DType::kI64; }

// Calls `visit` with a zero of the C++ type that stores `type`.
template <typename Visitor>
decltype(auto) VisitStorage(DType type, Visitor&& visit) {
  switch (type) {
    case DType::kI8:
    case DType::kQI8:
    case DType::kI4:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kU32:
      return visit(uint32_t{});
    case DType::kU64:
      return visit(uint64_t{});
    case DType::kBf16:
      return visit(Bf16{});
    case DType::kF16:
      return visit(_Float16{});
    case DType::kF32:
      return visit(float{});
    case DType::kF64:
      return visit(double{});
    default:
      return visit(uint8_t{});
  }
}

inline int64_t SizeOf(DType type) {
  return VisitStorage(type, [](auto zero) -> int64_t { return sizeof(zero); });
}

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_DTYPE_H_
