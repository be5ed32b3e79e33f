#ifndef GRAPNEL_OPTIMIZERS_PASSES_H_
#define GRAPNEL_OPTIMIZERS_PASSES_H_

#include "optimizers/rewriter.h"

// The pipeline lists what they do, and runs them in order.

namespace grapnel::passes {

absl::Status Prune(Rewriter& rewriter);
absl::Status Unfuse(Rewriter& rewriter);
absl::Status DropDeadBranches(Rewriter& rewriter);
absl::Status FreeFlowConstants(Rewriter& rewriter);
absl::Status OptimizeBodies(Rewriter& rewriter);
absl::Status RaiseRecurrence(Rewriter& rewriter);
absl::Status RemoveIdentities(Rewriter& rewriter);
absl::Status FoldConstants(Rewriter& rewriter);
absl::Status SimplifyArithmetic(Rewriter& rewriter);
absl::Status FindGatedActivations(Rewriter& rewriter);
absl::Status ExplainGatedActivations(Rewriter& rewriter);  // Records those that nearly match.
absl::Status MergeDuplicates(Rewriter& rewriter);
absl::Status UseChannelsLast(Rewriter& rewriter);
absl::Status SimplifyTransposes(Rewriter& rewriter);
absl::Status ReshapeIdleTransposes(Rewriter& rewriter);
absl::Status HoistReshapesOverProducts(Rewriter& rewriter);
absl::Status CutProducts(Rewriter& rewriter);
absl::Status JoinLinearBranches(Rewriter& rewriter);
absl::Status Precompute(Rewriter& rewriter);
absl::Status RecoverDilation(Rewriter& rewriter);
absl::Status MergePads(Rewriter& rewriter);
absl::Status FoldBatchNorm(Rewriter& rewriter);
absl::Status PrepareDenseBlocks(Rewriter& rewriter);
absl::Status FuseEpilogues(Rewriter& rewriter);
absl::Status FuseGradients(Rewriter& rewriter);
absl::Status FuseMoments(Rewriter& rewriter);
absl::Status SwapPools(Rewriter& rewriter);
absl::Status SplitReductions(Rewriter& rewriter);
absl::Status HoistStrides(Rewriter& rewriter);
absl::Status FuseNorms(Rewriter& rewriter);
absl::Status FuseAttention(Rewriter& rewriter);
absl::Status FuseRotary(Rewriter& rewriter);
absl::Status FuseRegions(Rewriter& rewriter);
absl::Status MergeSiblings(Rewriter& rewriter);
absl::Status WidenHalves(Rewriter& rewriter);
absl::Status SpellOutWidening(Rewriter& rewriter);
absl::Status StoreInBf16(Rewriter& rewriter);
absl::Status NarrowIntegerSums(Rewriter& rewriter);
absl::Status SeparateChannelScales(Rewriter& rewriter);
absl::Status MoveConversions(Rewriter& rewriter);
absl::Status FuseQuantizedProducts(Rewriter& rewriter);
absl::Status FuseQuantizedAttention(Rewriter& rewriter);
absl::Status DequantizeConstants(Rewriter& rewriter);
absl::Status LowerToStandard(Rewriter& rewriter);
absl::Status AnchorConstants(Rewriter& rewriter);

// Whether it casts a constant of 16 bits to f32.
inline bool WidensWeights(const Node& node) {
  return node.Is<op::Cast>() && node.output()->dtype() == DType::kF32 &&
         IsHalf(node.input(0)->dtype()) && node.input(0)->node()->Is<op::Constant>();
}

// Replaces a node that has another layout with its channels-last form between transposes.
absl::Status ConvertToChannelsLast(Rewriter& rewriter, Node* node);

}  // namespace grapnel::passes

#endif  // GRAPNEL_OPTIMIZERS_PASSES_H_
