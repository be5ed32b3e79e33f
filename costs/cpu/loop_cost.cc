#include "costs/cpu/loop_cost.h"

#include "costs/cpu/attention_cost.h"
#include "costs/products.h"
#include "graph/types/nibbles.h"
#include "plan/convolution/filter_gradient.h"
#include "plan/ops/experts_plan.h"
#include "plan/ops/quantized_products.h"

namespace grapnel {
namespace {

class LoopCounter {
 public:
  // A bare roofline names no width of vector.
  LoopCounter(const Query& query, const Device& device)
      : in_(query.in), device_(device), lanes_(device.lanes > 0 ? device.lanes : 8) {}

  LoopCost operator()(const IntegerPlan& plan) const {
    if (plan.is_depthwise()) {
      const double sums = Real(CeilDiv(plan.rows(), device_.threads)) * Vectors(plan.columns());
      LoopCost cost = Finishing(plan, sums);
      cost.kind = KernelClass::kIntegerDepthwise;
      // A word stacks several rows of the window. Stacking takes four instructions for each.
      const Geometry::Axis &height = plan.geometry.axes[1], &width = plan.geometry.axes[2];
      const int64_t stacks = CeilDiv(height.size, device_.multiplies_bytes ? 4 : 2),
                    stretch = plan.depthwise_stretch();
      cost.product_us = Steps(
          sums * (Real(stacks * width.size) * (device_.multiplies_bytes ? 1 : StepsForPair()) + 2));
      cost.copy_us = Steps(sums * 4 * Real(stacks) * (Real(width.stride) + 0.3));
      const int64_t inputs = stretch * width.stride + width.size;
      cost.memory = {(1 + stacks * width.size) * plan.columns() * 4,
                     ((4 * stacks + 1) * inputs + 4 * stretch) * plan.columns() * device_.threads};
      return cost;
    }
    const WindowLayout layout =
        plan.Windows(in_, device_.multiplies_bytes, lanes_, device_.threads);
    const int64_t slices = plan.Slices(device_.threads);
    const double rows = Real(CeilDiv(plan.rows(), device_.threads / slices)),
                 sums = rows * Real(CeilDiv(layout.padded_outputs() / lanes_, slices));
    LoopCost cost = Finishing(plan, sums);
    // VNNI takes four products a lane in one instruction. Without it they take three, where a pair
    // of products in 16 bits takes two.
    const bool is_modest = layout.dot == Dot::kModestQuads;
    const double steps_a_word =
        device_.multiplies_bytes ? 1 : StepsForPair() * (is_modest ? 1.65 : 1);
    // A tile takes a cycle for each row, in which vectors take two steps. Loading its operands
    // takes as long again.
    constexpr double kStepsATileRow = 4;
    const bool in_tiles = device_.has_tiles && plan.suits_tiles();
    const int64_t words =
        layout.depth() +
        (is_modest ? std::llround(Real(layout.depth()) * plan.ShareOfSplitWords(in_, lanes_)) : 0);
    cost.product_us =
        Products(sums * (in_tiles ? kStepsATileRow * Real(CeilDiv(words, IntegerPlan::kTileSide))
                                  : steps_a_word * StepsPerDot(layout) * Real(words)));
    // Tiles read a copy of each window, and each tap of that is one call.
    const double gathering = in_tiles ? 20 * Real(plan.geometry.taps()) + 2 * Vectors(words) : 0;
    cost.copy_us = Steps(rows * (StagingSteps(layout) + gathering));
    const int64_t thread_words = (layout.is_staged ? layout.stage_words() : 0) +
                                 layout.block_pixels * (2 * Panel() + (in_tiles ? words : 0));
    cost.memory = {(2 + words) * layout.padded_outputs() * 4, thread_words * 4 * device_.threads};
    return cost;
  }

  LoopCost operator()(const IntegerWinogradPlan& plan) const {
    // Loading, adding and storing a tile's vectors: 16 of 16-bit inputs, or 16 of sums that give 4.
    constexpr double kInputSteps = 100, kOutputSteps = 50;
    const int64_t slices = plan.Slices(device_.threads), blocks = plan.Blocks(device_.threads),
                  block_tiles = CeilDiv(plan.tiles(), blocks);
    const double tiles = Real(block_tiles * blocks * slices) / device_.threads,
                 outputs = Real(CeilDiv(CeilDiv(plan.columns(), lanes_), slices));
    LoopCost cost = Finishing(plan, 4 * tiles * outputs);
    cost.product_us =
        Products(tiles * outputs * Real(plan.kPoints * plan.words()) * StepsForPair());
    cost.copy_us = Steps(tiles * (kInputSteps * Vectors(plan.words()) + kOutputSteps * outputs));
    cost.memory = {plan.kPoints * plan.words() * RoundUp(plan.columns(), lanes_) * 4,
                   block_tiles * plan.kPoints * (plan.words() + 2 * Panel()) * 4 * device_.threads};
    cost.unread_bytes = Real(plan.depth() * plan.columns() - cost.memory.packed_bytes);
    return cost;
  }

  LoopCost operator()(const NarrowPlan& plan) const {
    const int64_t blocks = CeilDiv(plan.rows(), plan.block_rows()),
                  panels = CeilDiv(plan.columns(), Panel());
    const double vectors = Real(CeilDiv(blocks * panels, device_.threads)) * Vectors(Panel()),
                 rows = Real(plan.rows()) / Real(blocks);
    LoopCost cost = Finishing(plan, rows * vectors);
    cost.kind = KernelClass::kNarrow;
    cost.product_us = Products(rows * vectors * Real(plan.depth()));
    // A shift, a mask and a subtraction, and for a copy also a product and a store. Halves
    // take one conversion for the first three.
    cost.copy_us =
        Steps(vectors * Real(plan.depth()) * (rows <= NarrowPlan::kRowsInRegisters ? 3 * rows : 5) /
              (plan.bits == 16 ? 2 : 1));
    cost.memory = {panels * Panel() * plan.packed_words() * 4,
                   (plan.block_rows() + NarrowPlan::kDeepestPart) * Panel() * 4 * device_.threads};
    cost.details = {Real(plan.bits), Real(plan.block), Real(plan.depth()) * Real(plan.columns())};
    return cost;
  }

  LoopCost WithRoundedInputs(const NarrowPlan& plan) const {
    const double rows = Real(plan.rows()), vectors = Vectors(plan.columns()) / device_.threads,
                 blocks = Real(plan.depth() / NarrowPlan::kRoundedBlock);
    LoopCost cost = Finishing(plan, rows * vectors);
    cost.kind = KernelClass::kRounded;
    // A block is eight products of four bytes, each two instructions without VNNI, and three more
    // to scale its sum. Unpacking 4-bit weights takes twelve, which six rows share. Rounding a
    // block takes about forty, most of them in its maximum and its sum.
    cost.product_us = Products(rows * vectors * blocks * (device_.multiplies_bytes ? 11 : 16));
    cost.copy_us = Steps(blocks * (vectors * std::ceil(rows / 6) * (plan.bits == 4 ? 6 : 0) +
                                   40 * std::ceil(rows / device_.threads)));
    cost.memory = {RoundUp(plan.columns(), 2 * int64_t{lanes_}) * plan.packed_words() * 4,
                   SaturatingMul(plan.rows(), plan.depth() * 5 / 4)};
    cost.details = {Real(plan.bits), Real(plan.block), Real(plan.depth()) * Real(plan.columns())};
    return cost;
  }

  LoopCost operator()(const ExpertsPlan& plan) const {
    const ExpertsSizes& sizes = plan.sizes;
    const double rows = Real(sizes.rows()),
                 busy = std::max(Real(sizes.held) * sizes.busy_share(), 1.0),
                 tiles = busy * std::ceil(rows / busy / ExpertsPlan::kTileRows);
    LoopCost cost{
        .kind = KernelClass::kExperts,
        .activation_us = Steps(rows * Vectors(sizes.width) * ActivationSteps(UnaryKind::kSwish) /
                               device_.threads),
        .memory = {0, SaturatingMul(SaturatingMul(sizes.tokens, sizes.picks), sizes.width * 4)},
        .sizes = {rows / busy, Real(sizes.hidden), Real(sizes.width)},
        .details = {busy}};
    for (const ExpertsPlan::Matrices& layer : plan.layers) {
      // Each tile widens its weights anew, and adding a sum's lanes takes about eight instructions.
      const double outputs = Real(layer.outputs) / device_.threads,
                   widening = layer.dtype == DType::kF32 ? 0
                              : IsHalf(layer.dtype)      ? 1
                                                         : 2;
      cost.product_us += Products(rows * outputs * Vectors(layer.depth));
      cost.copy_us += Steps(tiles * outputs * Vectors(layer.depth) * widening);
      cost.other_us += Steps(8 * rows * outputs);
      // In memory, a 4-bit weight has a byte to itself.
      const Type matrix{layer.dtype, Ints{layer.outputs, layer.depth}};
      cost.unread_bytes +=
          Real(sizes.held) * Real(StoredBytes(matrix)) - busy * Real(matrix.bytes());
    }
    return cost;
  }

  LoopCost operator()(const FilterGradientPlan& plan) const {
    LoopCost cost = plan.is_winograd ? TiledGradient(plan) : DirectGradient(plan);
    const Geometry& geometry = plan.geometry;
    if (plan.is_winograd) {
      // Each thread has a block's sums at every point. The direct kernel, which takes over if those
      // have cancelled, uses the same memory.
      constexpr int64_t kBlockBytes =
          FilterGradientPlan::kTiledInputsAtOnce * FilterGradientPlan::kOutputsAtOnce * 4;
      cost.memory.scratch_bytes =
          std::max(cost.memory.scratch_bytes + kBlockBytes * plan.kTilePoints * device_.threads,
                   DirectGradient(plan).memory.scratch_bytes);
    }
    if (plan.gives_bias)
      cost.other_us +=
          Steps(4 * Real(plan.pixels()) * Vectors(geometry.out_channels) / device_.threads) +
          device_.launch_us;
    cost.sizes = {Real(plan.is_winograd ? plan.tiles() : plan.pixels()),
                  Real(geometry.in_channels / geometry.groups), Real(geometry.out_channels)};
    cost.details = {Real(plan.is_winograd ? plan.kTilePoints : geometry.taps()),
                    Real(geometry.axes[2].stride), cost.sizes[1] * cost.sizes[2]};
    return cost;
  }

  // It has five products where the forward kernel has two, and packs three matrices.
  LoopCost operator()(const AttentionPlan& plan) const {
    const AttentionCost forward = AttentionCost::Of(plan, device_, /*in_bf16=*/false);
    return {.kind = KernelClass::kAttentionGradient,
            .product_us = 2.5 * forward.product_us,
            .activation_us = 1.3 * forward.softmax_us,
            .copy_us = 2.5 * forward.packing_us * Real(plan.group_size),
            .memory = {0, SaturatingMul(forward.scratch_bytes, 5) / 2},
            .sizes = {Real(plan.queries), Real(plan.keys), Real(plan.depth)},
            .details = {Real(plan.heads)}};
  }

 private:
  LoopCost TiledGradient(const FilterGradientPlan& plan) const {
    const int64_t inputs = plan.geometry.in_channels, outputs = plan.geometry.out_channels;
    const double tiles = Real(plan.tiles()) / device_.threads, points = plan.kTilePoints,
                 chunks = Real(CeilDiv(plan.tiles(), plan.tiles_at_once())),
                 vectors = points * (Vectors(inputs) + Vectors(outputs));
    // A vector that one core writes and another reads takes as long as several instructions.
    constexpr double kTransformSteps = 12, kCallSteps = 20, kCollectSteps = 10;
    return {.kind = KernelClass::kWinogradGradient,
            .product_us = Products(tiles * points * Real(RoundUp(inputs, 6)) * Vectors(outputs)),
            .copy_us = Steps(tiles * (vectors * kTransformSteps + points * kCallSteps)),
            .other_us = Steps(chunks * Real(inputs) * Vectors(outputs) * points * kCollectSteps /
                              device_.threads) +
                        2 * chunks * device_.launch_us,
            .memory = {0, static_cast<int64_t>(Real(plan.tiles_at_once()) * vectors * lanes_ * 4)}};
  }

  LoopCost DirectGradient(const FilterGradientPlan& plan) const {
    const Geometry& geometry = plan.geometry;
    const int64_t pieces = plan.input_blocks() * plan.output_blocks() * plan.stretches();
    const double share = Real(CeilDiv(pieces, device_.threads)) / Real(pieces),
                 outputs = Vectors(geometry.out_channels), pixels = Real(plan.pixels()) * share,
                 sums = Real(plan.filter_floats() / geometry.out_channels) * outputs;
    // A depthwise one loads a vector for each multiply-add, and a narrow tile nearly as many.
    const double steps_each = plan.is_depthwise() ? 2.5 : outputs < 2 ? 1.6 : 1;
    constexpr double kCopySteps = 4, kAddSteps = 4;
    return {.kind = plan.is_depthwise() ? KernelClass::kDepthwiseGradient
                                        : KernelClass::kDirectGradient,
            .product_us = Products(pixels * sums * steps_each),
            .copy_us = Steps(pixels * outputs * Real(plan.input_blocks()) * kCopySteps),
            .other_us =
                Steps(sums * share * (Real(plan.chunks()) * kAddSteps + Real(plan.lines()) / 2)),
            .memory = {
                0, 4 * SaturatingAdd(SaturatingMul(plan.stretches() - 1, plan.filter_floats()),
                                     device_.threads * plan.kChunkPixels * plan.kOutputsAtOnce)}};
  }

  // Two products of 16 bits take a multiply and an add, for which AVX2 has a third port.
  double StepsForPair() const { return lanes_ == 8 ? 1.5 : 2; }
  int64_t Panel() const { return int64_t{lanes_} * (lanes_ == 8 ? 2 : 4); }
  double Vectors(int64_t floats) const { return Real(CeilDiv(floats, lanes_)); }
  double Steps(double count) const {
    return count * lanes_ * device_.threads / device_.vector_gflops / 1e3;
  }
  double Products(double count) const {
    return Steps(count * 2 * device_.vector_gflops / device_.fma_gflops);
  }

  // Storing and scaling a vector of sums takes about four instructions, and quantizing it three.
  LoopCost Finishing(const QuantizedProduct& product, double vectors) const {
    const QuantizedEpilogue& epilogue = product.epilogue;
    return {.activation_us = Steps(vectors * ActivationSteps(epilogue.activation)),
            .other_us = Steps(vectors * (4 + (epilogue.result.scale >= 0 ? 3 : 0) +
                                         (epilogue.side.values >= 0 ? 4 : 0))),
            .sizes = {Real(product.rows()), Real(product.depth()), Real(product.columns())},
            .details = {Real(product.geometry.taps()), Real(product.geometry.axes[2].output),
                        Real(product.depth()) * Real(product.columns())}};
  }

  const std::vector<Facts>& in_;
  const Device& device_;
  int lanes_;
};

}  // namespace

std::optional<LoopCost> LoopCost::Of(const Query& query, KernelId kernel, const Device& device) {
  const auto count = [&](const auto& plan) {
    return plan ? std::optional(LoopCounter(query, device)(*plan)) : std::nullopt;
  };
  if (kernel == KernelId::kInteger) return count(IntegerPlan::Of(query.op, query.in));
  if (kernel == KernelId::kIntegerWinograd)
    return count(IntegerWinogradPlan::Of(query.op, query.in));
  if (kernel == KernelId::kNarrowWeights) return count(NarrowPlan::Of(query.op, query.in));
  if (kernel == KernelId::kRoundedInputs)
    return LoopCounter(query, device).WithRoundedInputs(*NarrowPlan::Of(query.op, query.in));
  if (kernel == KernelId::kExperts) return count(ExpertsPlan::Of(query.op, query.in));
  if (kernel == KernelId::kAttentionGradient) return count(AttentionPlan::Of(query.op, query.in));
  if (kernel != KernelId::kDirectGradient && kernel != KernelId::kWinogradGradient)
    return std::nullopt;
  return count(
      FilterGradientPlan::Of(query.op, query.in, query.out, kernel == KernelId::kWinogradGradient));
}

}  // namespace grapnel
