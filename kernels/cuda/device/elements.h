#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_ELEMENTS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_ELEMENTS_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

// Everything in this folder compiles for the GPU and for the host, where the tests run it. A kernel
// is a struct whose operator() does the work of one thread, or of one team (see teams.h). They
// share nothing, so order is no matter. Reals are computed in float, and a tensor has fewer than
// 2^31 elements.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define GRAPNEL_DEVICE __host__ __device__ inline
#else
#define GRAPNEL_DEVICE inline
#endif

// Lanes stay in registers only if each loop over them is unrolled, however long its body.
#ifdef __CUDA_ARCH__
#define GRAPNEL_UNROLL _Pragma("unroll")
// A thread that walks through memory has only as many loads in flight as its loop is unrolled.
#define GRAPNEL_OVERLAP_LOADS _Pragma("unroll 4")
#else
#include <bit>
#define GRAPNEL_UNROLL
#define GRAPNEL_OVERLAP_LOADS
#endif

namespace grapnel::cuda {

// A number stored in kI8 is rounded and saturated.
enum class Element { kF32, kF16, kBF16, kI8, kU8, kI16, kI32, kI64 };

GRAPNEL_DEVICE int BytesOf(Element element) {
  if (element == Element::kI64) return 8;
  if (element == Element::kF32 || element == Element::kI32) return 4;
  return element == Element::kI8 || element == Element::kU8 ? 1 : 2;
}

GRAPNEL_DEVICE bool IsReal(Element element) {
  return element == Element::kF32 || element == Element::kF16 || element == Element::kBF16;
}

#ifdef __CUDA_ARCH__
GRAPNEL_DEVICE float FromHalf(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
GRAPNEL_DEVICE uint16_t ToHalf(float x) { return __half_as_ushort(__float2half_rn(x)); }
GRAPNEL_DEVICE float FromBf16(uint16_t bits) {
  return __bfloat162float(__ushort_as_bfloat16(bits));
}
GRAPNEL_DEVICE uint16_t ToBf16(float x) { return __bfloat16_as_ushort(__float2bfloat16_rn(x)); }
#else
inline float FromHalf(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline uint16_t ToHalf(float x) { return std::bit_cast<uint16_t>(static_cast<_Float16>(x)); }
inline float FromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
inline uint16_t ToBf16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
#endif

// Neighbouring elements, which the GPU moves in one access.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Lanes {
  T at[kCount];
};

// So many halves are one access of 128 bits, and so many floats two.
inline constexpr int kWide = 8;

template <int kCount>
GRAPNEL_DEVICE Lanes<float, kCount> Splat(float x) {
  Lanes<float, kCount> lanes;
  for (float& lane : lanes.at) lane = x;
  return lanes;
}

// A tensor in the GPU's memory. It is false if the operand is absent.
struct Ref {
  std::byte* data = nullptr;
  Element element = Element::kF32;

  GRAPNEL_DEVICE explicit operator bool() const { return data != nullptr; }
  template <typename T>
  GRAPNEL_DEVICE T& As(int i) const {
    return reinterpret_cast<T*>(data)[i];
  }

  // Elements kCount * i and up, as reals. An absent operand reads as `absent`.
  template <int kCount>
  GRAPNEL_DEVICE Lanes<float, kCount> Load(int i, float absent = 0) const {
    if (data != nullptr && element == Element::kF32) return As<Lanes<float, kCount>>(i);
    Lanes<float, kCount> reals{};
    if (data != nullptr && (element == Element::kF16 || element == Element::kBF16)) {
      const auto bits = As<Lanes<uint16_t, kCount>>(i);
      for (int k = 0; k < kCount; ++k)
        reals.at[k] = element == Element::kF16 ? FromHalf(bits.at[k]) : FromBf16(bits.at[k]);
    } else {
      for (int k = 0; k < kCount; ++k)
        reals.at[k] = data != nullptr ? static_cast<float>(Integer(i * kCount + k)) : absent;
    }
    return reals;
  }

  // The element must be a real, kI8 or kU8.
  template <int kCount>
  GRAPNEL_DEVICE void Store(int i, const Lanes<float, kCount>& reals) const {
    if (element == Element::kF32) {
      As<Lanes<float, kCount>>(i) = reals;
    } else if (element == Element::kF16 || element == Element::kBF16) {
      Lanes<uint16_t, kCount> bits{};
      for (int k = 0; k < kCount; ++k)
        bits.at[k] = element == Element::kF16 ? ToHalf(reals.at[k]) : ToBf16(reals.at[k]);
      As<Lanes<uint16_t, kCount>>(i) = bits;
    } else {
      for (int k = 0; k < kCount; ++k) {
        const float x = reals.at[k];
        As<int8_t>(i * kCount + k) =
            static_cast<int8_t>(x != x ? 0 : rintf(fminf(fmaxf(x, -128), 127)));
      }
    }
  }

  GRAPNEL_DEVICE float operator[](int i) const { return Load<1>(i).at[0]; }
  GRAPNEL_DEVICE float Or(int i, float absent) const { return Load<1>(i, absent).at[0]; }
  GRAPNEL_DEVICE void Set(int i, float x) const { Store<1>(i, {{x}}); }

  GRAPNEL_DEVICE int64_t Integer(int i) const {
    if (element == Element::kI8) return As<int8_t>(i);
    if (element == Element::kU8) return As<uint8_t>(i);
    if (element == Element::kI16) return As<int16_t>(i);
    return element == Element::kI32 ? As<int32_t>(i) : As<int64_t>(i);
  }

  // It wraps, as a cast does.
  GRAPNEL_DEVICE void SetInteger(int i, int64_t x) const {
    if (element == Element::kI64) As<int64_t>(i) = x;
    if (element == Element::kI32) As<int32_t>(i) = static_cast<int32_t>(x);
    if (element == Element::kI16) As<int16_t>(i) = static_cast<int16_t>(x);
    if (BytesOf(element) == 1) As<int8_t>(i) = static_cast<int8_t>(x);
  }

  // Copies bits between equal types, and converts between others.
  GRAPNEL_DEVICE void Assign(int i, const Ref& source, int j) const {
    if (!source || source.element != element) {
      if (source) return Set(i, source[j]);
      for (int k = 0; k < BytesOf(element); ++k) data[int64_t{i} * BytesOf(element) + k] = {};
    } else if (BytesOf(element) == 1) {
      As<uint8_t>(i) = source.As<uint8_t>(j);
    } else if (BytesOf(element) == 2) {
      As<uint16_t>(i) = source.As<uint16_t>(j);
    } else if (BytesOf(element) == 4) {
      As<uint32_t>(i) = source.As<uint32_t>(j);
    } else {
      As<uint64_t>(i) = source.As<uint64_t>(j);
    }
  }
};

// A kernel's operands, in the order of the enum that it declares. The first is an output.
inline constexpr int kMaxArguments = 12;
struct Arguments {
  Ref at[kMaxArguments];
  GRAPNEL_DEVICE const Ref& operator[](int index) const { return at[index]; }
};

// A load that must first branch on its operand's type is awaited before the next one starts. So a
// kernel that is bound by memory declares `kUsualTypes`, and gets a copy for each real type with
// the branches compiled away. Arguments that fit none of those run the general copy.
struct UsualTypes {
  // Each is a set of arguments.
  unsigned streams = 0;   // Present, and of one real type.
  unsigned optional = 0;  // All absent, or all like the streams.
  unsigned floats = 0;    // f32 or absent.
};

constexpr unsigned ArgumentSet(std::initializer_list<int> arguments) {
  unsigned set = 0;
  for (const int argument : arguments) set |= 1U << argument;
  return set;
}

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_ELEMENTS_H_
