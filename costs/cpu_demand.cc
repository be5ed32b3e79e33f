#include <algorithm>
#include <array>
#include <cmath>

#include "base/overloaded.h"
#include "costs/attention_cost.h"
#include "costs/demand.h"
#include "costs/loop_cost.h"
#include "costs/products.h"
#include "graph/op_traits.h"
#include "graph/types/nibbles.h"
#include "plan/chain.h"

namespace grapnel {
namespace {

using enum Demand::Resource;

// Data comes from the second cache, the near or the far part of the last one, or memory.
constexpr int kLevels = 4;
constexpr std::array<double, kLevels> kBandwidthOverTypical = {4, 2.5, 1.6, 0.7};

// A larger last cache is divided between groups of cores, or shared with other tenants.
constexpr double kLargestCacheShare = 32 << 20;

// What one call to the C library takes, in doubles, as measured with glibc on Zen 5.
constexpr double kLogSteps = 25, kPowSteps = 40;

// A table of bytes takes 16 shuffles and as many blends, for four times as many elements.
constexpr double kLookUpSteps = 8;

// clang-format off
enum CpuCoefficient {
  kLaunch, kFork, kProducts, kSteps, kActivations, kRows, kPadding, kRepack, kRereads, kSide,
  kWaitForReads, kWaitForWrites, kWaitForWeights, kStrided, kGradient, kColdStart, kScalarLoop,
  kReads, kWrites = kReads + kLevels, kWeights = kWrites + kLevels,
};
// clang-format on

class Terms {
 public:
  Terms(const Query& query, const Work& work, KernelId kernel, const Device& device, const Cpu& cpu)
      : query_(query), work_(work), kernel_(kernel), device_(device), bytes_(Real(work.bytes)) {
    // What is this far back is wholly at that level. Between them, it is shared by the logarithm.
    const double second = Real(cpu.second_cache_bytes) * device.threads,
                 last = std::min(Real(cpu.last_cache_bytes), kLargestCacheShare);
    reach_ = {second / 2, std::max(last / 8, second), std::max(last / 2, 2 * second),
              std::max(4 * last, 8 * second)};
  }

  Demand Of(const BlockingCost& blocking) && {
    const auto own = Overloaded{
        [&](const DirectPlan& plan) { Direct(plan); }, [&](const BlockPlan& plan) { Block(plan); },
        [&](const WinogradPlan& plan) { Winograd(plan); }, [&](std::monostate) { Library(); }};
    std::visit(own, blocking.plan);
    demand_.Add(kCompute, kProducts, blocking.product_us);
    demand_.Add(kCompute, kActivations, blocking.activation_us);
    demand_.Add(kCompute, kSteps,
                blocking.compute_us - blocking.product_us - blocking.activation_us);
    demand_.Add(kSerial, kRereads, blocking.extra_memory_us / 8);
    demand_.Add(kSerial, kLaunch, device_.launch_us * launches_);
    if (busy_threads_ > 1) demand_.Add(kSerial, kFork, device_.launch_us);
    Traffic();
    return std::move(demand_);
  }

 private:
  double Steps(double vectors) const {
    return vectors * device_.lanes * device_.threads / busy_threads_ / device_.vector_gflops / 1e3;
  }
  double Vectors(double floats) const { return std::ceil(floats / device_.lanes); }
  double Outputs() const { return Real(query_.out[0].shape.elements().value()); }

  // Adds the bytes to each level's total.
  void Locate(double bytes, double distance, std::array<double, kLevels>& levels) const {
    int level = 0;
    while (level + 2 < kLevels && distance > reach_[level + 1]) ++level;
    const double further = std::clamp(
        std::log(distance / reach_[level]) / std::log(reach_[level + 1] / reach_[level]), 0.0, 1.0);
    levels[level] += bytes * (1 - further);
    levels[level + 1] += bytes * further;
  }

  // Without the operands' sizes, ops that read only a part would be overcharged.
  void Traffic() {
    std::array<double, kLevels> reads{}, writes{}, weights{};
    double written = 0, operands = 0, nearest = INFINITY, weight_distance = 0;
    for (const Type& type : query_.out) written += Real(type.bytes());
    for (const Facts& facts : query_.in) operands += Real(StoredBytes(facts.type));
    const double share = operands > 0 ? std::max(bytes_ - written, 0.0) / operands : 0;
    const double footprint =
        bytes_ +
        (weight_growth_ - 1) * (query_.in.size() > 1 ? Real(query_.in[1].type.bytes()) : 0);
    for (size_t i = 0; i < query_.in.size(); ++i) {
      const double bytes = Real(StoredBytes(query_.in[i].type)) * share;
      const double distance =
          1 + (query_.reuse_distances.empty() ? footprint
                                              : std::max(query_.reuse_distances[i], bytes_));
      if (query_.in[i].constant) {
        Locate(bytes * weight_growth_, distance, weights);
        weight_distance = distance;
      } else {
        Locate(bytes, distance, reads);
        nearest = std::min(nearest, distance);
      }
    }
    // An output mostly takes the place of a value that died shortly before.
    Locate(written, std::min(nearest, 2 * footprint + 1), writes);
    const double bytes_per_us =
        device_.gigabytes_per_second * 1e3 * busy_threads_ / device_.threads;
    const auto add = [&](const std::array<double, kLevels>& levels, int first, int wait) {
      double total = 0;
      for (int level = 0; level < kLevels; ++level) {
        const double us = levels[level] / bytes_per_us / kBandwidthOverTypical[level];
        demand_.Add(kMemory, first + level, us);
        total += us;
      }
      demand_.Add(kSerial, wait, total / 8);
    };
    add(reads, kReads, kWaitForReads);
    add(writes, kWrites, kWaitForWrites);
    add(weights, kWeights, kWaitForWeights);
    // A kernel's code and page tables are as cold as its weights.
    std::array<double, kLevels> start{};
    Locate(device_.launch_us * launches_, weight_distance + 1, start);
    demand_.Add(kSerial, kColdStart, start[1] + 3 * start[2] + 6 * start[3]);
    demand_.Describe(std::min(weight_distance, reach_.back()), std::min(nearest, reach_.back()));
  }

  // Epilogues are left out, so that the trees correct a fused op and its core alike.
  void Describe(const Geometry& geometry) {
    const double pixels = Real(geometry.batch * geometry.output_pixels());
    demand_.Describe(geometry.in_channels, geometry.out_channels, geometry.taps(), pixels);
    demand_.EndScope();
    const Geometry::Axis& width = geometry.axes[2];
    demand_.Describe(
        geometry.batch, width.output, width.size, width.stride, width.before,
        Real(geometry.in_channels) * Real(geometry.taps()), AlignmentOf(geometry.in_channels),
        AlignmentOf(geometry.out_channels),
        Real(geometry.in_channels) * Real(geometry.out_channels) * Real(geometry.taps()),
        pixels * Real(geometry.out_channels),
        Real(geometry.batch * geometry.input_pixels()) * Real(geometry.in_channels));
  }

  void Direct(const DirectPlan& plan) {
    demand_.kind = KernelClass::kDirect;
    if (RunsInBf16(plan.conv, device_))
      demand_.arithmetic = Arithmetic::kBf16, weight_growth_ = 0.5;
    const ConvStep& conv = plan.conv;
    if (!conv.is_pointwise())
      demand_.Add(kCompute, kRows,
                  Steps(2 * Real(conv.pixels()) * Real(conv.geometry.axes[1].size * plan.slices)) /
                      device_.threads);
    if (conv.side >= 0)
      demand_.Add(kCompute, kSide, Steps(Outputs() / device_.lanes) / device_.threads);
    Describe(conv.geometry);
    demand_.Describe(plan.slices, conv.geometry.groups);
  }

  void Block(const BlockPlan& plan) {
    demand_.kind = plan.expand || plan.project ? KernelClass::kBlock : KernelClass::kDepthwise;
    const Geometry& geometry = plan.depthwise.geometry;
    const double calls =
        Real(plan.rows()) * (plan.expand ? Vectors(Real(geometry.in_channels)) / 4 : 1);
    demand_.Add(kCompute, kRows, Steps(40 * calls) / device_.threads);
    Describe(geometry);
    demand_.Describe(plan.slices, plan.band_rows, plan.expand ? plan.expand->depth() : 0,
                     plan.project ? plan.project->geometry.out_channels : 0);
  }

  void Winograd(const WinogradPlan& plan) {
    demand_.kind = KernelClass::kWinograd;
    if (query_.in[1].constant) weight_growth_ = plan.tile().points() / Real(plan.tile().taps());
    if (!query_.in[1].constant)
      demand_.Add(kSerial, Holds<op::Conv>(query_.op) ? kRepack : kGradient,
                  Real(plan.filter_bytes()) / device_.gigabytes_per_second / 1e3);
    demand_.Add(
        kCompute, kRows,
        Steps(4 * Real(plan.tiles() * plan.slices) * plan.tile().points()) / device_.threads);
    Describe(plan.geometry);
    demand_.Describe(plan.slices, plan.block_tiles(), plan.tile_index, plan.filter_bytes(),
                     query_.in[1].constant.has_value(),
                     plan.block_tiles() * plan.tile().points() * plan.inputs());
  }

  void Attention(const AttentionPlan& plan) {
    demand_.kind = KernelClass::kAttention;
    const AttentionCost cost = AttentionCost::Of(plan, device_);
    demand_.Add(kCompute, kProducts, cost.product_us);
    demand_.Add(kCompute, kActivations, cost.softmax_us);
    demand_.Add(kCompute, kRepack, cost.packing_us);
    demand_.Add(kCompute, kRows, Steps(60 * Real(plan.heads * plan.queries) / device_.threads));
    demand_.Describe(plan.queries, plan.keys, plan.depth);
    demand_.EndScope();
    demand_.Describe(plan.heads, plan.value_depth);
  }

  void Counted(const LoopCost& loop) {
    demand_.kind = loop.kind;
    bytes_ -= loop.unread_bytes;
    demand_.Add(kCompute, kProducts, loop.product_us);
    demand_.Add(kCompute, kActivations, loop.activation_us);
    demand_.Add(kCompute, kRepack, loop.copy_us);
    demand_.Add(kCompute, kSteps, loop.other_us);
    for (const double size : loop.sizes) demand_.Describe(size);
    demand_.EndScope();
    for (const double detail : loop.details) demand_.Describe(detail);
  }

  void Library() {
    if (kernel_ == KernelId::kReference) return Loop();
    if (const std::optional<LoopCost> loop = LoopCost::Of(query_, kernel_, device_))
      return Counted(*loop);
    if (kernel_ == KernelId::kAttention)
      return Attention(*AttentionPlan::Of(std::get<op::Composite>(query_.op), query_.in));
    if (const auto* product = std::get_if<op::MatMul>(&query_.op); product && work_.macs > 0)
      return MatMul(*product);
    if (const auto conv =
            work_.macs > 0 ? ConvProblem::Of(query_.op, query_.in, query_.out) : std::nullopt)
      return Convolution(*conv);
    Loop();
  }

  // Vectors lie along n. `useful` is the share of the product's terms that oneDNN computes.
  void Product(const MatrixProduct& product, double useful) {
    const auto [count, m, n, k] = product;
    launches_ = 4;
    const double fma_steps = 2 * device_.vector_gflops / device_.fma_gflops / device_.threads;
    demand_.Add(kCompute, kProducts, Steps(count * m * n * k * useful / device_.lanes * fma_steps));
    demand_.Add(kCompute, kPadding,
                Steps(count * m * (Vectors(n) - n / device_.lanes) * k * useful * fma_steps));
    demand_.Add(kCompute, kSteps, Steps(4 * count * m * Vectors(n) / device_.threads));
    if (const Epilogue* epilogue = EpilogueOf(query_.op))
      demand_.Add(kCompute, kActivations,
                  Steps(Outputs() / device_.lanes / device_.threads *
                        (ActivationSteps(epilogue->activation) + epilogue->operand_count())));
  }

  void MatMul(const op::MatMul& op) {
    demand_.kind = KernelClass::kMatMul;
    const MatrixProduct product = MatrixProduct::Of(op, query_.in, query_.out[0]);
    Product(product, 1);
    if (!query_.in[1].constant) Repack(Real(query_.in[1].type.bytes()) / 4);
    demand_.Describe(product.count, product.m, product.n, product.k);
    demand_.EndScope();
    demand_.Describe(op.transpose_a, op.transpose_b, query_.in[1].constant.has_value(),
                     product.n * product.k);
  }

  void Repack(double bytes) {
    demand_.Add(kSerial, kRepack, 3 * bytes / device_.gigabytes_per_second / 1e3);
  }

  void Convolution(const ConvProblem& conv) {
    const Geometry& geometry = conv.geometry;
    MatrixProduct product = MatrixProduct::Of(conv);
    demand_.kind = std::array{KernelClass::kConv, KernelClass::kConvBackpropInput,
                              KernelClass::kConvBackpropFilter}[static_cast<int>(conv.direction)];
    const bool of_filter = conv.direction == Direction::kBackpropFilter;
    if (geometry.groups > 1) {
      demand_.kind = KernelClass::kGroupedConv;
      // A depthwise kernel's vectors lie along the groups.
      if (product.n == 1) std::swap(product.n, product.count);
      if (conv.direction != Direction::kForward)
        demand_.Add(kCompute, kGradient, Steps(Real(work_.macs) / device_.lanes / device_.threads));
      // oneDNN vectorizes a depthwise filter gradient only up to three taps wide.
      if (of_filter && geometry.axes[2].size > 3)
        demand_.Add(kCompute, kScalarLoop, Steps(2 * Real(work_.macs) / device_.threads));
    }
    // Rows of taps that fall on padding are skipped.
    const Geometry::Axis& height = geometry.axes[1];
    const double margin =
        Real(height.before) * Real(height.before + 1) + Real(height.after) * Real(height.after + 1);
    const double inside = std::max(
        1 - margin / 2 / Real(height.stride) / Real(height.size) / Real(height.output), 0.1);
    Product(product, inside / (conv.direction == Direction::kBackpropInput ? conv.strides() : 1));
    if (conv.strides() > 1)
      demand_.Add(kCompute, kStrided,
                  Steps(Real(geometry.batch * geometry.input_pixels()) *
                        Vectors(Real(geometry.in_channels)) * 4 / device_.threads));
    // Each tap, or for a filter gradient each output row, is a short sum of its own.
    const double sums =
        of_filter ? product.m * Real(geometry.batch * height.output)
                  : Real(geometry.batch * geometry.output_pixels()) * Real(geometry.taps());
    demand_.Add(kCompute, kRows,
                Steps(sums * product.count * Vectors(product.n) / device_.threads));
    if (of_filter || !query_.in[1].constant)
      Repack(Real((of_filter ? query_.out[0] : query_.in[1].type).bytes()));
    Describe(geometry);
    demand_.Describe(static_cast<int>(conv.direction), geometry.groups,
                     !of_filter && query_.in[1].constant,
                     Real(geometry.in_channels) * Real(geometry.axes[2].input),
                     Real(geometry.out_channels) * Real(geometry.axes[2].output),
                     geometry.batch % device_.threads, geometry.axes[2].dilation);
  }

  KernelClass LoopClass() const {
    const Op& op = query_.op;
    if (kernel_ == KernelId::kReference) return KernelClass::kReference;
    if (kernel_ == KernelId::kRowNorm || Holds<op::NormGrad>(op)) return KernelClass::kRowNorm;
    if (work_.flops == 0) return KernelClass::kMovement;
    if (Holds<op::BatchNorm, op::BatchNormGrad>(op)) return KernelClass::kBatchNorm;
    if (Holds<op::Reduce, op::BiasGrad, op::Softmax, op::CrossEntropy>(op))
      return KernelClass::kReduction;
    return WindowOf(op) != nullptr ? KernelClass::kWindow : KernelClass::kElementwise;
  }

  // What a step of the op's function costs beyond a simple instruction.
  double FunctionSteps(const Op& op) const {
    if (kernel_ == KernelId::kRowNorm) return 0;
    if (const auto* composite = std::get_if<op::Composite>(&op)) {
      // Its loop is built for the narrowest vectors, and takes about four instructions for each.
      if (composite->kind == CompositeKind::kRotary) return device_.lanes;
      if (kernel_ == KernelId::kVectorChain && TableOperand(query_.in, query_.out[0]))
        return kLookUpSteps;
      double steps = 0;
      for (const CompositeStep& step : *composite->steps) steps += 2 + FunctionSteps(step.op);
      return steps;
    }
    // These two call the C library for each element.
    const auto* unary = std::get_if<op::Unary>(&op);
    const auto* binary = std::get_if<op::Binary>(&op);
    if (kernel_ == KernelId::kTypedLoop) {
      if (unary != nullptr && unary->kind == UnaryKind::kLog) return kLogSteps * device_.lanes;
      if (binary != nullptr && binary->kind == BinaryKind::kPow) return kPowSteps * device_.lanes;
    }
    if (unary != nullptr) return ActivationSteps(unary->kind);
    if (const Epilogue* epilogue = EpilogueOf(op)) return ActivationSteps(epilogue->activation);
    if (Holds<op::Lrn>(op)) return 2 * ActivationSteps(UnaryKind::kExp);
    return Holds<op::Softmax, op::CrossEntropy>(op) ? ActivationSteps(UnaryKind::kExp) : 0;
  }

  void Loop() {
    demand_.kind = LoopClass();
    const Shape& first = query_.in.empty() || ReadsOnlyShapes(query_.op) ? query_.out[0].shape
                                                                         : query_.in[0].shape();
    const bool reduces = demand_.kind == KernelClass::kReduction;
    const Shape& shape = reduces ? first : query_.out[0].shape;
    const double elements = Real(shape.elements().value()), flops = Real(work_.flops),
                 row = shape.rank() > 0 ? std::max(Real(shape.dims().back().value()), 1.0) : 1;
    // As ParallelFor decides.
    const double effort = demand_.kind == KernelClass::kWindow ? flops : elements;
    busy_threads_ = demand_.kind == KernelClass::kReference
                        ? 1
                        : std::clamp(std::floor(effort / 8192), 1.0, 1.0 * device_.threads);
    const double scalar = demand_.kind == KernelClass::kReference
                              ? kReferenceInstructions * device_.lanes
                          : kernel_ == KernelId::kTypedLoop ? device_.lanes
                                                            : 1,
                 each = 1.0 / device_.lanes / device_.threads;
    const bool is_gradient =
        Holds<op::PoolGrad, op::DilationGrad, op::BatchNormGrad, op::NormGrad>(query_.op);
    demand_.Add(kCompute, is_gradient ? kGradient : kProducts, Steps(flops * each * scalar / 2));
    demand_.Add(kCompute, kSteps, Steps(elements * each * scalar));
    demand_.Add(kCompute, kActivations, Steps(elements * each * FunctionSteps(query_.op)));
    const bool is_flat =
        (Holds<op::Unary, op::AddN, op::Composite, op::Update, op::Random, op::Quantize,
               op::Dequantize>(query_.op) &&
         kernel_ != KernelId::kRowNorm) ||
        (Holds<op::Binary>(query_.op) && std::ranges::all_of(query_.in, [&](const Facts& in) {
           return in.shape() == shape || in.shape().elements() == 1;
         }));
    if (!is_flat) {
      const double passes = demand_.kind == KernelClass::kWindow
                                ? flops / std::max(elements, 1.0) + 1
                                : 1,
                   row_us = Steps(elements / row * passes * 10 / device_.threads);
      demand_.Add(kCompute, kRows, row_us);
      // A row ends in a partial vector.
      if (std::fmod(row, device_.lanes) != 0) demand_.Add(kCompute, kPadding, row_us);
    }
    if (Holds<op::Transpose>(query_.op) && first.rank() > 0 &&
        first.dims().back() != shape.dims().back())
      demand_.Add(kCompute, kStrided, Steps(elements * 2 / device_.threads));
    if (demand_.kind == KernelClass::kBatchNorm)
      demand_.Add(kMemory, kRereads, bytes_ / device_.gigabytes_per_second / 1e3 / 3);
    demand_.Describe(bytes_);
    demand_.EndScope();
    demand_.Describe(query_.op.index(), is_flat ? elements : row, flops / std::max(elements, 1.0),
                     bytes_ / std::max(elements, 1.0), query_.in.size(),
                     shape.rank() > 0 ? shape[0].value() : 1, FunctionSteps(query_.op),
                     busy_threads_);
  }

  const Query& query_;
  const Work& work_;
  KernelId kernel_;
  const Device& device_;
  double bytes_, busy_threads_ = device_.threads;
  double weight_growth_ = 1;  // Packed over given.
  double launches_ = 0.25;    // oneDNN takes longer to start.
  std::array<double, kLevels> reach_;
  Demand demand_;
};

}  // namespace

Demand CpuDemand(const Query& query, const Work& work, KernelId kernel,
                 const BlockingCost& blocking, const Device& device, const Cpu& cpu) {
  // Without our own convolutions, the other loops still have vectors.
  if (device.lanes > 0) return Terms(query, work, kernel, device, cpu).Of(blocking);
  Device with_lanes = device;
  with_lanes.lanes = cpu.lanes;
  return Terms(query, work, kernel, with_lanes, cpu).Of(blocking);
}

}  // namespace grapnel
