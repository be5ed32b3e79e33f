// The terms of the kernels that make no products: copies, elementwise loops, sums, norms and pools.

#include <algorithm>

#include "costs/cpu/kernel_records.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "plan/ops/chain.h"
#include "plan/ops/paired_axes.h"
#include "plan/tables/kernel_tables.h"

namespace grapnel {
namespace {

// What one call to the C library takes, in doubles, as measured with glibc on Zen 5.
constexpr double kLogSteps = 25, kPowSteps = 40;

// A table of bytes takes 16 shuffles and as many blends, for four times as many elements.
constexpr double kLookUpSteps = 8;

KernelClass LoopClass(const CpuTask& task) {
  const Op& op = task.query.op;
  const KernelId kernel = task.kernel.id;
  if (kernel == KernelId::kReference) return KernelClass::kReference;
  if (kernel == KernelId::kRowNorm || Holds<op::NormGrad>(op)) return KernelClass::kRowNorm;
  if (kernel == KernelId::kSeparableTaps) return KernelClass::kResize;
  if (kernel == KernelId::kByteLoop || (kernel == KernelId::kVectorChain &&
                                        std::ranges::any_of(task.query.in, IsByte, &Facts::dtype)))
    return KernelClass::kBytes;
  if (Holds<op::Update>(op)) return KernelClass::kUpdate;
  if (task.work.flops == 0) return KernelClass::kMovement;
  if (Holds<op::BatchNorm, op::BatchNormGrad>(op)) return KernelClass::kBatchNorm;
  if (Holds<op::Reduce, op::BiasGrad, op::Softmax, op::CrossEntropy>(op))
    return KernelClass::kReduction;
  return WindowOf(op) != nullptr ? KernelClass::kWindow : KernelClass::kElementwise;
}

// What a step of the op's function costs beyond a simple instruction.
double FunctionSteps(const CpuTask& task, const Op& op) {
  const KernelId kernel = task.kernel.id;
  const double lanes = task.device.lanes;
  if (kernel == KernelId::kRowNorm) return 0;
  if (const auto* composite = std::get_if<op::Composite>(&op)) {
    // Its loop is built for the narrowest vectors, and takes about four instructions for each.
    if (composite->kind == CompositeKind::kRotary) return lanes;
    if (kernel == KernelId::kVectorChain && TableOperand(task.query.in, task.query.out[0]))
      return kLookUpSteps;
    double steps = 0;
    for (const CompositeStep& step : *composite->steps) steps += 2 + FunctionSteps(task, step.op);
    return steps;
  }
  // These two call the C library for each element.
  const auto* unary = std::get_if<op::Unary>(&op);
  const auto* binary = std::get_if<op::Binary>(&op);
  if (kernel == KernelId::kTypedLoop) {
    if (unary != nullptr && unary->kind == UnaryKind::kLog) return kLogSteps * lanes;
    if (binary != nullptr && binary->kind == BinaryKind::kPow) return kPowSteps * lanes;
  }
  if (unary != nullptr) return ActivationSteps(unary->kind);
  if (const Epilogue* epilogue = EpilogueOf(op)) return ActivationSteps(epilogue->activation);
  if (Holds<op::Lrn>(op)) return 2 * ActivationSteps(UnaryKind::kExp);
  return Holds<op::Softmax, op::CrossEntropy>(op) ? ActivationSteps(UnaryKind::kExp) : 0;
}

// The reference kernel copies trailing axes that have no padding whole.
double PicksOfPadding(const Query& query) {
  const Ints padded = query.out[0].shape.sizes(), given = query.in[0].shape().sizes();
  size_t rank = padded.size();
  while (query.in.size() == 2 && rank > 0 && padded[rank - 1] == given[rank - 1]) --rank;
  return Real(Product(padded, 0, rank));
}

// How a kernel goes through its elements.
struct Walk {
  enum Kind { kInRuns, kInTiles, kWoven, kOneByOne } kind = kInRuns;
  double run = 1;    // The elements of one call.
  double loops = 1;  // Each is shared among the threads by itself.
};

Walk WalkOfCopy(const StridedView& from) {
  const std::vector<PairedAxis> axes = PairAxes(from, StridedView::Dense(from.dims));
  const double run = Real(axes[0].size);
  if (axes[0].first == 0 || axes[0].first == 1) return {Walk::kInRuns, run};
  const std::optional<size_t> across = AxisToTranspose(axes);
  if (!across) return {Walk::kOneByOne, run};
  return {axes[0].size <= 4 && axes[*across].second == axes[0].size ? Walk::kWoven : Walk::kInTiles,
          run};
}

// Empty for a kernel that takes whole rows.
std::optional<Walk> WalkOf(const CpuTask& task) {
  const auto& [op, in, out] = std::tie(task.query.op, task.query.in, task.query.out);
  const Ints sizes = out[0].shape.sizes();
  if (task.kernel.id == KernelId::kReference || Product(sizes) == 0) return std::nullopt;
  if (Holds<op::Binary>(op)) {
    return Walk{.run = Real(PairAxes(StridedView::Broadcasting(in[0].shape().sizes(), sizes),
                                     StridedView::Broadcasting(in[1].shape().sizes(), sizes))[0]
                                .size)};
  }
  if (Holds<op::Reduce>(op)) {
    const std::optional<ReducedExtents> extents = ExtentsOfReduction(in);
    if (extents) return Walk{.run = Real(extents->inner > 1 ? extents->inner : extents->reduced)};
  }
  // These two end in their axis.
  const std::optional<Ints> axis =
      in.size() > 1 && Holds<op::Concat, op::Gather>(op) ? in.back().KnownInts() : std::nullopt;
  if (axis && Holds<op::Concat>(op)) {
    const double parts = Real(std::ssize(in) - 1);
    return Walk{
        .run =
            Real(Product(sizes, ResolveAxis(axis->front(), std::ssize(sizes)).value_or(0))) / parts,
        .loops = parts};
  }
  if (axis)
    return Walk{
        .run = Real(Product(in[0].shape().sizes(),
                            ResolveAxis(axis->front(), in[0].shape().rank()).value_or(0) + 1))};
  if (Holds<op::Pad>(op) && in[1].KnownInts() && task.kernel.id == KernelId::kStridedCopy) {
    const Ints inside = in[0].shape().sizes();
    return Walk{
        .run = std::max(
            Real(PairAxes(StridedView::Dense(inside), {inside, StridesOf(sizes)})[0].size), 1.0)};
  }
  if (task.kernel.id != KernelId::kStridedCopy || Holds<op::Concat>(op)) return std::nullopt;
  const std::optional<Rearrangement> moved = AsRearrangement(op, Operands(in), out);
  if (!moved) return std::nullopt;
  Walk walk = WalkOfCopy(moved->outputs[0]);
  walk.loops = Real(std::ssize(moved->outputs));
  return walk;
}

void AddWalk(CpuTerms& terms, const Walk& walk, double elements) {
  const double each = elements / terms.device.threads;
  terms.AddForks(walk.loops - 1);
  if (walk.kind == Walk::kWoven)
    return terms.AddSteps(kStaging, each * Real(SizeOf(terms.query.out[0].dtype)) / 16);
  if (walk.kind == Walk::kInTiles) {
    terms.AddSteps(kTileStarts, 4 * each / std::min(walk.run, 32.0));
    return terms.AddSteps(kTransposing, each);
  }
  if (std::fmod(walk.run, terms.device.lanes) != 0)
    terms.AddSteps(kSplitLines, 10 * each / walk.run);
  terms.AddSteps(kRuns, 40 * each / walk.run);
  if (walk.kind == Walk::kOneByOne) terms.AddSteps(kScalarLoop, 2 * each);
}

}  // namespace

void AddLoopTerms(CpuTerms& terms) {
  const Query& query = terms.query;
  const Device& device = terms.device;
  const KernelId kernel = terms.kernel.id;
  const KernelClass kind = terms.demand.kind = LoopClass(terms);
  const bool reduces = kind == KernelClass::kReduction && !ReadsOnlyShapes(query.op);
  // A scatter that overwrites its table touches only the rows that it adds to.
  const bool scatters = Holds<op::ScatterNd>(query.op) && terms.OverwritesOperand();
  if (scatters) terms.bytes = 3 * Real(query.in[2].type.bytes());
  const Shape& shape = scatters  ? query.in[2].shape()
                       : reduces ? query.in[0].shape()
                                 : query.out[0].shape;
  const bool is_table = kernel == KernelId::kVectorChain && TableOperand(query.in, query.out[0]);
  // A group norm takes a pixel's channels as one row, and sums the columns first.
  const bool sums_columns =
      kernel == KernelId::kRowNorm && query.in[NormBody::kScale].shape().rank() == 2;
  const double elements = Real(shape.elements().value()),
               flops = is_table ? 0 : Real(terms.work.flops),
               row = sums_columns ? Real(query.in[NormBody::kScale].shape().elements().value())
                     : shape.rank() > 0 ? std::max(Real(shape.dims().back().value()), 1.0)
                                        : 1,
               function_steps = FunctionSteps(terms, query.op);
  terms.ShareAmongThreads(kind == KernelClass::kReference ? 0
                          : kind == KernelClass::kWindow  ? flops
                                                          : elements);
  if (const auto extents = kernel == KernelId::kVectorSum && Holds<op::Reduce>(query.op)
                               ? ExtentsOfReduction(query.in)
                               : std::nullopt;
      extents && extents->outer > 1)
    terms.busy_threads =
        Real(extents->outer) / std::ceil(Real(extents->outer) / terms.busy_threads);
  if (sums_columns) {
    terms.AddForks(2 * Real(shape[0].value()));
    terms.AddSteps(kSide, 30 * Real(shape[0].value()) * row * terms.busy_threads / device.threads);
    terms.AddRevisits(4 * elements, 4 * elements / Real(shape[0].value()));
  }
  const double scalar = kind == KernelClass::kReference  ? kReferenceInstructions * device.lanes
                        : kernel == KernelId::kTypedLoop ? device.lanes
                                                         : 1,
               each = 1.0 / device.lanes / device.threads;
  const bool is_gradient =
      Holds<op::PoolGrad, op::DilationGrad, op::BatchNormGrad, op::NormGrad>(query.op);
  // A reference product is a tight loop, where the other reference kernels work out each element's
  // indices. So its multiply-adds are far cheaper than the steps that this class is fitted to.
  constexpr double kMacsInAReferenceStep = 16;
  const double macs = kind == KernelClass::kReference ? Real(terms.work.macs) : 0,
               steps = std::max(flops / 2 - macs, 0.0) + macs / kMacsInAReferenceStep;
  terms.AddSteps(is_gradient                      ? kGradient
                 : kernel == KernelId::kTypedLoop ? kStrided
                                                  : kProducts,
                 steps * each * scalar);
  // A copy's instructions are all in its walk.
  if (kind == KernelClass::kReference && Holds<op::Pad>(query.op)) {
    terms.AddSteps(kTaps, PicksOfPadding(query) * each * scalar);
  } else if (kind != KernelClass::kMovement || kernel == KernelId::kTypedLoop) {
    terms.AddSteps(kernel == KernelId::kTypedLoop ? kStrided : kSteps, elements * each * scalar);
  }
  terms.AddSteps(is_table ? kTaps : kActivations, elements * each * function_steps);
  const bool is_flat =
      (Holds<op::Unary, op::AddN, op::Composite, op::Update, op::Random, op::Quantize,
             op::Dequantize>(query.op) &&
       kernel != KernelId::kRowNorm) ||
      (Holds<op::Binary>(query.op) && std::ranges::all_of(query.in, [&](const Facts& in) {
         return in.shape() == shape || in.shape().elements() == 1;
       }));
  const std::optional<Walk> walk = WalkOf(terms);
  if (!is_flat && !walk) {
    const double passes = kind == KernelClass::kWindow ? flops / std::max(elements, 1.0) + 1 : 1,
                 row_steps = elements / row * passes * 10 / device.threads;
    terms.AddSteps(sums_columns ? kRuns : kRows, row_steps);
    // A row ends in a partial vector.
    if (std::fmod(row, device.lanes) != 0) terms.AddSteps(kPadding, row_steps);
  }
  if (kind == KernelClass::kBatchNorm)
    terms.demand.Add(Demand::kMemory, kRereads,
                     terms.bytes / device.gigabytes_per_second / 1e3 / 3);
  if (walk)
    AddWalk(terms, *walk,
            elements * Real(Holds<op::Split, op::Unpack>(query.op) ? std::ssize(query.out) : 1));
  terms.Describe(terms.bytes);
  terms.demand.EndScope();
  terms.Describe(query.op.index(), is_flat ? elements : row, flops / std::max(elements, 1.0),
                 terms.bytes / std::max(elements, 1.0), query.in.size(),
                 shape.rank() > 0 ? shape[0].value() : 1, function_steps, terms.busy_threads);
  const double run = walk ? walk->run : row;
  terms.DescribeMore(run, walk ? walk->kind : Walk::kInRuns, AlignmentOf(static_cast<int64_t>(run)),
                     static_cast<int>(kernel), shape.rank());
  terms.demand.likeness =
      Likeness::Of(terms.bytes, {is_flat ? 1 : std::min(run, 1024.0), 1 + function_steps, 1},
                   static_cast<int64_t>(query.op.index()) + int64_t{128} * (walk ? walk->kind : 0));
}

}  // namespace grapnel
