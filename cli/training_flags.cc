#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "cli/flags.h"

// --train, and the flags that spread a model or its step over several cards.

namespace grapnel::cli {
namespace {

// People count a run's tokens as in 300B or 15T, where a B is a billion.
std::string WithoutCountSuffix(const std::string& text) {
  constexpr std::string_view kSuffixes = "kKmMbBgGtT";
  constexpr double kFactors[] = {1e3, 1e6, 1e9, 1e9, 1e12};
  const size_t at = text.empty() ? std::string::npos : kSuffixes.find(text.back());
  double count = 0;
  if (at == std::string::npos || !absl::SimpleAtod(text.substr(0, text.size() - 1), &count))
    return text;
  return absl::StrFormat("%.17g", count * kFactors[at / 2]);
}

void NeedTraining(CLI::App& command, const std::string& group,
                  std::initializer_list<CLI::Option*> flags) {
  for (CLI::Option* flag : flags) flag->needs(command.get_option("--train"))->group(group);
}

}  // namespace

void AddTraining(CLI::App& command, Arguments& arguments) {
  const std::string group = "Training";
  TrainingOptions& options = arguments.training.options;
  command
      .add_flag("--train", arguments.trains,
                "Take a training step: the model, and each weight's gradient")
      ->group(group);
  CLI::Option* optimizer =
      command.add_option("--optimizer", "Also update the weights")
          ->check([&options](const std::string& name) {
            return std::string(options.SetOptimizer(absl::AsciiStrToLower(name)).message());
          })
          ->type_name("sgd|momentum|adam|adamw");
  NeedTraining(
      command, group,
      {optimizer,
       command
           .add_option("--loss", options.losses,
                       "Minimize this output, the sum of these, or a decoder's cross_entropy")
           ->type_name("OUTPUT")
           ->allow_extra_args(false),
       command.add_option("--freeze", options.frozen, "Do not train the weights whose names match")
           ->type_name("PATTERN")
           ->allow_extra_args(false),
       AddCount(command, "--lora", options.lora_rank,
                "Train only adapters of this rank, one for each linear layer")
           ->type_name("RANK"),
       command
           .add_option("--weight-decay", arguments.weight_decay,
                       "Apart from the gradient; for adamw by default 0.01")
           ->needs(optimizer),
       command
           .add_option("--clip-norm", options.max_gradient_norm,
                       "Scale all gradients so that their norm is at most this")
           ->needs(optimizer)});
}

void AddManyCards(CLI::App& command, Arguments& arguments) {
  const std::string group = "Several cards";
  DistributedOptions& cards = arguments.training.parallel;
  command
      .add_option("--parallel", cards.parallel,
                  "Shard the model by tensor, pipeline, expert, data, context and sequence, as in "
                  "tp=4,pp=2,ep=8,dp=2,cp=2,sp. With --train, vp interleaves stages, and auto "
                  "ranks the layouts")
      ->type_name("LAYOUT")
      ->group(group);
  command.add_flag("--fp8-cache", arguments.has_fp8_cache,
                   "A decoder's keys and values take a byte each");
  NeedTraining(
      command, group,
      {AddCount(
           command, "--gpus", cards.gpus,
           "All the cards. Those that --parallel leaves are replicas, and each takes the batch"),
       AddCount(command, "--gpus-per-node", cards.gpus_per_node,
                "How many share a machine; by default as the card's file says"),
       command.add_option("--node-gbps", cards.node_gigabytes_per_second,
                          "The gigabytes per second of each machine's link to the others"),
       AddChoice(command, "--shard", cards.shard,
                 "What the replicas share out: ZeRO's stages 0 to 3. The last is FSDP"),
       AddCount(command, "--micro-batches", cards.micro_batches,
                "How many of the batch that is fed each replica takes in a step"),
       AddCount(command, "--global-batch", cards.global_batch,
                "The samples in a step, in place of --micro-batches"),
       AddChoice(command, "--checkpoint", arguments.training.options.checkpoint,
                 "What the backward pass computes again"),
       AddChoice(command, "--framework", cards.framework,
                 "What runs the step; by default the usual one for the layout"),
       command.add_flag("--overlap-tp,!--no-overlap-tp", cards.overlaps_tensor_parallel,
                        "Whether tensor parallelism's collectives run beside its products"),
       command.add_flag("--fp8-row-scales", cards.fp8_row_scales,
                        "In fp8, scale each row of a product's operands, and not each tensor"),
       command
           .add_option("--tokens", arguments.training.tokens,
                       "Give the days that it takes to train on so many tokens, or samples")
           ->transform(WithoutCountSuffix)
           ->check(CLI::Range(1.0, 1e24).description(""))
           ->type_name("300B")});
}

}  // namespace grapnel::cli
