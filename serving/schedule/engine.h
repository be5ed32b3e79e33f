#ifndef GRAPNEL_SERVING_SCHEDULE_ENGINE_H_
#define GRAPNEL_SERVING_SCHEDULE_ENGINE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "serving/schedule/step_prices.h"
#include "serving/schedule/workload.h"

// A server on some cards: its rules, its own overheads, and how it shares out their memory.

namespace grapnel::serving {

enum class Server { kVllm, kTrtllm, kSglang };
constexpr std::string_view EnumNames(Server) { return "vllm trtllm sglang"; }
inline constexpr size_t kServerCount = 3;

// What a user may set of a server. The rest is its default.
struct ServerOptions {
  Server server = Server::kVllm;
  // vLLM's max_num_batched_tokens, TensorRT-LLM's max_num_tokens and SGLang's chunked_prefill_size.
  std::optional<int64_t> max_step_tokens;
  // Their max_num_seqs, max_batch_size and max_running_requests.
  std::optional<int64_t> max_sequences;
  // Their gpu_memory_utilization, free_gpu_memory_fraction and mem_fraction_static.
  std::optional<double> memory_fraction;
  // Whether sequences go on decoding in a step that reads prompts: SGLang's enable_mixed_chunk.
  std::optional<bool> mixes;

  absl::Status Validate() const;
};

struct ServerSettings {
  int64_t max_step_tokens = 0, max_sequences = 0;
  double memory_fraction = 0;
  int64_t page_tokens = 1;       // The cache is handed out in pages of so many tokens.
  int64_t max_graph_tokens = 0;  // Up to so many, a step is replayed as a CUDA graph.
  bool graphs_prompts = false;   // Otherwise only a step that is all decoding is.
  bool chunks_prompts = false;   // A prompt may be spread over several steps.
  bool mixes = false;            // Sequences go on decoding in a step that reads prompts.
  // A request starts as soon as its prompt fits in the cache, and the newest is put back in the
  // queue when the cache runs out. Otherwise it waits until there is room for its whole answer.
  bool preempts = false;
  bool looks_ahead = false;  // Each step is chosen while the one before it runs.
};

// Of runs that the fit did not see, nine in ten took between these multiples of their price.
struct ErrorRange {
  double low = 1, high = 1;
};

// What measured runs say about a server, beyond the prices of single kernels.
struct Overheads {
  TimeByPart factors;      // Its kernels' times over their prices. That of kHost is 1.
  double step_us = 0;      // The card's wait in each step, for scheduling and sampling.
  double sequence_us = 0;  // The same for each sequence in the step.
  double launch_us = 0;    // The host's time for each kernel outside a CUDA graph.
  // The host's time for each step, and each of its sequences, that it spends while the card works.
  double loop_us = 0, loop_sequence_us = 0;

  // The front end's time to take a request in, and to tokenize each token of its prompt.
  double request_us = 0, prompt_us = 0;
  double stream_us = 0;  // Its time to turn one token into text and send it.
  // It serves its clients in turn, so a first token waits for only this share of those not yet
  // sent.
  double backlog = 0;
  // A step's tokens are handed over once the next is under way, which takes this share of a step.
  double lag = 0;

  double runtime_bytes = 0;  // The CUDA context, its graphs, and buffers for collectives.

  ErrorRange first_token, per_token, request;
};

struct ServerFit {
  // benchmarks/llm/serving_accuracy.py writes it.
  static const ServerFit& BuiltIn();
  const Overheads& For(Server server, const Workload& workload) const {
    return (workload.batch > 0 ? batch : online)[static_cast<size_t>(server)];
  }

  // An engine that is handed a batch, and one behind a web server, are fitted apart.
  std::array<Overheads, kServerCount> batch, online;
};

// The parts add up to the card's memory, unless the model does not fit.
struct Memory {
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;  // Of the largest step.
  int64_t runtime_bytes = 0;
  int64_t cache_bytes = 0;  // All that the server sets aside for keys and values.
  int64_t spare_bytes = 0;  // What its memory fraction leaves untouched.
  int64_t card_bytes = 0;

  int64_t cache_bytes_per_token = 0;
  int64_t cache_tokens = 0;       // That `cache_bytes` holds.
  int64_t peak_cache_tokens = 0;  // The most of them that the workload used.
};

struct Engine {
  ServerSettings SettingsFor(const Workload& workload) const;
  Memory MemoryFor(const ServerSettings& settings, const Overheads& overheads,
                   const Workload& workload) const;

  std::shared_ptr<const StepPrices> prices;
  ServerOptions options;
  int64_t card_bytes = 0;
  bool is_hopper_or_later = false;
  int64_t cards = 1;   // In all.
  int64_t copies = 1;  // Those that have requests of their own: replicas times data-parallel ranks.
  int64_t stages = 1;
  double handover_us_per_token = 0;  // To send a prompt's cache to another node.
};

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_SCHEDULE_ENGINE_H_
