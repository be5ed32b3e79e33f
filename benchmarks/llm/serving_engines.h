#ifndef GRAPNEL_BENCHMARKS_LLM_SERVING_ENGINES_H_
#define GRAPNEL_BENCHMARKS_LLM_SERVING_ENGINES_H_

#include <istream>
#include <memory>
#include <ostream>
#include <utility>
#include <vector>

#include "serving/schedule/engine.h"

// An engine's prices as one line of numbers, so that they are made once for any number of fits.

namespace grapnel::serving {

// Gives each number to `visit`, which may change it. A list comes after its length.
void ForEachNumber(Engine& engine, StepPrices& prices, const auto& visit) {
  const auto numbers = [&](auto&... fields) {
    const auto one = [&]<typename T>(T& field) {
      auto number = static_cast<double>(field);
      visit(number);
      field = static_cast<T>(number);
    };
    (one(fields), ...);
  };
  const auto list = [&](auto& items, const auto& each) {
    size_t size = items.size();
    numbers(size);
    items.resize(size);
    for (auto& item : items) each(item);
  };
  numbers(engine.card_bytes, engine.is_hopper_or_later, engine.cards, engine.copies, engine.stages,
          prices.launches, prices.weight_bytes, prices.activation_bytes_per_token,
          prices.head_bytes_per_sequence);
  for (PriceCurve* curve : {&prices.layers, &prices.head, &prices.prefill}) {
    list(curve->sizes, numbers);
    list(curve->us, [&](TimeByPart& time) {
      for (double& us : time.values) numbers(us);
    });
  }
  for (auto* axis : {&prices.decoding.rows, &prices.decoding.columns, &prices.decoding.us})
    list(*axis, numbers);
  auto& cache = prices.cache.bytes_by_window;
  std::vector<std::pair<int64_t, double>> windows(cache.begin(), cache.end());
  list(windows, [&](auto& window) { numbers(window.first, window.second); });
  cache = {windows.begin(), windows.end()};
}

inline void WriteEngine(Engine engine, std::ostream& line) {
  StepPrices prices = *engine.prices;
  line.precision(12);
  ForEachNumber(engine, prices, [&](double number) { line << number << ' '; });
}

inline Engine ReadEngine(std::istream& line) {
  Engine engine;
  const auto prices = std::make_shared<StepPrices>();
  ForEachNumber(engine, *prices, [&](double& number) { line >> number; });
  engine.prices = prices;
  return engine;
}

}  // namespace grapnel::serving

#endif  // GRAPNEL_BENCHMARKS_LLM_SERVING_ENGINES_H_
