#ifndef GRAPNEL_SERVING_SCHEDULE_STEP_PRICES_H_
#define GRAPNEL_SERVING_SCHEDULE_STEP_PRICES_H_

#include <array>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

// The card's time for one step of a server, as tables that were filled from the model's graph.
//
// A step mixes chunks of prompts with sequences that decode one token each. Only attention cares
// which tokens belong together. The layers' other ops see one matrix with a row for each token, and
// the output head sees a row for each sequence. So
//
//   step = layers(tokens) + head(sequences) + decoding(sequences, context) + sum of prefill(chunk)

namespace grapnel::serving {

// Products are split by what limits them: reading the weights, or the arithmetic. Collectives are
// split into moving the bytes, and what an empty message would take. kHost is the time that the
// card waits for the server's own code, which no table here holds.
// clang-format off
enum class StepPart {
  kWeights, kArithmetic, kExperts, kDecodeAttention, kPrefillAttention, kCollectives,
  kLinkLatency, kOther, kHost,
};
// clang-format on
constexpr std::string_view EnumNames(StepPart) {
  return "weights arithmetic experts decode_attention prefill_attention collectives "
         "link_latency other host";
}
inline constexpr size_t kStepPartCount = static_cast<size_t>(StepPart::kHost) + 1;

struct TimeByPart {
  double& operator[](StepPart part) { return values[static_cast<size_t>(part)]; }
  double operator[](StepPart part) const { return values[static_cast<size_t>(part)]; }
  void Add(const TimeByPart& other, double times = 1) {
    for (size_t i = 0; i < kStepPartCount; ++i) values[i] += times * other.values[i];
  }
  double total() const;

  std::array<double, kStepPartCount> values{};
};

// Both kinds of table are linear between their points and past their last, and level before their
// first. Each axis has at least two points, which rise.
struct PriceCurve {
  TimeByPart At(double size) const;

  std::vector<double> sizes;
  std::vector<TimeByPart> us;
};

struct PriceGrid {
  double At(double row, double column) const;

  std::vector<double> rows, columns;
  std::vector<double> us;  // Row by row.
};

// A layer with a window keeps only so many of a sequence's last tokens.
struct CacheSize {
  void Add(double bytes, int64_t window) { bytes_by_window[window] += bytes; }
  double BytesPerToken(double length) const;  // On average, over a sequence of this length.

  std::map<int64_t, double> bytes_by_window;  // Of one token. A window of 0 is none.
};

// What one step works on.
struct StepWork {
  int64_t decoding = 0;  // Sequences.
  double context = 0;    // Their mean length.
  int64_t chunks = 0, chunk_tokens = 0;
  double chunk_attention_us = 0;  // The sum of ChunkAttention() over the chunks.
};

// Times are those of all pipeline stages in turn, and bytes are those of the fullest card.
struct StepPrices {
  double ChunkAttention(int64_t tokens, int64_t past) const;
  TimeByPart Price(const StepWork& work) const;

  PriceCurve layers;   // By tokens.
  PriceCurve head;     // By sequences.
  PriceGrid decoding;  // By sequences, and the length of each.
  // By a prompt's length, for each of its tokens: that is nearly linear where the whole is
  // quadratic. Short prompts are priced as one of many in a launch.
  PriceCurve prefill;
  double launches = 0;  // The kernels of a step.

  double weight_bytes = 0;
  CacheSize cache;
  double activation_bytes_per_token = 0, head_bytes_per_sequence = 0;
  bool is_calibrated = false;  // Most of the time is that of kernels measured on this card.
};

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_SCHEDULE_STEP_PRICES_H_
