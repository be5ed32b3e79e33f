#include "costs/cpu/attention_cost.h"

#include <algorithm>
#include <cmath>

#include "costs/products.h"

namespace grapnel {

AttentionCost AttentionCost::Of(const AttentionPlan& plan, const Device& device, bool in_bf16) {
  const int lanes = std::max(device.lanes, 1);
  const int64_t parts = plan.PartsOfHead(device.threads);
  const double turns = Real(CeilDiv(plan.heads * parts, device.threads)),
               queries = Real(CeilDiv(plan.queries, parts)), keys = Real(plan.keys),
               key_vectors = Real(CeilDiv(plan.keys, lanes)),
               value_vectors = Real(CeilDiv(plan.value_depth, lanes));
  const double instruction_us = lanes * device.threads / device.vector_gflops / 1e3;
  // The vectors of the packed keys and values. Each query is multiplied by all of them.
  const double packed = Real(plan.depth) * key_vectors + keys * value_vectors;
  // The maximum, the sum and the division are a load and an instruction each. A boolean mask is
  // applied an element at a time, and keys are transposed in tiles of four by four, at an
  // instruction each.
  const double per_score_vector = 6 + Properties(UnaryKind::kExp).instructions +
                                  3 * (plan.body.adds_bias + plan.body.adds_positions) +
                                  plan.body.caps * Properties(UnaryKind::kTanh).instructions +
                                  (plan.body.fills != AttentionBody::kNowhere ? 2 * lanes : 0);
  if (plan.is_decoding()) {
    // Each multiply-add has a load beside it, and summing a score's lanes takes eight instructions.
    const double scores = Real(plan.heads * plan.queries) * keys / device.threads;
    const double floats =
        (scores + Real(plan.heads * plan.queries * plan.value_depth)) * device.threads;
    return {scores * (2 * (Real(CeilDiv(plan.depth, lanes)) + value_vectors) + 8) * instruction_us,
            scores / lanes * per_score_vector * instruction_us,
            plan.shares_out_heads() ? 0 : 2 * device.launch_us,
            static_cast<int64_t>(std::min(floats, 1e18)) * 4};
  }
  const double transposing = plan.k.strides.back() == 1 ? 0 : keys * Real(plan.depth);
  const double floats =
      (packed + key_vectors * AttentionPlan::kQueriesAtOnce) * lanes * device.threads;
  return {turns * queries * packed * instruction_us * (in_bf16 ? 1 : 2) * device.vector_gflops /
              device.fma_gflops,
          turns * queries * key_vectors * (per_score_vector + 3 * in_bf16) * instruction_us,
          std::ceil(turns / Real(plan.group_size * parts)) *
              ((2 + 2 * in_bf16) * packed + transposing) * instruction_us,
          static_cast<int64_t>(std::min(floats, 1e18)) * 4};
}

AttentionCost AttentionCost::Of(const ByteAttentionPlan& plan, const Device& device, bool in_bf16) {
  // For one vector: a pass over scores that are in cache, and turning bytes into levels or back.
  constexpr double kPassSteps = 6, kLevelSteps = 8;
  const AttentionPlan& heads = plan.heads;
  AttentionCost cost = Of(heads, device, in_bf16);
  const double element_us = Real(heads.heads) / device.vector_gflops / 1e3;
  cost.softmax_us += Real(heads.queries) * Real(heads.keys) * Real(std::ssize(plan.on_scores) + 1) *
                     kPassSteps * element_us;
  cost.packing_us += Real(heads.queries + heads.keys) * Real(heads.depth + heads.value_depth) *
                     kLevelSteps * element_us;
  cost.scratch_bytes += 5 * std::max(heads.keys, AttentionPlan::kQueriesAtOnce) *
                        std::max(heads.depth, heads.value_depth) * device.threads;
  return cost;
}

}  // namespace grapnel
