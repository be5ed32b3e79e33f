#include <algorithm>

#include "costs/gpu/gpu_terms.h"
#include "costs/products.h"

// Attention in one kernel, as FlashAttention does it. A block of threads takes some of a head's
// queries and walks along the keys, so the scores never reach memory. With only a few queries, as
// in decoding, the time goes to reading the cache, and blocks share out the keys instead.

namespace grapnel {
namespace {

// Those that any query sees, which a sliding window limits.
double VisibleKeys(const AttentionPlan& attention, const CardSetting& setting) {
  const double keys = Real(attention.keys);
  return setting.window > 0 ? std::min(keys, setting.window + Real(attention.queries) - 1) : keys;
}

class AttentionTerms {
 public:
  AttentionTerms(const AttentionPlan& plan, const CardSetting& setting, const CardRates& rates,
                 const GpuTraffic& traffic)
      : setting_(setting),
        rates_(rates),
        traffic_(traffic),
        units_(rates.card.multiprocessors),
        heads_(Real(plan.heads)),
        group_(Real(plan.group_size)),
        queries_(Real(plan.queries)),
        keys_(VisibleKeys(plan, setting)),
        depth_(Real(plan.depth)),
        value_depth_(Real(plan.value_depth)),
        both_depths_(Padded(depth_, 16) + Padded(value_depth_, 16)) {
    demand_.arithmetic = rates.arithmetic;
    // The part of the cache that lies before a window is never read.
    const double unread = traffic.uncached_bytes * (1 - keys_ / std::max(Real(plan.keys), 1.0));
    traffic_.bytes -= unread, traffic_.uncached_bytes -= unread;
  }

  Demand Prefill() && {
    using enum Demand::Resource;
    demand_.kind = KernelClass::kAttention;
    constexpr double kKeysAtOnce = 64;
    for (const int size : {0, 1}) {
      // Fewer queries in a block make more blocks, but each loads all the keys.
      const double rows = size == 0 ? 128 : 64, efficiency = size == 0 ? 0.7 : 0.6;
      const double blocks = heads_ * Ceil(queries_, rows), all = Padded(keys_, kKeysAtOnce);
      const double walked = setting_.window > 0 ? std::min(all, setting_.window + rows) : all;
      // Under a causal mask a block stops at the diagonal, which on average is halfway.
      const double skipped = setting_.is_causal ? (Padded(queries_, rows) - rows) / 2 : 0;
      // Only the blocks before the window has filled fall short of it.
      const double filling = std::max(walked - (all - 2 * skipped), 0.0);
      const double mean =
          std::max(walked - (skipped > 0 ? filling * filling / (4 * skipped) : 0), kKeysAtOnce);
      // The longest block must end too. Blocks of unequal length fill each other's gaps.
      const double steps = std::max(blocks / units_ * mean, walked),
                   idle = setting_.is_causal ? 0 : Ceil(blocks, units_) * walked - steps;
      const double key_us =
          rows * both_depths_ * units_ / rates_.sustained_macs_per_us / efficiency;
      if (size > 0) demand_.NextAlgorithm();
      AddCommonTerms();
      demand_.Add(kCompute, kTile + size, steps * key_us);
      demand_.Add(kCompute, kPartialWave, idle * key_us / 2);
      // A score's maximum, exponential and sum run beside the tensor cores, at the vector rate.
      demand_.Add(kCompute, kScores, steps * rows * units_ * 4 / (rates_.card.fp32_gflops * 1e3));
      demand_.Add(kCompute, kBlockLatency, Ceil(blocks, units_) * key_us * 64);
      demand_.Add(kSerial, kTileLatency, walked / kKeysAtOnce / 10);
    }
    const double waves = heads_ * Ceil(queries_, 128) / units_;
    Describe(waves, queries_ / Padded(queries_, 128), queries_ / Padded(queries_, 64));
    return std::move(demand_);
  }

  Demand Decode() && {
    using enum Demand::Resource;
    demand_.kind = KernelClass::kDecode;
    // The heads that share a cache are the rows of one small product.
    const double caches = heads_ / group_, rows = Padded(group_ * queries_, 16);
    constexpr double kKeysOfSplit = 256;
    // Latent attention's kernels keep the tensor cores as busy as a prefill does.
    const bool is_latent = depth_ > kDeepestPlainHead;
    const double efficiency = is_latent ? 0.85 : 0.3;
    // A cache may be narrower than the arithmetic, or hold its values within its keys.
    const double key_bytes =
        std::min(both_depths_ * rates_.element_bytes, traffic_.bytes / (caches * keys_));
    for (const bool splits : {false, true}) {
      const double parts = splits ? std::min(Ceil(units_, caches), Ceil(keys_, kKeysOfSplit)) : 1;
      if (splits && parts == 1) break;
      const double blocks = caches * parts, walked = Padded(keys_ / parts, 64);
      if (splits) demand_.NextAlgorithm();
      AddCommonTerms();
      const double products_us = std::max(blocks, units_) * rows * walked * both_depths_ /
                                 rates_.sustained_macs_per_us / efficiency;
      demand_.Add(kCompute, kTile + int{is_latent}, products_us);
      // One multiprocessor alone reads about 60 GB/s. The latent kernels multiply meanwhile.
      demand_.Add(kCompute, kTileLatency,
                  walked * key_bytes / 60e3 - (is_latent ? products_us : 0));
      demand_.Add(kSerial, kBlockLatency, blocks / units_);
      demand_.Add(kSerial, kRowLatency, heads_ / units_ / 20);
      if (splits) demand_.Add(kSerial, kSplitLaunch, 3);
    }
    Describe(caches / units_, caches * keys_, caches * keys_ * group_);
    return std::move(demand_);
  }

 private:
  void AddCommonTerms() {
    AddLaunchAndTraffic(rates_, traffic_, demand_);
    demand_.Add(Demand::kSerial, kSerialTraffic, traffic_.bytes / rates_.bytes_per_us / 20);
    if (!setting_.fills_cache) return;
    // The new queries and keys are read and written, and the keys and values written once more.
    // Keys that are deeper than their values come from latents, and only those are stored.
    const double elements =
        depth_ > value_depth_ ? 0 : heads_ * queries_ * depth_ * (2 + 5 / group_);
    demand_.Add(Demand::kSerial, kCacheLaunch, 2);
    demand_.Add(Demand::kSerial, kCacheTraffic,
                elements * rates_.element_bytes / rates_.bytes_per_us);
  }

  void Describe(double waves, auto... more) {
    demand_.Describe(heads_, queries_, keys_, depth_, group_);
    demand_.EndScope();
    demand_.Describe(setting_.is_causal, heads_ / group_, heads_ * queries_, traffic_.bytes, waves,
                     waves / std::ceil(waves), more...);
  }

  const CardSetting& setting_;
  const CardRates& rates_;
  GpuTraffic traffic_;
  double units_, heads_, group_, queries_, keys_, depth_, value_depth_, both_depths_;
  Demand demand_;
};

}  // namespace

Demand AttentionDemand(const AttentionPlan& attention, const CardSetting& setting,
                       const CardRates& rates, const GpuTraffic& traffic) {
  AttentionTerms terms(attention, setting, rates, traffic);
  return attention.queries <= kMostDecodedQueries && attention.keys > attention.queries
             ? std::move(terms).Decode()
             : std::move(terms).Prefill();
}

// It works the scores out again, and so has five products for the forward kernel's two. Its sums
// for the queries meet in memory, which slows them by about an eighth. No timing backs that.
Demand AttentionGradientDemand(const AttentionPlan& attention, const CardSetting& setting,
                               const CardRates& rates, const GpuTraffic& traffic) {
  constexpr float kTimesForward = 2.5F * 1.125F;
  Demand demand = AttentionTerms(attention, setting, rates, traffic).Prefill();
  for (Demand::Term& term : demand.terms)
    term.us *= term.resource == Demand::kCompute ? kTimesForward : 1;
  return demand;
}

}  // namespace grapnel
