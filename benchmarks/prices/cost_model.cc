// Measures how fast a scheduler's questions are answered, and how far the answers are from the full
// price. Usage: cost_model DEVICE[:RUNTIME[:PRECISION]],... CALLS MODEL NAME=LOW:HIGH...

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iostream>
#include <numeric>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "costs/fitting/statistics.h"
#include "grapnel/grapnel.h"

namespace {

using grapnel::Invalid;
using grapnel::Quantile;
using Sizes = std::map<std::string, int64_t>;

template <typename T>
absl::StatusOr<T> Checked(const grapnel::Result<T>& result) {
  if (!result.ok()) return Invalid(result.status().message());
  return *result;
}

// The thread's own time, so that a busy machine matters less.
double ThreadMicroseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e6 + static_cast<double>(now.tv_nsec) / 1e3;
}

// Each size is drawn evenly on a logarithmic scale. No request comes twice.
absl::StatusOr<std::vector<Sizes>> DrawRequests(const std::vector<std::string>& spans, int count) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every run asks the same.
  std::vector<Sizes> requests;
  for (int tries = 0; tries < 20 * count && std::ssize(requests) < count; ++tries) {
    Sizes sizes;
    for (const std::string& span : spans) {
      const std::vector<std::string> parts = absl::StrSplit(span, absl::ByAnyChar("=:"));
      double low = 0, high = 0;
      if (parts.size() != 3 || !absl::SimpleAtod(parts[1], &low) ||
          !absl::SimpleAtod(parts[2], &high) || !(0 <= low && low <= high && high < 1e9))
        return Invalid(span, " is not NAME=LOW:HIGH");
      std::uniform_real_distribution logarithm(std::log(low + 1), std::log(high + 2));
      sizes[parts[0]] =
          static_cast<int64_t>(std::min(std::exp(logarithm(random)) - 1 + 1e-9, high));
    }
    if (std::ranges::count(requests, sizes) == 0) requests.push_back(std::move(sizes));
  }
  return requests;
}

absl::StatusOr<double> TimeOneOp(const grapnel::Estimator& estimator) {
  constexpr int64_t kBatches = 200;
  const double start = ThreadMicroseconds();
  for (int64_t batch = 1; batch <= kBatches; ++batch) {
    const std::vector<grapnel::Tensor> operands = {{"x", GRAPNEL_F32, {batch, 56, 56, 64}},
                                                   {"w", GRAPNEL_F32, {3, 3, 64, 64}}};
    RETURN_IF_ERROR(Checked(estimator.PriceOp("conv", operands)).status());
  }
  return (ThreadMicroseconds() - start) / kBatches;
}

absl::Status Measure(const std::string& device, const grapnel::Model& model,
                     const std::vector<Sizes>& requests) {
  const std::vector<std::string> parts = absl::StrSplit(device, ':');
  grapnel::Options options{.device = parts[0]};
  if (parts.size() > 1) options.runtime = parts[1];
  if (parts.size() > 2) options.precision = parts[2];
  ASSIGN_OR_RETURN(const grapnel::Estimator estimator,
                   Checked(grapnel::Estimator::Create(options)));
  const auto price = [&](const Sizes& sizes, std::string* report) -> absl::StatusOr<grapnel::Cost> {
    ASSIGN_OR_RETURN(const grapnel::Model sized, Checked(model.WithDims(sizes)));
    return Checked(estimator.Price(sized, {}, report));
  };
  std::vector<grapnel::Cost> costs;
  std::vector<double> call_us, full_us, time_errors, peak_errors;
  for (const Sizes& sizes : requests) {
    const double start = ThreadMicroseconds();
    ASSIGN_OR_RETURN(costs.emplace_back(), price(sizes, nullptr));
    call_us.push_back(ThreadMicroseconds() - start);
  }
  // Asking for the report gives the full price.
  constexpr size_t kMostCompared = 40;
  int exact = 0;
  for (size_t i = 0; i < std::min(requests.size(), kMostCompared); ++i) {
    std::string report;
    const double start = ThreadMicroseconds();
    ASSIGN_OR_RETURN(const grapnel::Cost full, price(requests[i], &report));
    full_us.push_back(ThreadMicroseconds() - start);
    time_errors.push_back(std::abs(costs[i].time_us / full.time_us - 1));
    peak_errors.push_back(std::abs(
        static_cast<double>(costs[i].peak_bytes) / static_cast<double>(full.peak_bytes) - 1));
    exact += time_errors.back() < 1e-12 && peak_errors.back() == 0;
  }
  ASSIGN_OR_RETURN(const double op_us, TimeOneOp(estimator));
  const auto quick = std::ranges::count_if(call_us, [](double us) { return us < 1000; });
  std::cout << absl::StrFormat(
      "%s: median %.0f us, %d of %d under 1 ms, %.2f s in all; with a report %.0f ms; "
      "%d of %d exact, worst time %.2f%%, worst peak %.2f%%; one op %.1f us\n",
      device, Quantile(call_us, 0.5), quick, call_us.size(),
      std::accumulate(call_us.begin(), call_us.end(), 0.0) / 1e6, Quantile(full_us, 0.5) / 1e3,
      exact, full_us.size(), 100 * std::ranges::max(time_errors),
      100 * std::ranges::max(peak_errors), op_us);
  return absl::OkStatus();
}

absl::Status Main(const std::vector<std::string>& words) {
  int calls = 0;
  if (words.size() < 4 || !absl::SimpleAtoi(words[1], &calls) || calls < 1 || calls > 100'000)
    return Invalid(
        "usage: cost_model DEVICE[:RUNTIME[:PRECISION]],... CALLS MODEL NAME=LOW:HIGH...");
  ASSIGN_OR_RETURN(const std::vector<Sizes> requests,
                   DrawRequests({words.begin() + 3, words.end()}, calls));
  ASSIGN_OR_RETURN(const grapnel::Model model,
                   Checked(grapnel::Model::Load(words[2], {.price_only = true})));
  for (const std::string_view device : absl::StrSplit(words[0], ','))
    RETURN_IF_ERROR(grapnel::Within(Measure(std::string(device), model, requests), device));
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
