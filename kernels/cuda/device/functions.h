#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_FUNCTIONS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_FUNCTIONS_H_

#include "graph/kinds.h"
#include "kernels/cuda/device/elements.h"

// Scalar functions. They keep a NaN, which fmaxf and fminf do not.

namespace grapnel::cuda {

GRAPNEL_DEVICE float Larger(float a, float b) { return a > b || a != a ? a : b; }
GRAPNEL_DEVICE float Smaller(float a, float b) { return a < b || a != a ? a : b; }

// clang-format off
GRAPNEL_DEVICE float Apply(UnaryKind kind, float alpha, float x) {
  switch (kind) {
    case UnaryKind::kIdentity: return x;
    case UnaryKind::kRelu: return x < 0 ? 0 : x;
    case UnaryKind::kRelu6: return Smaller(Larger(x, 0), 6);
    case UnaryKind::kLeakyRelu: return x > 0 ? x : alpha * x;
    case UnaryKind::kElu: return x > 0 ? x : expm1f(x);
    case UnaryKind::kSigmoid: return 1 / (1 + expf(-x));
    case UnaryKind::kTanh: return tanhf(x);
    case UnaryKind::kSwish: return x / (1 + expf(-x));
    case UnaryKind::kHardSwish: return x * (Smaller(Larger(x + 3, 0), 6) / 6);
    case UnaryKind::kGelu: return 0.5F * x * (1 + erff(0.707106781F * x));
    case UnaryKind::kGeluTanh: return x / (1 + expf(-x * (1.59576912F + 0.0713548163F * x * x)));
    case UnaryKind::kSelu: return x > 0 ? 1.05070099F * x : 1.75809934F * expm1f(x);
    case UnaryKind::kSoftplus: return Larger(x, 0) + log1pf(expf(-fabsf(x)));
    case UnaryKind::kSqrt: return sqrtf(x);
    case UnaryKind::kRsqrt: return 1 / sqrtf(x);
    case UnaryKind::kReciprocal: return 1 / x;
    case UnaryKind::kExp: return expf(x);
    case UnaryKind::kLog: return logf(x);
    case UnaryKind::kErf: return erff(x);
    case UnaryKind::kSin: return sinf(x);
    case UnaryKind::kCos: return cosf(x);
    case UnaryKind::kTan: return tanf(x);
    case UnaryKind::kAsin: return asinf(x);
    case UnaryKind::kAcos: return acosf(x);
    case UnaryKind::kAtan: return atanf(x);
    case UnaryKind::kSinh: return sinhf(x);
    case UnaryKind::kCosh: return coshf(x);
    case UnaryKind::kAsinh: return asinhf(x);
    case UnaryKind::kAcosh: return acoshf(x);
    case UnaryKind::kAtanh: return atanhf(x);
    case UnaryKind::kLog1p: return log1pf(x);
    case UnaryKind::kExpm1: return expm1f(x);
    case UnaryKind::kFloor: return floorf(x);
    case UnaryKind::kCeil: return ceilf(x);
    case UnaryKind::kRound: return rintf(x);
    case UnaryKind::kAbs: return fabsf(x);
    case UnaryKind::kNeg: return -x;
    case UnaryKind::kSign: return x == 0 || x != x ? x : copysignf(1, x);
    case UnaryKind::kSquare: return x * x;
    case UnaryKind::kNot: return x == 0;
  }
  return x;
}

GRAPNEL_DEVICE float FloorMod(float a, float b) {
  const float remainder = fmodf(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

GRAPNEL_DEVICE float Apply(BinaryKind kind, float alpha, float a, float b) {
  switch (kind) {
    case BinaryKind::kAdd: return a + b;
    case BinaryKind::kSub: return a - b;
    case BinaryKind::kMul: return a * b;
    case BinaryKind::kDiv: return a / b;
    case BinaryKind::kFloorDiv: return floorf(a / b);
    case BinaryKind::kFloorMod: return FloorMod(a, b);
    case BinaryKind::kPow: return powf(a, b);
    case BinaryKind::kMax: return Larger(a, b);
    case BinaryKind::kMin: return Smaller(a, b);
    case BinaryKind::kSquaredDifference: return (a - b) * (a - b);
    case BinaryKind::kMulNoNan: return b == 0 ? 0 : a * b;
    case BinaryKind::kDivNoNan: return b == 0 ? 0 : a / b;
    case BinaryKind::kReluGrad: return b > 0 ? a : 0;
    case BinaryKind::kRelu6Grad: return b > 0 && b < 6 ? a : 0;
    case BinaryKind::kLeakyReluGrad: return b > 0 ? a : a * alpha;
    case BinaryKind::kEluGrad: return b < 0 ? a * (b + 1) : a;
    case BinaryKind::kSigmoidGrad: return b * a * (1 - a);
    case BinaryKind::kTanhGrad: return b * (1 - a * a);
    case BinaryKind::kEqual: return a == b;
    case BinaryKind::kNotEqual: return a != b;
    case BinaryKind::kLess: return a < b;
    case BinaryKind::kLessEqual: return a <= b;
    case BinaryKind::kGreater: return a > b;
    case BinaryKind::kGreaterEqual: return a >= b;
    case BinaryKind::kAnd: return a != 0 && b != 0;
    case BinaryKind::kOr: return a != 0 || b != 0;
    // These take integers, which the host computes.
    case BinaryKind::kBitAnd: case BinaryKind::kBitOr: case BinaryKind::kBitXor:
    case BinaryKind::kShiftLeft: case BinaryKind::kShiftRight: break;
  }
  return a;
}
// clang-format on

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_FUNCTIONS_H_
