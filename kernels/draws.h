#ifndef GRAPNEL_KERNELS_DRAWS_H_
#define GRAPNEL_KERNELS_DRAWS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "kernels/backend.h"

// The random numbers that every backend draws.

namespace grapnel {

// In [0, 1). It depends on nothing but its arguments, so threads may draw in any order. This is
// Steele, Lea and Flood's SplitMix64, whose state at any position is known at once.
inline float UniformDraw(int64_t seed, uint64_t position) {
  uint64_t bits = static_cast<uint64_t>(seed) + (position + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return static_cast<float>(static_cast<int32_t>((bits ^ bits >> 31) >> 40)) * 0x1p-24F;
}

// How far each random node of a session has got. A kernel cannot keep that, since new sizes make a
// new one, which would draw the same numbers again. Any number of threads may use this.
class SeedSeries {
 public:
  // For one draw of the node: first its own seed, and then each time the next by Knuth's 64-bit
  // congruential step, so that nodes whose seeds are neighbours share no draws.
  int64_t Next(const std::string& node, int64_t own_seed) {
    const std::scoped_lock lock(mutex_);
    uint64_t& seed = next_.try_emplace({own_seed, node}, own_seed).first->second;
    return static_cast<int64_t>(
        std::exchange(seed, seed * 6364136223846793005U + 1442695040888963407U));
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<int64_t, std::string>, uint64_t> next_;
};

// A function that gives the seed for each run of a random op's kernel.
inline auto SeedsFor(const Problem& problem) {
  return
      [series = problem.seeds ? problem.seeds : std::make_shared<SeedSeries>(), node = problem.name,
       own_seed = std::get<op::Random>(problem.op).seed] { return series->Next(node, own_seed); };
}

}  // namespace grapnel

#endif  // GRAPNEL_KERNELS_DRAWS_H_
