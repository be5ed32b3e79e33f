#include "serving/schedule/engine.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/status.h"

// The defaults are those of vLLM 0.12, TensorRT-LLM 1.0 and SGLang 0.5, but for the size of a live
// server's step, and for SGLang's mixed steps. NVIDIA's deployments set those two.

namespace grapnel::serving {
namespace {

constexpr int64_t kMebibyte = 1 << 20, kGibibyte = 1 << 30;

// A step that reads several prompts delays all of their first tokens, and they then end together
// and come back together. So a server that is tuned for latency is given room for its decoding
// sequences and little more than one prompt, as NVIDIA's deployment generator does it. Its margin
// has changed between releases, so these are the round ones that suit the published runs.
int64_t TunedStepTokens(Server server, const Workload& workload, int64_t sequences) {
  const int64_t margin = server == Server::kSglang ? 2048 : 512;
  return std::llround(workload.mean_input_tokens()) + sequences + margin;
}

ServerSettings VllmDefaults(const Engine& engine, const Workload& workload) {
  const bool is_large = engine.is_hopper_or_later && engine.card_bytes >= 70 * kGibibyte;
  const int64_t online_tokens = is_large ? 8192 : 2048, batch_tokens = is_large ? 16384 : 8192;
  return {.max_step_tokens = workload.batch > 0 ? batch_tokens : online_tokens,
          .max_sequences = is_large ? 1024 : 256,
          .memory_fraction = 0.9,
          .page_tokens = 16,
          .max_graph_tokens = 512,
          .graphs_prompts = true,
          .chunks_prompts = true,
          .mixes = true,
          .preempts = true};
}

ServerSettings TrtllmDefaults() {
  return {.max_step_tokens = 8192,
          .max_sequences = 2048,
          .memory_fraction = 0.9,
          .page_tokens = 32,
          .max_graph_tokens = 2048,
          .mixes = true,
          .looks_ahead = true};
}

ServerSettings SglangDefaults(const Engine& engine) {
  const int64_t gibibytes = engine.card_bytes / kGibibyte;
  const int64_t chunk = gibibytes < 35    ? 2048
                        : gibibytes < 60  ? 4096
                        : gibibytes < 160 ? 8192
                                          : 16384;
  const int64_t graph_tokens = gibibytes < 35 ? 80 : gibibytes < 60 ? 160 : 512;
  const int64_t reserved = (512 + chunk * 3 / 2 + 2 * graph_tokens) * kMebibyte;
  return {
      .max_step_tokens = chunk,
      .max_sequences = 4096,
      .memory_fraction = 1 - static_cast<double>(reserved) / static_cast<double>(engine.card_bytes),
      .max_graph_tokens = graph_tokens,
      .chunks_prompts = true,
      .mixes = true,
      .looks_ahead = true};
}

}  // namespace

absl::Status ServerOptions::Validate() const {
  for (const auto& [count, name] :
       {std::pair{max_step_tokens, "tokens"}, {max_sequences, "sequences"}}) {
    if (count && (*count < 1 || *count > Workload::kMaxTokens))
      return Invalid("the most ", name, " in a step must be from 1 to ", Workload::kMaxTokens);
  }
  if (memory_fraction && !(*memory_fraction > 0 && *memory_fraction <= 1))
    return Invalid("the memory fraction must be above 0, and at most 1");
  return absl::OkStatus();
}

const ServerFit& ServerFit::BuiltIn() {
  static constexpr ServerFit kFit = {
#include "serving/schedule/server_fit.inc"
  };
  return kFit;
}

ServerSettings Engine::SettingsFor(const Workload& workload) const {
  ServerSettings settings = options.server == Server::kVllm     ? VllmDefaults(*this, workload)
                            : options.server == Server::kTrtllm ? TrtllmDefaults()
                                                                : SglangDefaults(*this);
  settings.max_sequences = options.max_sequences.value_or(settings.max_sequences);
  settings.memory_fraction = options.memory_fraction.value_or(settings.memory_fraction);
  settings.mixes = options.mixes.value_or(settings.mixes);
  const int64_t clients = CeilDiv(workload.batch + workload.concurrency, copies * stages);
  const int64_t sequences =
      workload.rate > 0 ? settings.max_sequences : std::min(clients, settings.max_sequences);
  if (workload.batch == 0 && settings.mixes)
    settings.max_step_tokens =
        std::min(settings.max_step_tokens, TunedStepTokens(options.server, workload, sequences));
  settings.max_step_tokens = options.max_step_tokens.value_or(settings.max_step_tokens);
  // TensorRT-LLM refuses a prompt that is longer than a step, and holds back one that leaves no
  // room for the sequences that decode. Its user would turn on chunks.
  settings.chunks_prompts |= settings.max_step_tokens < workload.longest_input_tokens() + sequences;
  settings.max_sequences = std::min(settings.max_sequences, settings.max_step_tokens);
  return settings;
}

Memory Engine::MemoryFor(const ServerSettings& settings, const Overheads& overheads,
                         const Workload& workload) const {
  const auto card = static_cast<double>(card_bytes), fraction = settings.memory_fraction;
  const double activations =
      std::max(prices->activation_bytes_per_token * static_cast<double>(settings.max_step_tokens),
               prices->head_bytes_per_sequence * static_cast<double>(settings.max_sequences));
  const double free = card - prices->weight_bytes - activations - overheads.runtime_bytes;
  // Each server takes its fraction of something else: of what is free, of the card for all that it
  // allocates, or of the card for the weights and the cache alone.
  const double allowed = options.server == Server::kTrtllm ? fraction * free
                         : options.server == Server::kVllm
                             ? free - (1 - fraction) * card
                             : std::min(free, fraction * card - prices->weight_bytes);
  const double cache = std::max(allowed, 0.0);
  const double token_bytes =
      prices->cache.BytesPerToken(workload.mean_input_tokens() + workload.mean_output_tokens());
  const auto tokens = static_cast<int64_t>(cache / token_bytes);
  return {.weight_bytes = std::llround(prices->weight_bytes),
          .activation_bytes = std::llround(activations),
          .runtime_bytes = std::llround(overheads.runtime_bytes),
          .cache_bytes = std::llround(cache),
          .spare_bytes = std::llround(std::max(free - cache, 0.0)),
          .card_bytes = card_bytes,
          .cache_bytes_per_token = std::llround(token_bytes),
          .cache_tokens = tokens - tokens % settings.page_tokens};
}

}  // namespace grapnel::serving
