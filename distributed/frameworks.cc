#include "distributed/frameworks.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace grapnel {

FrameworkRules FrameworkRules::Of(Framework framework) {
  switch (framework) {
    case Framework::kFsdp:
      return {.runtime = Runtime::kEagerTrainer,
              .repeats_whole_layers = true,
              .fuses_gates = false,
              .reduced_bytes = 2};
    case Framework::kTorchtitan:
      return {};
    case Framework::kMegatron:
      return {.gathers_again = true,
              .repeats_whole_layers = true,
              .overlaps_tensor_parallel = true,
              .summed_bytes = 2,
              .reduced_bytes = 2};
    case Framework::kMegatron2022:
      return {.has_flash_attention = false,
              .gathers_again = true,
              .repeats_whole_layers = true,
              .overlaps_data_parallel = false};
    case Framework::kNanotron:
      return {.runtime = Runtime::kEagerTrainer,
              .balances_stages = true,
              .gathers_again = true,
              .repeats_whole_layers = true,
              .overlaps_data_parallel = false};
  }
  return {};
}

const FrameworkFit& FrameworkFit::Of(Framework framework) {
  static constexpr FrameworkFit kFits[] = {
#include "distributed/framework_fits.inc"
  };
  return kFits[static_cast<size_t>(framework)];
}

Framework UsualFramework(const TrainingLayout& layout, const Device& device) {
  if (layout.gpus() == layout.dp && layout.ep == 1)
    return device.runtime == Runtime::kCompiled ? Framework::kTorchtitan : Framework::kFsdp;
  return layout.shard >= ZeroStage::kGradients ? Framework::kTorchtitan : Framework::kMegatron;
}

std::string TorchtitanFlags(const TrainingLayout& layout, int64_t batch, int64_t layers) {
  const bool has_replicas = layout.dp * layout.cp > 1,
             shards = layout.shard >= ZeroStage::kGradients;
  // Its tensor parallelism always splits the sequence, and only FSDP goes with the other kinds.
  const bool is_plain =
      layout.shard == ZeroStage::kNone && layout.gpus() == layout.dp && layout.ep == 1;
  if ((has_replicas && !shards && !is_plain) || (layout.tp > 1 && !layout.sp) ||
      layout.checkpoint == Checkpoint::kAttention)
    return "";
  std::vector<std::string> flags;
  const auto set = [&](std::string_view name, const auto& value) {
    flags.push_back(absl::StrCat("--", name, " ", value));
  };
  set("parallelism.data_parallel_replicate_degree", shards ? 1 : layout.dp);
  set("parallelism.data_parallel_shard_degree", shards ? layout.dp : 1);
  for (const auto& [kind, degree] : {std::pair{"tensor", layout.tp},
                                     {"context", layout.cp},
                                     {"pipeline", layout.pp},
                                     {"expert", layout.ep}}) {
    if (degree > 1) set(absl::StrCat("parallelism.", kind, "_parallel_degree"), degree);
  }
  if (layout.shard == ZeroStage::kGradients) set("parallelism.fsdp_reshard_after_forward", "never");
  if (layout.pp > 1) {
    set("parallelism.pipeline_parallel_schedule", layout.vp > 1 ? "Interleaved1F1B" : "1F1B");
    set("parallelism.pipeline_parallel_microbatch_size", batch);
  }
  // It counts the embedding and the head as a layer each.
  if (layout.vp > 2)
    set("parallelism.pipeline_parallel_layers_per_stage",
        CeilDiv(layers + 2, layout.pp * layout.vp));
  if (layout.overlaps_tensor_parallel)
    flags.emplace_back("--parallelism.enable_async_tensor_parallel");
  set("training.local_batch_size", layout.pp > 1 ? batch * layout.micro_batches : batch);
  set("training.global_batch_size", batch * layout.micro_batches * layout.dp);
  set("activation_checkpoint.mode", layout.checkpoint == Checkpoint::kLayers      ? "full"
                                    : layout.checkpoint == Checkpoint::kSelective ? "selective"
                                                                                  : "none");
  if (layout.checkpoint == Checkpoint::kSelective)
    set("activation_checkpoint.selective_ac_option", "op");
  return absl::StrJoin(flags, " ");
}

std::string MegatronFlags(const TrainingLayout& layout, int64_t batch,
                          const Ints& layers_of_stages) {
  const bool shards_gradients = layout.shard >= ZeroStage::kGradients;
  if (layout.checkpoint == Checkpoint::kSelective || (shards_gradients && layout.pp > 1)) return "";
  std::string flags = absl::StrCat("--tensor-model-parallel-size ", layout.tp,
                                   " --pipeline-model-parallel-size ", layout.pp);
  const auto add = [&](bool holds, const auto&... text) {
    if (holds) absl::StrAppend(&flags, " ", absl::StrCat(text...));
  };
  add(layout.cp > 1, "--context-parallel-size ", layout.cp);
  add(layout.ep > 1, "--expert-model-parallel-size ", layout.ep, " --expert-tensor-parallel-size ",
      std::max<int64_t>(layout.tp / layout.ep, 1));
  add(layout.sp, "--sequence-parallel");
  add(layout.sp && layout.overlaps_tensor_parallel, "--tp-comm-overlap");
  const bool is_even = std::ranges::min(layers_of_stages) == std::ranges::max(layers_of_stages);
  add(is_even && layout.vp > 1, "--num-layers-per-virtual-pipeline-stage ", layers_of_stages[0]);
  // E is the embedding, t a layer and L the loss.
  const auto spell = [](std::string* text, int64_t layers) { text->append(layers, 't'); };
  add(!is_even, "--pipeline-model-parallel-layout 'E", absl::StrJoin(layers_of_stages, "|", spell),
      "L'");
  add(true, "--micro-batch-size ", batch, " --global-batch-size ",
      batch * layout.micro_batches * layout.dp);
  add(layout.shard != ZeroStage::kNone, "--use-distributed-optimizer --overlap-param-gather");
  add(layout.dp * layout.cp > 1 || layout.shard != ZeroStage::kNone, "--overlap-grad-reduce");
  add(layout.framework == Framework::kMegatron, "--grad-reduce-in-bf16");
  add(shards_gradients, "--use-megatron-fsdp --data-parallel-sharding-strategy ",
      layout.shard == ZeroStage::kAll ? "optim_grads_params" : "optim_grads");
  add(layout.checkpoint == Checkpoint::kAttention, "--recompute-granularity selective");
  add(layout.checkpoint == Checkpoint::kLayers,
      "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  return flags;
}

}  // namespace grapnel
