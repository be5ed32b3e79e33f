#include "serving/schedule/step_prices.h"

#include <algorithm>
#include <numeric>

namespace grapnel::serving {
namespace {

// A place on an axis: `share` of the way from one point to the next. Past the end it exceeds 1.
struct Between {
  size_t index;
  double share;
};

Between Locate(const std::vector<double>& points, double x) {
  const auto next = std::upper_bound(points.begin() + 1, points.end() - 1, x);
  return {static_cast<size_t>(next - points.begin() - 1),
          std::max((x - next[-1]) / (*next - next[-1]), 0.0)};
}

// A table's last step may fall, which must not go on until a time is negative.
double Blend(double from, double to, double share) {
  return share > 1 && to < from ? to : from + share * (to - from);
}

}  // namespace

double TimeByPart::total() const { return std::accumulate(values.begin(), values.end(), 0.0); }

TimeByPart PriceCurve::At(double size) const {
  const auto [index, share] = Locate(sizes, size);
  TimeByPart time;
  for (size_t i = 0; i < kStepPartCount; ++i)
    time.values[i] = Blend(us[index].values[i], us[index + 1].values[i], share);
  return time;
}

double PriceGrid::At(double row, double column) const {
  const Between down = Locate(rows, row), across = Locate(columns, column);
  const auto in_row = [&](size_t index) {
    const size_t left = index * columns.size() + across.index;
    return Blend(us[left], us[left + 1], across.share);
  };
  return Blend(in_row(down.index), in_row(down.index + 1), down.share);
}

double CacheSize::BytesPerToken(double length) const {
  double sum = 0;
  for (const auto& [window, bytes] : bytes_by_window)
    sum += window > 0 ? bytes * std::min(static_cast<double>(window) / length, 1.0) : bytes;
  return sum;
}

// Under a causal mask, a chunk's work is what it adds to that of the prompt before it. A few tokens
// must still read all the keys before them, as one decoded token does.
double StepPrices::ChunkAttention(int64_t tokens, int64_t past) const {
  const auto whole_us = [&](int64_t prompt) {
    const auto length = static_cast<double>(prompt);
    return length * prefill.At(length)[StepPart::kPrefillAttention];
  };
  if (past == 0) return whole_us(tokens);
  return std::max(whole_us(past + tokens) - whole_us(past),
                  decoding.At(1, static_cast<double>(past)));
}

TimeByPart StepPrices::Price(const StepWork& work) const {
  TimeByPart time = layers.At(static_cast<double>(work.decoding + work.chunk_tokens));
  time.Add(head.At(static_cast<double>(work.decoding + work.chunks)));
  if (work.decoding > 0)
    time[StepPart::kDecodeAttention] +=
        decoding.At(static_cast<double>(work.decoding), work.context);
  // A short chunk that is alone still pays for a whole launch in each layer.
  if (work.chunks > 0)
    time[StepPart::kPrefillAttention] += std::max(work.chunk_attention_us, decoding.us[0]);
  return time;
}

}  // namespace grapnel::serving
