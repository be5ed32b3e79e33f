// The records of our own convolutions and matmuls.

#include <algorithm>

#include "costs/cpu/kernel_records.h"
#include "graph/op_traits.h"
#include "plan/convolution/panels.h"

namespace grapnel {
namespace {

// The counts that chose the blocking.
void AddBlocking(CpuTerms& terms) {
  const BlockingCost& blocking = terms.blocking;
  terms.AddCompute(kProducts, blocking.product_us);
  terms.AddCompute(kActivations, blocking.activation_us);
  terms.AddCompute(kSteps, blocking.compute_us - blocking.product_us - blocking.activation_us);
  terms.demand.Add(Demand::kSerial, kRereads, blocking.extra_memory_us / 8);
}

// A vector of such a pixel mostly lies in two cache lines.
bool IsUnaligned(const CpuTerms& terms, int64_t channels) {
  return channels % terms.device.lanes != 0;
}

void AddDirectTerms(CpuTerms& terms) {
  const auto& plan = std::get<DirectPlan>(terms.blocking.plan);
  const ConvStep& conv = plan.conv;
  const double threads = terms.device.threads;
  const bool in_bf16 = RunsInBf16(conv, terms.device);
  terms.demand.kind = KernelClass::kDirect;
  if (in_bf16) terms.demand.arithmetic = Arithmetic::kBf16, terms.weight_growth = 0.5;
  AddBlocking(terms);
  AddTileTerms(terms, conv.Windows(in_bf16, terms.device.lanes, plan.slices), plan.slices);
  if (!conv.is_pointwise())
    terms.AddSteps(
        kRows, 2 * Real(conv.pixels()) * Real(conv.geometry.axes[1].size * plan.slices) / threads);
  if (conv.side >= 0 || conv.gate >= 0 || conv.gives_moments)
    terms.AddSteps(kSide, terms.Outputs() / terms.device.lanes / threads);
  if (plan.makes_rows())
    terms.AddSteps(
        plan.prologue ? kPrologue : kTransposing,
        4 * Real(conv.pixels() * plan.slices) * terms.Vectors(Real(conv.depth())) / threads);
  if (conv.filter_is_fed) {
    terms.AddPass(conv.filter_is_transposed ? kGradient : kRepack,
                  4 * Real(conv.depth()) * Real(conv.geometry.out_channels));
    terms.AddForks(1);
  }
  terms.Describe(conv.geometry);
  terms.Describe(plan.slices, conv.geometry.groups);
  terms.DescribeMore(ActivationSteps(conv.activation), conv.side >= 0, plan.makes_rows(),
                     conv.filter_is_fed * (1 + conv.filter_is_transposed));
}

void AddBlockTerms(CpuTerms& terms) {
  const auto& plan = std::get<BlockPlan>(terms.blocking.plan);
  const Geometry& geometry = plan.depthwise.geometry;
  const Geometry::Axis &height = geometry.axes[1], &width = geometry.axes[2];
  const double threads = terms.device.threads, rows = Real(plan.rows()),
               vectors = terms.Vectors(Real(geometry.in_channels)),
               tiles = rows * Real(CeilDiv(width.output, BlockPlan::kPixelsAtOnce)),
               bands = std::max(rows / Real(plan.band_rows), threads / Real(plan.slices));
  const bool is_block = plan.expand || plan.project;
  terms.demand.kind = is_block ? KernelClass::kBlock : KernelClass::kDepthwise;
  if (is_block && terms.device.precision == Precision::kBf16)
    terms.demand.arithmetic = Arithmetic::kBf16, terms.weight_growth = 0.5;
  AddBlocking(terms);
  terms.AddSteps(kRows, 40 * rows * (plan.expand ? vectors / 4 : 1) / threads);
  terms.AddSteps(kTileStarts, 20 * tiles * vectors / threads);
  const double loads = tiles * vectors * Real(height.size * plan.group_size()) *
                       Real(BlockPlan::kPixelsAtOnce * width.stride + 2 * width.size);
  terms.AddSteps(kTaps, loads / 2 / threads);
  if (IsUnaligned(terms, geometry.in_channels)) terms.AddSteps(kSplitLines, loads / threads);
  double weight_bytes = 0, narrowest = 4;
  for (const std::optional<ConvStep>& conv : {plan.expand, plan.project}) {
    if (!conv) continue;
    const double outputs = terms.Vectors(Real(conv->geometry.out_channels));
    weight_bytes +=
        4 * terms.weight_growth * Real(conv->depth()) * Real(conv->geometry.out_channels);
    narrowest = std::min(narrowest, outputs);
    terms.AddSteps(kNarrowTiles,
                   Real(conv->pixels()) * Real(conv->depth()) / outputs / 2 / threads);
    terms.AddSteps(kSide, 5 * Real(conv->pixels()) * std::ceil(outputs / 4) / threads);
  }
  terms.AddRevisits(weight_bytes * (bands - 1), weight_bytes * threads);
  terms.Describe(geometry);
  const int64_t inputs = plan.expand ? plan.expand->depth() : 0,
                outputs = plan.project ? plan.project->geometry.out_channels : 0;
  terms.Describe(plan.slices, plan.band_rows, inputs, outputs);
  terms.DescribeMore(ActivationSteps(plan.depthwise.activation), narrowest,
                     plan.rows() % terms.device.threads);
  terms.demand.likeness = Likeness::Of(
      Real(plan.depthwise.pixels()),
      {Real(geometry.in_channels), Real(1 + inputs + outputs), Real(plan.depthwise.depth())},
      width.stride);
}

void AddWinogradTerms(CpuTerms& terms) {
  const auto& plan = std::get<WinogradPlan>(terms.blocking.plan);
  const bool is_packed = terms.query.in[1].constant.has_value();
  const double threads = terms.device.threads, points = plan.tile().points(),
               tiles = Real(plan.tiles()), filter_bytes = Real(plan.filter_bytes());
  const UnaryKind activation = EpilogueOf(terms.query.op)->activation;
  terms.demand.kind = KernelClass::kWinograd;
  AddBlocking(terms);
  if (is_packed) {
    terms.weight_growth = points / Real(plan.tile().taps());
  } else {
    terms.AddPass(Holds<op::Conv>(terms.query.op) ? kRepack : kGradient, filter_bytes);
  }
  terms.AddSteps(kRows, 4 * tiles * Real(plan.slices) * points / threads);
  terms.AddSteps(kTransforms, 4 * tiles * points * terms.Vectors(Real(plan.inputs())) *
                                  Real(plan.slices) / threads);
  // Panels are two vectors wide, whatever the count that chose the tile took them to be.
  const double outputs = Real(plan.geometry.out_channels),
               idle =
                   Real(RoundUp(plan.geometry.out_channels, plan.slices * 2 * terms.device.lanes)) -
                   outputs;
  terms.AddSteps(kPadding,
                 tiles * points * Real(plan.inputs()) * idle / terms.device.lanes / threads);
  terms.AddRevisits(filter_bytes * Real(plan.blocks - 1),
                    filter_bytes * threads / Real(plan.slices));
  if (activation != UnaryKind::kIdentity && activation != UnaryKind::kRelu) {
    // It takes a pass of its own over the whole result.
    terms.AddSteps(kPrologue, terms.Outputs() / terms.device.lanes *
                                  (4 + ActivationSteps(activation)) / threads);
    terms.AddForks(1);
  }
  terms.Describe(plan.geometry);
  terms.Describe(plan.slices, plan.block_tiles(), plan.tile_index, filter_bytes, is_packed,
                 plan.block_tiles() * plan.tile().points() * plan.inputs());
  terms.DescribeMore(ActivationSteps(activation), plan.blocks * plan.slices % terms.device.threads,
                     plan.blocks);
}

std::optional<InstructionCount> CountBlocking(const CpuTask& task) {
  return InstructionCount{task.blocking.compute_us, task.blocking.extra_memory_us};
}

std::optional<Offer> OfferBlock(Candidacy& node) {
  if (Holds<op::Conv>(node.query.op) && node.device.preferred_kernel == KernelId::kDirect)
    return std::nullopt;
  const BlockingCost cost = CheapestBlock(node.steps(), node.device);
  if (!cost.is_own()) return std::nullopt;
  const auto& block = std::get<BlockPlan>(cost.plan);
  // The sliding loop takes floats, and groups multiply twice as fast in bf16.
  if (block.group_size() > 1 && node.device.precision == Precision::kBf16) return std::nullopt;
  return Offer{
      WithBlocking(block.expand || block.project ? KernelId::kDepthFirst : KernelId::kDepthwise,
                   cost, node.device.precision == Precision::kBf16),
      Offer::kSole};
}

std::optional<Offer> OfferDirect(Candidacy& node) {
  const Device& device = node.device;
  const Op& op = node.query.op;
  if (Holds<op::MatMul>(op) && device.preferred_kernel == KernelId::kOneDnn) return std::nullopt;
  const BlockingCost cost = CheapestDirect(node.steps(), device);
  if (!cost.is_own()) return std::nullopt;
  const ConvStep& conv = std::get<DirectPlan>(cost.plan).conv;
  const KernelChoice kernel = WithBlocking(KernelId::kDirect, cost, RunsInBf16(conv, device));
  // oneDNN generates code for each number of rows, and may pack the weights differently for each.
  // Ours does neither, so it takes every constant matrix that it can, and all sizes share one copy.
  // Packing a fed one pays only if enough rows read it.
  if (Holds<op::Composite>(op) || conv.gives_moments ||
      (Holds<op::MatMul>(op) && !conv.filter_is_fed))
    return Offer{kernel, Offer::kSole};
  return Offer{kernel, Offer::kRival, cost.compute_us, LibraryMicroseconds(conv, device)};
}

std::optional<Offer> OfferWinograd(Candidacy& node) {
  const auto& [op, in, out] = std::tie(node.query.op, node.query.in, node.query.out);
  if (!node.is_float_product() || GivesMoments(op)) return std::nullopt;
  const BlockingCost cost = CheapestWinograd(op, in, out, node.device);
  if (!cost.is_own()) return std::nullopt;
  return Offer{
      .kernel = WithBlocking(KernelId::kWinograd, cost, node.device.precision == Precision::kBf16),
      .us = Overlapped(cost.compute_us, cost.extra_memory_us),
      .required_gain = 1.15};  // It costs accuracy and memory.
}

}  // namespace

KernelChoice WithBlocking(KernelId kernel, const BlockingCost& cost, bool in_bf16) {
  return {.id = kernel, .in_bf16 = in_bf16, .blocking = std::make_shared<Blocking>(cost.plan)};
}

// What a product spends around its multiply-adds, in floats or in integers.
void AddTileTerms(CpuTerms& terms, const WindowLayout& layout, int64_t slices) {
  constexpr double kDeepestPart = 768;
  const Geometry& geometry = layout.geometry;
  const double threads = terms.device.threads, pixels = Real(layout.pixels()),
               depth = Real(layout.depth()),
               groups = layout.is_lanewise() ? 1 : Real(geometry.groups),
               vectors = Real(layout.padded_outputs() / layout.lanes),
               panels =
                   groups * std::ceil(vectors / groups /
                                      Real(PanelLayout::WidestPanel(layout.lanes) / layout.lanes)),
               runs = threads / Real(slices),
               blocks = runs * std::ceil(pixels / runs / Real(layout.block_pixels)),
               tiles = std::max(pixels / WindowLayout::kRowsAtOnce, blocks) * panels,
               parts = std::ceil(depth / kDeepestPart),
               weight_bytes = 4 * depth * Real(layout.padded_outputs());
  terms.AddSteps(kTileStarts, (30 * tiles + 100 * blocks * panels) * parts / threads);
  // Each panel loads every input again, which only a wide one hides behind its multiply-adds.
  terms.AddSteps(kNarrowTiles, pixels * depth * panels * panels / vectors / 2 / threads);
  terms.AddSteps(kStaging, pixels * StagingSteps(layout) * Real(slices) / threads);
  if (IsUnaligned(terms, geometry.out_channels))
    terms.AddSteps(kSplitLines, 2 * pixels * vectors / threads);
  // Each block of pixels reads its thread's weights again.
  terms.AddRevisits(weight_bytes * (blocks - runs), weight_bytes * runs);
  // With slices, a thread reads pixels that another has written, and writes beside another's.
  if (slices > 1) terms.AddPass(kCrossCore, pixels * Real(layout.pixel_words));
  terms.DescribeMore(vectors / panels, pixels / blocks, layout.is_staged,
                     static_cast<int>(layout.reach));
}

CpuKernelRecord BlockRecord() { return {CountBlocking, AddBlockTerms, OfferBlock}; }
CpuKernelRecord DirectRecord() { return {CountBlocking, AddDirectTerms, OfferDirect}; }
CpuKernelRecord WinogradRecord() { return {CountBlocking, AddWinogradTerms, OfferWinograd}; }

}  // namespace grapnel
