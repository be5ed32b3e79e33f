#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_PROBES_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_PROBES_H_

#include <cfloat>

#include "kernels/cuda/device/elements.h"

// What the tuner fills and checks buffers with, so that large tensors never cross the bus.

namespace grapnel::cuda {

// Writes pseudo-random numbers that every type holds exactly. Given a flag, it raises that instead
// if they are not there.
struct Noise {
  enum { kValues, kFlag };
  uint32_t seed;
  float amplitude = 1;           // A power of two, or zero.
  float center = 0;              // A half, or anything if the amplitude is zero.
  bool starts_with_nan = false;  // And then an infinity.
  int prefix = 0;                // So many elements are `prefix_value` instead.
  float prefix_value = 0;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    uint32_t bits = (static_cast<uint32_t>(i) + seed * 0x632BE5ABU) * 0x9E3779B1U;
    bits = (bits ^ bits >> 15) * 0x85EBCA77U;
    bits ^= bits >> 13;
    const Ref& values = a[kValues];
    // Floats get a full mantissa, which exposes an engine that rounds them to tf32.
    float x = static_cast<float>(static_cast<int32_t>(bits) >> 8) / (1 << 23);
    if (values.element != Element::kF32)
      x = truncf(x * 127) / (values.element == Element::kI8 ? 1 : 128);
    x = x * amplitude + center;
    if (values.element == Element::kU8) x = static_cast<float>(bits >> 31);  // It may be a boolean.
    if (i < prefix) x = prefix_value;
    if (starts_with_nan && i < 2) x = i == 0 ? NAN : INFINITY;
    const bool is_index = !IsReal(values.element) && BytesOf(values.element) > 1;
    if (is_index) x = 0;
    if (!a[kFlag]) return is_index ? values.SetInteger(i, 0) : values.Set(i, x);
    if (x == x && values[i] != x) a[kFlag].As<int32_t>(0) = 1;
  }
};

// Writes, for each of `parts` shares, the largest difference and the largest finite magnitude. A
// NaN or an infinity on one side only is an infinite difference. The largest float may stand
// for an infinity, since cuDNN's frontend gives every Relu that upper bound.
struct Difference {
  enum { kExtremes, kActual, kExpected };
  int count, parts;

  GRAPNEL_DEVICE void operator()(int part, const Arguments& a) const {
    float difference = 0, magnitude = 0;
    for (int step = 0; step <= (count - 1 - part) / parts; ++step) {
      const float actual = a[kActual][part + step * parts],
                  expected = a[kExpected][part + step * parts];
      if (fabsf(expected) < INFINITY) magnitude = fmaxf(magnitude, fabsf(expected));
      if (actual == expected || (actual != actual && expected != expected)) continue;
      if (actual == FLT_MAX && expected == INFINITY) continue;
      const float gap = fabsf(actual - expected);
      difference = gap == gap ? fmaxf(difference, gap) : INFINITY;
    }
    a[kExtremes].Set(2 * part, difference);
    a[kExtremes].Set(2 * part + 1, magnitude);
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_PROBES_H_
