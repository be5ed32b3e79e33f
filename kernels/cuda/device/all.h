#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_ALL_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_ALL_H_

#include <variant>

#include "kernels/cuda/device/chain.h"
#include "kernels/cuda/device/columns.h"
#include "kernels/cuda/device/decoding.h"
#include "kernels/cuda/device/elementwise.h"
#include "kernels/cuda/device/indices.h"
#include "kernels/cuda/device/probes.h"
#include "kernels/cuda/device/products.h"
#include "kernels/cuda/device/quantized.h"
#include "kernels/cuda/device/reductions.h"
#include "kernels/cuda/device/rows.h"
#include "kernels/cuda/device/windows.h"

namespace grapnel::cuda {

// These are simple enough to be trusted, and they are the oracle for all else.
using PlainKernel =
    std::variant<Copy, Pad, Fill, Unary, Binary, Select, Affine<1>, Affine<4>, ScoreBias, Entropy,
                 Reduce, Moments, NormFactors, NormGradientFactors, NormGradient<1>, Pool<1>,
                 AveragePoolGrad, Largest<1>, RouteToPixels<1>, RouteToTaps, Patches, Gather,
                 IntegerCast, IntegerBinary, IntegerScan, DirectConv<float>, DirectConv<int>,
                 DirectInputGradient, DirectFilterGradient, DirectMatMul, Update, Quantize,
                 Dequantize, ToSignedBytes, ByteSums, DirectByteMatMul, ScaleByteProducts, Noise,
                 Difference>;

template <template <int, int> typename... RowKernels>
using WithRowKernels =
    std::variant<WideCopies, WidePad, Affine<kWide>, Chain<1>, Chain<kWide>, WideReduce,
                 WideMoments<false>, WideMoments<true>, Pool<kWide>, Largest<kWide>,
                 RouteToPixels<kWide>, FewRowsMatMul, FewQueriesAttention, MergedNormFactors,
                 MergedNormGradientFactors, NormGradient<kWide>, RowKernels<kWarp, 1>...,
                 RowKernels<kWarp, kWide>..., RowKernels<kLargeTeam, 1>...,
                 RowKernels<kLargeTeam, kWide>...>;
// These use teams, wide accesses or fusion. The tuner checks each use of them against the above.
using FastKernel = WithRowKernels<RowReduce, RowSoftmax, RowNorm>;

using OwnKernel = std::variant<PlainKernel, FastKernel>;

template <typename Visitor>
auto VisitKernel(const Visitor& visit, const OwnKernel& kernel) {
  return std::visit([&](const auto& family) { return std::visit(visit, family); }, kernel);
}

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_ALL_H_
