#include "absl/strings/str_cat.h"
#include "base/overloaded.h"
#include "graph/standard_bodies.h"
#include "kernels/cuda/task.h"

// Reductions, and the ops built on them: softmax, cross-entropy and norms.

namespace grapnel::cuda {
namespace {

constexpr int64_t kRowsPerThread = 64;

// A warp takes a row, unless its members would each walk more than a few groups.
template <template <int, int> typename Kernel>
void LaunchOnRows(Recipe& recipe, int64_t rows, int64_t length, bool is_contiguous,
                  const std::vector<Slot>& slots, auto... fields) {
  constexpr int kMostGroupsForWarp = 8 * kWarp;
  const auto launch = [&]<int kLanes>() {
    const int groups = static_cast<int>(length / kLanes);
    recipe.Launch(groups <= kMostGroupsForWarp ? OwnKernel(Kernel<kWarp, kLanes>{groups, fields...})
                                               : Kernel<kLargeTeam, kLanes>{groups, fields...},
                  rows, slots);
  };
  is_contiguous&& length % kWide == 0 ? launch.template operator()<kWide>()
                                      : launch.template operator()<1>();
}

// Threads that walk down columns read neighbouring memory, and teams do along rows. So teams take
// rows, unless those are tiny or too few to fill the card, and the parts that columns leave.
bool TeamsSuit(const Extents& extents, bool of_parts) {
  constexpr int64_t kLeastRows = 16, kMostRowsAlone = 64 * int64_t{kLargeTeam},
                    kTeamsThatFill = 128;
  return (extents.inner == 1 || of_parts) && extents.rows >= kLeastRows &&
         (extents.rows <= kMostRowsAlone || extents.outer * extents.inner >= kTeamsThatFill);
}

struct ReductionWriters {
  const Task& task;
  Recipe& recipe;

  int channels() const { return static_cast<int>(task.InSizes(0).back()); }
  int rows() const { return static_cast<int>(Product(task.InSizes(0)) / channels()); }

  // y = x combined with one number for each of its rows.
  void ByRow(BinaryKind kind, Slot y, Slot x, Slot numbers) const {
    const Ints dims = {rows(), channels()};
    recipe.Launch(Binary{recipe.WalkOf({StridedView::Dense(dims),
                                        StridedView::Broadcasting({rows(), 1}, dims)}),
                         kind},
                  Product(dims), {y, x, numbers});
  }

  void Softmax(Slot y, bool log) const {
    if (recipe.allows_fast)
      return LaunchOnRows<RowSoftmax>(recipe, rows(), channels(), true, {y, task.In(0)}, log);
    const int64_t count = Product(task.InSizes(0));
    const Slot shifted = recipe.Temporary(count), powers = recipe.Temporary(count),
               totals = recipe.Temporary(rows());
    WriteReduce(totals, task.In(0), ReduceKind::kMax, {rows(), channels(), 1}, recipe);
    ByRow(BinaryKind::kSub, shifted, task.In(0), totals);
    recipe.Launch(Unary{UnaryKind::kExp}, count, {powers, shifted});
    WriteReduce(totals, powers, ReduceKind::kSum, {rows(), channels(), 1}, recipe);
    if (log) recipe.Launch(Unary{UnaryKind::kLog}, rows(), {totals, totals});
    ByRow(log ? BinaryKind::kSub : BinaryKind::kDiv, y, log ? shifted : powers, totals);
  }

  bool is_wide() const { return recipe.allows_fast && channels() % kWide == 0; }

  // Enough blocks to fill a card, if each thread then still has a few rows.
  template <bool kOfGradient>
  WideMoments<kOfGradient> MomentsKernel() const {
    constexpr int kMostWidth = 8, kBlocksThatFill = 512, kLeastRowsPerThread = 4;
    const int groups = channels() / kWide;
    WideMoments<kOfGradient> kernel{rows(), 1, groups, std::min(groups, kMostWidth)};
    const int rows_of_block = kernel.kTeamSize / kernel.width * kLeastRowsPerThread;
    kernel.parts = std::max(std::min(rows() / rows_of_block, kBlocksThatFill / kernel.tiles()), 1);
    return kernel;
  }
  int wide_parts() const { return MomentsKernel<false>().parts; }

  template <bool kOfGradient>
  Slot PartialMomentsOf(Slot x, Slot mean = {}, Slot dy = {}, Slot mask = {}) const {
    const auto kernel = MomentsKernel<kOfGradient>();
    const Slot partial = recipe.Temporary(2 * int64_t{kernel.parts} * channels());
    recipe.Launch(kernel, int64_t{kernel.parts} * kernel.tiles(), {partial, x, mean, dy, mask});
    return partial;
  }

  Slot MomentsOf(Slot x, Slot mean, Slot dy = {}, Slot mask = {}) const {
    const int parts = PartsFor(rows());
    const int64_t width = 2 * int64_t{channels()};
    const Slot partial = recipe.Temporary(parts * width), totals = recipe.Temporary(width);
    recipe.Launch(Moments{rows(), parts, channels()}, int64_t{parts} * channels(),
                  {partial, x, mean, dy, mask});
    WriteReduce(totals, partial, ReduceKind::kSum, {1, parts, width}, recipe);
    return totals;
  }

  // Each run of neighbouring axes is one reduction.
  bool operator()(const op::Reduce& reduce) const {
    Ints dims = task.InSizes(0);
    const std::vector<bool> reduced = *ResolveAxes(*task.in[1].KnownInts(), std::ssize(dims));
    Slot x = task.In(0);
    for (size_t first = 0; true; ++first) {
      size_t last = first;
      while (last < dims.size() && reduced[last]) ++last;
      const Extents extents{Product(dims, 0, first), Product(dims, first, last),
                            Product(dims, last)};
      const bool ends = extents.outer * extents.inner == task.Elements();
      if (!ends && extents.rows == 1) continue;
      const Slot y = ends ? task.Out() : recipe.Temporary(extents.outer * extents.inner);
      WriteReduce(y, std::exchange(x, y), reduce.kind, extents, recipe);
      if (ends) return true;
      std::fill(dims.begin() + first, dims.begin() + last, 1);
    }
  }
  bool operator()(const op::BiasGrad&) const {
    WriteReduce(task.Out(), task.In(0), ReduceKind::kSum, {1, rows(), channels()}, recipe);
    return true;
  }
  bool operator()(const op::Softmax& softmax) const {
    Softmax(task.Out(), softmax.log);
    return true;
  }
  bool operator()(const op::CrossEntropy& entropy) const {
    const Slot terms = recipe.Temporary(task.Elements(1));
    Softmax(terms, /*log=*/true);
    if (entropy.sparse)
      recipe.fault_message = absl::StrCat("a label is outside ", channels(), " classes");
    recipe.Launch(Entropy{channels(), entropy.sparse}, task.Elements(1),
                  {task.Out(1), terms, terms, task.In(1), {Slot::kFault}});
    WriteReduce(task.Out(), terms, ReduceKind::kSum, {rows(), channels(), 1}, recipe);
    return true;
  }
  bool operator()(const op::BatchNorm& norm) const {
    const NormFactors factors{rows(), channels(), norm.epsilon, norm.average_factor};
    const Slot mean = norm.training ? recipe.Temporary(channels()) : task.In(3);
    Slot moments, partial;
    if (norm.training && is_wide()) {
      partial = PartialMomentsOf<false>(task.In(0));
      moments = recipe.Temporary(2 * int64_t{channels()});
    } else if (norm.training) {
      WriteReduce(mean, task.In(0), ReduceKind::kMean, {1, rows(), channels()}, recipe);
      moments = MomentsOf(task.In(0), mean);
    }
    const Slot factor = recipe.Temporary(channels());
    recipe.Launch(partial ? OwnKernel(MergedNormFactors{factors, wide_parts()}) : factors,
                  channels(),
                  {factor, task.Out(1), task.Out(2), task.Out(3), task.Out(4), task.In(1),
                   task.In(3), task.In(4), mean, moments, partial});
    WriteEpilogue(task, task.In(0), recipe, {mean, factor, task.In(2)});
    return true;
  }
  bool operator()(const op::BatchNormGrad& grad) const {
    const Slot mask = grad.relu ? task.operands.back() : Slot();
    const Slot partial =
        is_wide() ? PartialMomentsOf<true>(task.In(1), task.In(3), task.In(0), mask) : Slot();
    const Slot moments = partial ? recipe.Temporary(2 * int64_t{channels()})
                                 : MomentsOf(task.In(1), task.In(3), task.In(0), mask);
    const Slot factors = recipe.Temporary(3 * int64_t{channels()});
    const NormGradientFactors finish{rows(), channels(), grad.epsilon};
    recipe.Launch(partial ? OwnKernel(MergedNormGradientFactors{finish, wide_parts()}) : finish,
                  channels(),
                  {factors, task.Out(1), task.Out(2), task.In(2), task.In(4), moments, partial});
    const int lanes = is_wide() ? kWide : 1, groups = channels() / lanes;
    const Sweep sweep = SweepOf(task.Elements() / lanes, groups);
    recipe.Launch(is_wide() ? OwnKernel(NormGradient<kWide>{groups, grad.training, sweep})
                            : NormGradient<1>{groups, grad.training, sweep},
                  sweep.threads,
                  {task.Out(), grad.emits_masked ? task.Out(grad.kMaskedOutput) : Slot(),
                   task.In(1), task.In(3), task.In(0), mask, factors});
    return true;
  }
};

}  // namespace

int PartsFor(int64_t rows) { return static_cast<int>(CeilDiv(rows, kRowsPerThread)); }

void WriteReduce(Slot y, Slot x, ReduceKind kind, Extents extents, Recipe& recipe) {
  const float scale = kind == ReduceKind::kMean ? 1 / static_cast<float>(extents.rows) : 1;
  const int inner = static_cast<int>(extents.inner);
  // The order of a long product decides whether it overflows, so that keeps the oracle's.
  const bool is_fast = recipe.allows_fast && kind != ReduceKind::kProd;
  for (bool of_parts = false; true; of_parts = true) {
    if (is_fast && TeamsSuit(extents, of_parts)) {
      return LaunchOnRows<RowReduce>(recipe, extents.outer * inner, extents.rows, inner == 1,
                                     {y, x}, inner, kind, scale);
    }
    const int rows = static_cast<int>(extents.rows), parts = PartsFor(rows);
    const int64_t count = extents.outer * parts * inner;
    const Slot result = parts == 1 ? y : recipe.Temporary(count);
    const float factor = parts == 1 ? scale : 1;
    if (is_fast && inner % kWide == 0) {
      recipe.Launch(WideReduce{kind, rows, parts, inner / kWide, factor}, count / kWide,
                    {result, x});
    } else {
      recipe.Launch(Reduce{kind, rows, parts, inner, factor}, count, {result, x});
    }
    if (parts <= 1) return;
    x = result;
    extents.rows = parts;
  }
}

bool IsRowNorm(const Task& task) {
  using enum NormBody::Operand;
  const auto* composite = std::get_if<op::Composite>(&task.op);
  const Ints row = {task.Channels()};
  return composite != nullptr && NormBody::Of(*composite) && task.in.size() == kOperandCount &&
         task.in[kAxes].KnownInts() == Ints{-1} && task.InSizes(kX) == task.OutSizes() &&
         task.InSizes(kEpsilon).empty() && task.InSizes(kScale) == row &&
         task.InSizes(kBias) == row;
}

bool WriteRowNorm(const Task& task, Recipe& recipe) {
  using enum NormBody::Operand;
  if (!recipe.allows_fast || !IsRowNorm(task)) return false;
  LaunchOnRows<RowNorm>(
      recipe, task.Elements() / task.Channels(), task.Channels(), true,
      {task.Out(), task.In(kX), task.In(kEpsilon), task.In(kScale), task.In(kBias)},
      NormBody::Of(std::get<op::Composite>(task.op))->centers);
  return true;
}

bool WriteReduction(const Task& task, Recipe& recipe) {
  return VisitIfHandled<bool>(ReductionWriters{task, recipe}, task.op).value_or(false);
}

}  // namespace grapnel::cuda
