#include "serving/capacity.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/hash/hash.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "costs/gpu/collectives.h"
#include "costs/profiles/profile.h"
#include "formats/huggingface/decoder.h"
#include "serving/rank_graphs.h"
#include "serving/rank_prices.h"

namespace grapnel::serving {

// Values that are slow to make, for any number of threads. Two of them may make the same one.
template <typename Key, typename Value, size_t kMostKept>
class Memo {
 public:
  absl::StatusOr<std::shared_ptr<const Value>> Get(const Key& key, const auto& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = values_.find(key); found != values_.end()) return found->second;
    lock.unlock();
    ASSIGN_OR_RETURN(Value made, make());
    lock.lock();
    if (values_.size() >= kMostKept) values_.clear();
    return values_[key] = std::make_shared<const Value>(std::move(made));
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const Value>> values_;
};

namespace {

// A hash of all that a rank's prices depend on. A device may be opened anew for each question, so
// it is known by its contents.
size_t KeyOfPrices(const Device& device, const Parallelism& layout) {
  const Card& card = *device.card;
  const Links& links = card.links;
  const Storage& storage = *device.storage;
  size_t key = absl::HashOf(
      layout.ToString(), device.precision, storage.linear, storage.experts, storage.fp8_cache,
      device.routing_skew, card.model, card.multiprocessors, card.fp32_gflops, card.fp16_gflops,
      card.bf16_gflops, card.int8_gflops, card.fp8_gflops, card.fp4_gflops,
      card.gigabytes_per_second, card.cache_bytes, card.compute_capability, card.watts,
      card.inline_ecc, links.cards_in_node, links.gigabytes_per_second, links.latency_us,
      links.network_gigabytes_per_second, links.network_latency_us, links.switched);
  for (const auto& [kind, fit] : device.profile->fits)
    key = absl::HashOf(key, kind, fit.coefficients, fit.borrowed);
  return key;
}

bool NarrowsArithmetic(const Device& device, const Storage& storage) {
  using enum NarrowFormat;
  return device.precision == Precision::kFp8 || device.precision == Precision::kFp4 ||
         storage.linear == kFp8 || storage.linear == kFp4;
}

// Servers compute in 16 bits, also where the files hold 32.
absl::StatusOr<Device> AsServed(const Deployment& deployment, const Storage& stored) {
  Device device = deployment.device;
  if (!device.card || !device.profile) return Invalid("serving needs a card, such as h100");
  if (device.precision < Precision::kFp16)
    device.precision = device.card->bf16_gflops > 0 ? Precision::kBf16 : Precision::kFp16;
  if (device.card->fp16_gflops <= 0)
    return Invalid("the ", device.card->model,
                   " has no tensor cores for 16-bit floats, which servers need");
  device.runtime = Runtime::kServer;
  device.stores_halves = true;
  Storage storage = device.storage.value_or(stored);
  // The checkpoints that NVIDIA's quantizer makes for TensorRT-LLM have an fp8 cache too.
  const bool implies_fp8 = deployment.server.server == Server::kTrtllm &&
                           device.card->fp8_gflops > 0 && NarrowsArithmetic(device, storage);
  storage.fp8_cache = deployment.fp8_cache.value_or(storage.fp8_cache || implies_fp8);
  device.storage = storage;
  return device;
}

absl::Status CheckServable(const Parallelism& parallel, int64_t replicas, int64_t layers) {
  RETURN_IF_ERROR(parallel.Validate());
  if (parallel.cp > 1 || parallel.sp || parallel.interleave > 1)
    return Invalid("a server's layout has tp, pp, dp, ep and etp, but no cp, sp or interleave");
  if (parallel.pp > layers)
    return Invalid("pp=", parallel.pp, " has more stages than the model's ", layers, " layers");
  if (replicas < 1 || SaturatingMul(replicas, parallel.cards()) > Deployment::kMaxCards)
    return Invalid("there must be at least one replica, and at most ", Deployment::kMaxCards,
                   " cards");
  return absl::OkStatus();
}

}  // namespace

struct ServedModel::State {
  huggingface::Architecture architecture;
  Memo<std::string, RankGraphs, 24> graphs;
  Memo<size_t, RankPrices, 1024> prices;
};

int64_t Deployment::cards() const {
  return replicas * parallel.cards() +
         (prefill ? prefill->replicas * prefill->parallel.cards() : 0);
}

absl::StatusOr<ServedModel> ServedModel::Create(const Graph& decoder) {
  if (!huggingface::IsDecoder(decoder))
    return Invalid("it is not a language model's Hugging Face folder or config.json");
  ASSIGN_OR_RETURN(huggingface::Architecture architecture, huggingface::ArchitectureOf(decoder));
  architecture.storage = decoder.source.storage;
  return ServedModel(std::move(architecture));
}

ServedModel::ServedModel(huggingface::Architecture architecture)
    : state_(std::make_shared<State>()) {
  state_->architecture = std::move(architecture);
}

bool ServedModel::has_experts() const {
  return std::ranges::any_of(state_->architecture.layers,
                             &huggingface::Architecture::Layer::has_experts);
}

absl::StatusOr<Engine> ServedModel::EngineOf(const Deployment& deployment,
                                             const Parallelism& parallel, int64_t replicas) const {
  const huggingface::Architecture& architecture = state_->architecture;
  RETURN_IF_ERROR(deployment.server.Validate());
  RETURN_IF_ERROR(CheckServable(parallel, replicas, std::ssize(architecture.layers)));
  ASSIGN_OR_RETURN(const Device device, AsServed(deployment, architecture.storage));

  // Stages only share out the layers, and ranks that share no experts are replicas.
  Parallelism stage = parallel;
  stage.pp = 1;
  if (stage.ep * stage.expert_tp() <= stage.tp) stage.dp = 1;
  const auto price = [&]() -> absl::StatusOr<RankPrices> {
    ASSIGN_OR_RETURN(const auto graphs, state_->graphs.Get(stage.ToString(), [&] {
      return RankGraphs::Of(architecture, stage);
    }));
    return RankPrices::Of(*graphs, device);
  };
  ASSIGN_OR_RETURN(const auto rank, state_->prices.Get(KeyOfPrices(device, stage), price));

  const Card& card = *device.card;
  Engine engine{
      .prices = std::make_shared<StepPrices>(rank->InStages(device, parallel, architecture.hidden)),
      .options = deployment.server,
      .card_bytes = device.memory_bytes > 0 ? device.memory_bytes : card.memory_bytes,
      .is_hopper_or_later = card.compute_capability >= 9,
      .cards = replicas * parallel.cards(),
      .copies = replicas * parallel.dp,
      .stages = parallel.pp};
  if (engine.card_bytes <= 0) return Invalid("the ", card.model, "'s memory is not known");
  // Each card sends its own part of the cache.
  constexpr double kPromptTokens = 1024;
  const Transfer handover{Exchange::kSend,
                          kPromptTokens * engine.prices->cache.BytesPerToken(kPromptTokens),
                          {2, card.links.cards_in_node}};
  engine.handover_us_per_token =
      PriceTransfer(card, handover, device.profile.get()).us / kPromptTokens;
  return engine;
}

absl::StatusOr<Answer> ServedModel::Serve(const Deployment& deployment,
                                          const Workload& workload) const {
  RETURN_IF_ERROR(workload.Validate());
  ASSIGN_OR_RETURN(const Engine engine,
                   EngineOf(deployment, deployment.parallel, deployment.replicas));
  // Each chunk is simulated, so this bounds the time that a question takes.
  constexpr int64_t kMostChunks = 1024;
  if (const auto step = deployment.server.max_step_tokens;
      step && workload.longest_input_tokens() > kMostChunks * *step)
    return Invalid("a prompt of ", workload.longest_input_tokens(), " tokens would take over ",
                   kMostChunks, " steps of ", *step, "; allow more tokens in a step");
  std::optional<Engine> prefill;
  if (const auto& workers = deployment.prefill) {
    ASSIGN_OR_RETURN(prefill, Within(EngineOf(deployment, workers->parallel, workers->replicas),
                                     "the prefill workers"));
  }
  Answer answer = Simulate(engine, prefill ? &*prefill : nullptr, workload.Sampled());
  const int64_t positions = state_->architecture.max_positions, longest = workload.longest_tokens();
  if (positions > 0 && longest > positions)
    answer.notes.push_back(absl::StrCat("a request has ", longest, " tokens, but the model has ",
                                        positions, " positions, so a server would refuse it"));
  return answer;
}

}  // namespace grapnel::serving
