#include <algorithm>
#include <array>
#include <cmath>

#include "costs/demand.h"
#include "costs/gpu/card_rates.h"
#include "costs/gpu/gpu_terms.h"
#include "costs/gpu/layer_kernels.h"
#include "costs/products.h"
#include "costs/profiles/profile.h"
#include "graph/op_traits.h"
#include "plan/ops/quantized_products.h"

// A GPU library cuts a product into tiles, runs them in waves across the multiprocessors, and picks
// the tile and the algorithm that end soonest.

namespace grapnel {
namespace {

using enum Demand::Resource;

struct Tile {
  double m, n;
  double efficiency;  // Small tiles load more for each multiply-add.
};
constexpr std::array<Tile, 6> kTiles = {{{128, 256, 0.88},
                                         {128, 128, 0.85},
                                         {128, 64, 0.75},
                                         {64, 64, 0.6},
                                         {128, 32, 0.55},
                                         {32, 32, 0.35}}};

// Both are fitted to TensorRT's times of whole models at small batches.
constexpr double kRoundTripUs = 0.15;
constexpr double kEngineWinogradEfficiency = 0.95;

Arithmetic ArithmeticOfQuery(const Query& query, const Device& device) {
  if (query.arithmetic) return *query.arithmetic;
  if (query.out[0].dtype == DType::kQI8 || IntegerPlan::Of(query.op, query.in))
    return Arithmetic::kInt8;
  if (query.out[0].dtype == DType::kBf16)
    return device.card->bf16_gflops > 0 ? Arithmetic::kBf16 : Arithmetic::kFp16Pseudo;
  return query.out[0].dtype == DType::kF16 ? Arithmetic::kFp16 : ArithmeticOf(device.precision);
}

// The share of its declared bytes that a tensor takes on the card.
double NarrowingOf(const Query& query, const CardRates& rates) {
  const bool narrows = query.out[0].dtype == DType::kF32 && !IntegerPlan::Of(query.op, query.in);
  return narrows ? rates.element_bytes / 4 : 1;
}

GpuTraffic TrafficOf(const Query& query, const Work& work, const CardRates& rates) {
  return {query.setting.bytes.value_or(Real(work.bytes) * NarrowingOf(query, rates)),
          query.setting.uncached_bytes};
}

// The public timings of fp8 products are those of linear layers. A user's own may be of matmuls.
bool TakesFp8FromLayers(const Device& device, Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kFp8 && device.profile != nullptr &&
         !device.profile->fits.contains({KernelClass::kMatMul, arithmetic});
}

// Of the kernels that only stream through memory.
KernelClass StreamClassOf(const Op& op, const Work& work) {
  if (const auto* composite = std::get_if<op::Composite>(&op))
    return NormBody::Of(*composite) ? KernelClass::kRowNorm : KernelClass::kElementwise;
  if (Holds<op::Softmax>(op)) return KernelClass::kRowNorm;
  if (Holds<op::BatchNorm, op::BatchNormGrad>(op)) return KernelClass::kBatchNorm;
  if (Holds<op::Unary, op::Binary, op::AddN, op::BiasAdd, op::Affine>(op))
    return KernelClass::kElementwise;
  if (WindowOf(op) != nullptr) return KernelClass::kWindow;
  return work.flops == 0 ? KernelClass::kMovement : KernelClass::kReduction;
}

class Algorithms {
 public:
  Algorithms(const CardRates& rates, const GpuTraffic& traffic, double other_flops)
      : rates_(rates),
        card_(rates.card),
        traffic_(traffic),
        units_(card_.multiprocessors),
        on_tensor_cores_(rates.on_tensor_cores),
        element_bytes_(rates.element_bytes),
        macs_per_us_(rates.sustained_macs_per_us),
        bytes_(traffic.bytes),
        other_flops_(other_flops) {
    demand.arithmetic = rates.arithmetic;
  }

  void Product(const MatrixProduct& product, const op::MatMul& op) {
    demand.kind = KernelClass::kMatMul;
    const auto [count, m, n, k] = product;
    Tiled(product, Direction::kForward, 1, false);
    if (constexpr double kMostVectors = 8;
        std::min(m, n) <= kMostVectors && rates_.is_described()) {
      // A matrix times a few vectors needs no tiles, and streams the matrix once.
      demand.NextAlgorithm();
      Stream(Direction::kForward);
      demand.Add(kCompute, kThinProducts, count * m * n * k / (card_.fp32_gflops * 1e3 / 8));
      demand.Add(kSerial, kThinTraffic, Traffic(bytes_) / 10);
    }
    demand.Describe(count, m, n, k);
    demand.EndScope();
    demand.Describe(op.transpose_a, op.transpose_b, AlignmentOf(std::llround(m)),
                    AlignmentOf(std::llround(n)), AlignmentOf(std::llround(k)), bytes_, n * k,
                    count * m * n, m / Padded(m, 64), m / Padded(m, 256));
    DescribeWaves(product);
  }

  void Convolution(const ConvProblem& conv, bool may_transform) {
    const Geometry& geometry = conv.geometry;
    const Geometry::Axis &height = geometry.axes[1], &width = geometry.axes[2];
    const MatrixProduct product = MatrixProduct::Of(conv);
    const double group_width =
        Real(std::min(geometry.in_channels, geometry.out_channels)) / Real(geometry.groups);
    const bool is_depthwise = geometry.groups > 1 && group_width == 1;
    demand.kind = is_depthwise ? KernelClass::kDepthwise : KernelClass::kConv;
    const double strides = conv.direction == Direction::kBackpropInput ? conv.strides() : 1;
    if (geometry.groups > 1 && !is_depthwise && on_tensor_cores_) {
      Tiled(WithGroupsMerged(product, conv.direction, group_width), conv.direction, strides, false);
    } else if (geometry.groups > 1 && group_width < 8) {
      // Too narrow for tiles, so it is a plain loop.
      Stream(Direction::kForward);
      demand.Add(kCompute, kGroupedProducts,
                 product.count * product.m * product.n * product.k / (card_.fp32_gflops * 1e3 / 8));
    } else {
      Tiled(product, conv.direction, strides,
            on_tensor_cores_ && (geometry.in_channels | geometry.out_channels) % 8 != 0);
    }
    if (may_transform && rates_.has_transforms() && conv.strides() == 1 && geometry.groups == 1 &&
        geometry.rank == 2 && height.size == width.size && height.dilation * width.dilation == 1)
      Transformed(conv);
    // The direction's values lie more than a factor of two apart, so that each is a scope of its
    // own.
    demand.Describe(1 << 2 * static_cast<int>(conv.direction), geometry.taps(), conv.strides(),
                    geometry.groups, geometry.batch, geometry.in_channels, geometry.out_channels,
                    geometry.input_pixels());
    demand.EndScope();
    demand.Describe(product.m, product.n, product.k, bytes_, AlignmentOf(geometry.in_channels),
                    AlignmentOf(geometry.out_channels),
                    Real(geometry.in_channels) * Real(geometry.out_channels),
                    Real(geometry.in_channels) / Real(geometry.out_channels),
                    Real(geometry.batch) * Real(geometry.in_channels),
                    Real(geometry.batch) * Real(geometry.out_channels));
    DescribeWaves(product);
    const auto filled = [](int64_t size, double unit) {
      return Real(size) / Padded(Real(size), unit);
    };
    demand.Describe(filled(height.output, 4) * filled(width.output, 4),
                    filled(height.output, 8) * filled(width.output, 16),
                    filled(geometry.out_channels, 32));
  }

  // `row` is the length of the last axis.
  void Streaming(KernelClass kind, double elements, double row, bool is_softmax) {
    demand.kind = kind;
    Stream(Direction::kForward);
    const bool reduces = kind == KernelClass::kRowNorm || kind == KernelClass::kBatchNorm;
    if (reduces) {
      demand.Add(kMemory, kSecondPass, Traffic(bytes_ / 4));
      // Shorter rows share a block of threads.
      constexpr double kElementsOfBlock = 512;
      demand.Add(kSerial, kRowLatency, elements / std::max(row, kElementsOfBlock) / units_ / 20);
    }
    demand.Describe(bytes_);
    demand.EndScope();
    demand.Describe(row, reduces, is_softmax, bytes_ / std::max(elements, 1.0));
  }

  // An engine's kernels apply their epilogues as they finish, so no two blocks share a sum, and
  // they take no transforms in stages. With few tiles, a layer so takes as long as one block needs
  // for its whole depth. On tensor cores, each step of that also waits for a round trip to the
  // cache. That is why ResNet-18 at batch 1 takes three quarters of its time at batch 4.
  void EngineConvolution(const ConvProblem& conv, bool may_transform) {
    is_engine_ = true;
    Convolution(conv, may_transform);
  }

  Demand demand;

 private:
  double Traffic(double bytes) const { return bytes / rates_.bytes_per_us; }

  // Tensor cores take neighbouring groups as one block-diagonal matrix, and multiply its zeros too.
  static MatrixProduct WithGroupsMerged(const MatrixProduct& product, Direction direction,
                                        double group_width) {
    constexpr double kTileWidth = 32;
    const double merged = std::clamp(std::floor(kTileWidth / group_width), 1.0, product.count);
    const bool sums_pixels = direction == Direction::kBackpropFilter;
    return {Ceil(product.count, merged), product.m * (sums_pixels ? merged : 1), product.n * merged,
            product.k * (sums_pixels ? 1 : merged)};
  }

  void Stream(Direction direction) {
    AddLaunchAndTraffic(rates_, traffic_, demand);
    demand.Add(kCompute, kVector, other_flops_ / (card_.fp32_gflops * 1e3 / 2));
    if (direction == Direction::kForward) return;
    const int backprop = static_cast<int>(direction) - 1;
    demand.Add(kSerial, kDirectionLaunch + backprop, 4);
    demand.Add(kSerial, kDirectionTraffic + backprop, Traffic(bytes_) / 2);
  }

  // Only one in `strides` of the product's terms is needed, though a library may compute them all.
  void Tiled(const MatrixProduct& product, Direction direction, double strides, bool is_unaligned) {
    const double step = on_tensor_cores_ ? 32 : 8;
    for (size_t i = 0; i < kTiles.size(); ++i) {
      const auto [rows, columns, efficiency] = kTiles[i];
      const double tiles =
          product.count * std::min(Ceil(product.m, rows) * Ceil(product.n, columns),
                                   Ceil(product.n, rows) * Ceil(product.m, columns));
      // With too few tiles to fill the card, several multiprocessors share each one's sum.
      const double splits =
          is_engine_ ? 1
                     : std::max(std::floor(std::min(units_ / tiles, product.k / (16 * step))), 1.0);
      const double depth = Padded(product.k / splits, step), waves = Ceil(tiles * splits, units_),
                   filled = std::max(tiles * splits / units_, 1.0);
      const double wave_macs = rows * columns * depth * units_,
                   wave_us = wave_macs / rates_.unit_macs_per_us / efficiency;
      if (i > 0) demand.NextAlgorithm();
      Stream(direction);
      demand.Add(kCompute, kTile + static_cast<int>(i), filled * wave_us / strides);
      // The power limit slows only what would otherwise exceed it, so small tiles lose less.
      demand.Add(kCompute, kSustained,
                 (std::max(tiles * splits / units_ * wave_macs / macs_per_us_,
                           filled * wave_macs / rates_.peak_macs_per_us) -
                  filled * wave_us) /
                     strides);
      demand.Add(kCompute, kPartialWave, (waves - filled) * wave_us / strides * 0.7);
      demand.Add(kCompute, kIdleTaps, filled * wave_us * (1 - 1 / strides) / 2);
      if (direction != Direction::kForward)
        demand.Add(kCompute, kDirectionRate + static_cast<int>(direction) - 1,
                   filled * wave_us / strides / 8);
      demand.Add(kSerial, kTileStore,
                 Traffic(filled * units_ * rows * columns * element_bytes_) / 4);
      demand.Add(kSerial, kTileLatency,
                 depth / step * (is_engine_ && on_tensor_cores_ ? kRoundTripUs : 0.01));
      demand.Add(kSerial, kSerialTraffic, Traffic(bytes_) / 20);
      if (is_unaligned) demand.Add(kSerial, kUnaligned, Traffic(bytes_));
      // A strided input gradient clears its output, and then adds to it.
      if (strides > 1)
        demand.Add(kSerial, kScatter,
                   Traffic(product.count * product.m * product.n * element_bytes_));
      if (splits == 1) continue;
      demand.Add(kSerial, kSplitLaunch, 2);
      demand.Add(kSerial, kSplitTraffic,
                 Traffic(splits * product.count * product.m * product.n * 4));
    }
  }

  // Winograd in one kernel, Winograd in stages around a batch of products, and Fourier tiles.
  void Transformed(const ConvProblem& conv) {
    const Geometry& geometry = conv.geometry;
    const bool forward = conv.direction != Direction::kBackpropInput;
    const double taps = Real(geometry.axes[1].size), batch = Real(geometry.batch),
                 height = Real(geometry.axes[1].output), width = Real(geometry.axes[2].output),
                 inputs = Real(forward ? geometry.in_channels : geometry.out_channels),
                 outputs = Real(forward ? geometry.out_channels : geometry.in_channels);
    const double fp32_macs_per_us = CardRates::Of(card_, Arithmetic::kFp32).sustained_macs_per_us;
    if (taps == 3 && conv.direction != Direction::kBackpropFilter) {
      // A block is 8 x 16 pixels of one image in tiles of F(2x2, 3x3), for 32 output channels.
      const double blocks = batch * Ceil(height, 8) * Ceil(width, 16) * Ceil(outputs, 32);
      const double block_us = 16 * 32 * 32 / (fp32_macs_per_us / units_) /
                              (is_engine_ ? kEngineWinogradEfficiency : 0.7);
      demand.NextAlgorithm(/*is_winograd=*/true);
      demand.Add(kSerial, kFusedLaunch, is_engine_ ? 3 : 10);  // An engine's filter is ready.
      demand.Add(kCompute, kFusedProducts, Ceil(blocks, units_) * block_us * Padded(inputs, 8));
      demand.Add(kCompute, kFusedTransforms, Ceil(blocks, units_) * block_us * 16);
      demand.Add(kSerial, kFusedFilter, Traffic(25 * inputs * outputs * element_bytes_));
      demand.Add(kMemory, kDram, Traffic(bytes_));
    }
    if (is_engine_) return;
    if (taps == 3 || taps == 5) {
      const double edge = taps == 3 ? 4 : 9, points = std::pow(edge + taps - 1, 2),
                   tiles = batch * Ceil(height, edge) * Ceil(width, edge);
      const bool sums_tiles = conv.direction == Direction::kBackpropFilter;
      const double blocks = points * Ceil(sums_tiles ? inputs : tiles, 128) * Ceil(outputs, 64),
                   depth = sums_tiles ? tiles : inputs;
      const double block_us = 128 * 64 / (macs_per_us_ / units_) / 0.75;
      demand.NextAlgorithm(/*is_winograd=*/true);
      demand.Add(kSerial, kStagedLaunch, 20);
      demand.Add(kCompute, kStagedProducts, Ceil(blocks, units_) * block_us * Padded(depth, 8));
      demand.Add(kCompute, kStagedDepth, Ceil(blocks, units_) * block_us * 16);
      demand.Add(kSerial, kStagedImages,
                 Traffic(bytes_ + 1.5 * points * tiles * (inputs + outputs) * element_bytes_));
      demand.Add(kSerial, kStagedFilter, Traffic(1.5 * points * inputs * outputs * element_bytes_));
    }
    if (taps >= 3 && taps <= 16) {
      const double edge = std::max(height, width) + taps - 1 <= 16 ? 16 : 32,
                   points = edge * (edge / 2 + 1);
      const double tiles = batch * Ceil(height, edge - taps + 1) * Ceil(width, edge - taps + 1);
      demand.NextAlgorithm();
      demand.Add(kSerial, kFourierLaunch, 30);
      demand.Add(
          kCompute, kFourierProducts,
          4 * points * Padded(tiles, 16) * inputs * Padded(outputs, 32) / fp32_macs_per_us / 0.7);
      demand.Add(kSerial, kFourierImages,
                 Traffic(bytes_ + 16 * points * tiles * (inputs + outputs)));
      demand.Add(kSerial, kFourierFilter, Traffic(16 * points * inputs * outputs));
    }
  }

  void DescribeWaves(const MatrixProduct& product) {
    const double waves = product.count * Ceil(product.m, 128) * Ceil(product.n, 128) / units_;
    demand.Describe(waves, waves / std::ceil(waves), waves / Padded(waves, 2),
                    product.n / Padded(product.n, 128), product.m / Padded(product.m, 128));
  }

  const CardRates& rates_;
  const Card& card_;
  GpuTraffic traffic_;
  double units_;
  bool on_tensor_cores_, is_engine_ = false;
  double element_bytes_, macs_per_us_, bytes_, other_flops_;
};

}  // namespace

void AddLaunchAndTraffic(const CardRates& rates, const GpuTraffic& traffic, Demand& demand) {
  const double reusable = traffic.bytes - traffic.uncached_bytes;
  const double cached =
      reusable * std::clamp(1.5 - reusable / Real(rates.card.cache_bytes), 0.0, 1.0);
  demand.Add(kSerial, kKernelLaunch, 3);
  demand.Add(kMemory, kDram, (traffic.bytes - cached) / rates.bytes_per_us);
  demand.Add(kMemory, kCache, cached / rates.bytes_per_us / 2);
}

Demand CopyDemand(const Card& card, Arithmetic arithmetic, const GpuTraffic& traffic) {
  const CardRates rates = CardRates::Of(card, arithmetic);
  Algorithms algorithms(rates, traffic, 0);
  algorithms.Streaming(KernelClass::kMovement, traffic.bytes / 2 / rates.element_bytes, 1, false);
  return std::move(algorithms.demand);
}

double BytesOnCard(const Query& query, const Work& work, const Device& device) {
  const CardRates rates = CardRates::Of(*device.card, ArithmeticOfQuery(query, device));
  return TrafficOf(query, work, rates).bytes;
}

Demand EngineConvDemand(const Query& query, const Work& work, const Device& device) {
  const std::optional<ConvProblem> conv = ConvProblem::Of(query.op, query.in, query.out);
  if (!conv || work.macs == 0 || query.out[0].dtype == DType::kF64)
    return GpuDemand(query, work, device);
  const CardRates rates = CardRates::Of(*device.card, ArithmeticOfQuery(query, device));
  Algorithms algorithms(rates, TrafficOf(query, work, rates),
                        Real(work.flops) - 2 * Real(work.macs));
  algorithms.EngineConvolution(*conv, device.uses_winograd && !rates.on_tensor_cores);
  return std::move(algorithms.demand);
}

Demand GpuDemand(const Query& query, const Work& work, const Device& device) {
  const CardRates rates = query.out[0].dtype == DType::kF64
                              ? CardRates::OfDoubles(*device.card)
                              : CardRates::Of(*device.card, ArithmeticOfQuery(query, device));
  const std::optional<IntegerPlan> bytes = IntegerPlan::Of(query.op, query.in);
  const GpuTraffic traffic = TrafficOf(query, work, rates);
  if (Holds<op::Experts, op::ExpertsGrad>(query.op))
    return ExpertsDemand(device, rates.arithmetic, query);
  if (const auto* collective = std::get_if<op::Collective>(&query.op);
      collective && collective->ranks > 1) {
    const double whole =
        Real(std::max(query.in[0].type.bytes(), query.out[0].bytes())) * NarrowingOf(query, rates);
    return TransferDemand(*device.card, Transfer::Of(*collective, whole, query.setting.in_server));
  }
  const auto* composite = std::get_if<op::Composite>(&query.op);
  if (const auto attention = composite ? AttentionPlan::Of(*composite, query.in) : std::nullopt)
    return AttentionDemand(*attention, query.setting, rates, traffic);
  if (const auto attention =
          Holds<op::AttentionGrad>(query.op) ? AttentionPlan::Of(query.op, query.in) : std::nullopt)
    return AttentionGradientDemand(*attention, query.setting, rates, traffic);

  Algorithms algorithms(rates, traffic, Real(work.flops) - 2 * Real(work.macs));
  const auto* product = std::get_if<op::MatMul>(&query.op);
  const std::optional<ConvProblem> conv = ConvProblem::Of(query.op, query.in, query.out);
  if (bytes && composite != nullptr) {
    algorithms.Product({1, Real(bytes->rows()), Real(bytes->columns()), Real(bytes->depth())},
                       {.transpose_b = true});
  } else if (work.macs == 0 || (product == nullptr && !conv)) {
    const Shape& shape = query.in.empty() ? query.out[0].shape : query.in[0].shape();
    algorithms.Streaming(StreamClassOf(query.op, work), Real(query.out[0].shape.elements().value()),
                         shape.rank() > 0 ? Real(shape.dims().back().value()) : 1,
                         Holds<op::Softmax>(query.op));
  } else if (product != nullptr) {
    const MatrixProduct sizes = MatrixProduct::Of(*product, query.in, query.out[0]);
    const LinearSizes layer{sizes.count * sizes.m, sizes.n, sizes.k};
    if (query.setting.weights) {
      return LinearDemand(*device.card, rates.arithmetic,
                          {layer, *query.setting.weights, query.setting.cast});
    }
    if (sizes.count == 1 && TakesFp8FromLayers(device, rates.arithmetic)) {
      return LinearDemand(*device.card, Arithmetic::kBf16,
                          {layer, NarrowFormat::kFp8, InputCast::kNone});
    }
    algorithms.Product(sizes, *product);
  } else {
    algorithms.Convolution(*conv, device.uses_winograd);
  }
  return std::move(algorithms.demand);
}

}  // namespace grapnel
