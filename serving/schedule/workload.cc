#include "serving/schedule/workload.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/csv.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel::serving {
namespace {

using Words = std::initializer_list<std::string_view>;

// What is left of a header without the words for a count: "num_prefill_tokens" gives "prefill".
std::string SubjectOf(const std::string& header) {
  std::string letters = header;
  std::erase_if(letters, [](unsigned char c) { return !absl::ascii_isalpha(c); });
  std::string_view rest = letters;
  for (const std::string_view word : {"numberof", "num", "usage"}) absl::ConsumePrefix(&rest, word);
  for (const std::string_view word : {"tokens", "count", "lengths", "length", "lens", "len", "size",
                                      "sequence", "seq", "tokens", "token"})
    absl::ConsumeSuffix(&rest, word);
  return std::string(rest);
}

// A column "prompt" may hold the text beside "prompt_tokens", so a header that speaks of a count
// wins.
absl::StatusOr<size_t> ColumnOfLengths(const Csv& csv, Words subjects, std::string_view usual) {
  std::vector<size_t> counts, bare;
  for (size_t i = 0; i < csv.header.size(); ++i) {
    const std::string subject = SubjectOf(csv.header[i]);
    if (std::ranges::count(subjects, subject) > 0)
      (subject == csv.header[i] ? bare : counts).push_back(i);
  }
  const std::vector<size_t>& found = counts.empty() ? bare : counts;
  if (found.size() == 1) return found[0];
  if (found.empty())
    return Invalid("its first row, ", Quoted(absl::StrJoin(csv.header, ",")),
                   ", has no column for ", usual, "; give one that name");
  return Invalid("both ", Quoted(csv.header[found[0]]), " and ", Quoted(csv.header[found[1]]),
                 " could be the column for ", usual, "; remove or rename one");
}

// A table that has been through pandas may spell a count as "512.0". Other points are refused,
// since "16.000" may mean thousands.
absl::StatusOr<int64_t> CountIn(const Csv& csv, const Csv::Row& row, size_t column, int64_t least) {
  int64_t count = 0;
  if (!absl::SimpleAtoi(absl::StripSuffix(row.cells[column], ".0"), &count) || count < least ||
      count > Workload::kMaxTokens)
    return Invalid("row ", row.line, ": ", Quoted(csv.header[column]), " is ",
                   Quoted(row.cells[column]), ", but must be a whole number from ", least, " to ",
                   Workload::kMaxTokens);
  return count;
}

double MeanOf(const std::vector<Lengths>& lengths, int64_t Lengths::* field) {
  int64_t sum = 0;
  for (const Lengths& request : lengths) sum += request.*field;
  return static_cast<double>(sum) / static_cast<double>(lengths.size());
}

}  // namespace

absl::Status Workload::Validate() const {
  if (lengths.empty()) return Invalid("the requests need their input and output tokens");
  for (const auto [input, output] : lengths) {
    if (std::min(input, output) < 1 || std::max(input, output) > kMaxTokens)
      return Invalid("a request has ", input, " input and ", output,
                     " output tokens, but each must be from 1 to ", kMaxTokens);
  }
  if (std::min(batch, concurrency) < 0 || std::max(batch, concurrency) > kMaxRequests)
    return Invalid("a batch or a concurrency must be from 1 to ", kMaxRequests);
  if (rate != 0 && !(rate >= 1e-6 && rate <= 1e9))
    return Invalid("the rate must be from 1e-6 to 1e9 requests a second");
  if (int{batch > 0} + int{concurrency > 0} + int{rate > 0} != 1)
    return Invalid("the load needs exactly one of a batch, a concurrency and a rate");
  return absl::OkStatus();
}

Workload Workload::Sampled() const {
  Workload sampled = *this;
  std::vector<Lengths>& all = sampled.lengths;
  std::ranges::sort(all, {}, [](Lengths one) {
    return std::pair(one.input_tokens + one.output_tokens, one.input_tokens);
  });
  const auto count = std::ssize(all);
  if (count <= kMostSampled) return sampled;
  for (int64_t i = 0; i + 1 < kMostSampled; ++i)
    all[i] = all[(2 * i + 1) * count / (2 * kMostSampled)];
  // The longest stays, since it decides whether the model fits.
  all.erase(all.begin() + kMostSampled - 1, all.end() - 1);
  return sampled;
}

double Workload::mean_input_tokens() const { return MeanOf(lengths, &Lengths::input_tokens); }
double Workload::mean_output_tokens() const { return MeanOf(lengths, &Lengths::output_tokens); }

int64_t Workload::longest_input_tokens() const {
  return std::ranges::max(lengths, {}, &Lengths::input_tokens).input_tokens;
}

int64_t Workload::longest_tokens() const {
  int64_t longest = 0;
  for (const auto [input, output] : lengths) longest = std::max(longest, input + output);
  return longest;
}

absl::StatusOr<std::vector<Lengths>> ParseLengths(std::string_view text) {
  ASSIGN_OR_RETURN(const Csv csv, ParseCsv(text));
  ASSIGN_OR_RETURN(
      const size_t inputs,
      ColumnOfLengths(csv, {"input", "in", "isl", "prompt", "context", "prefill", "request"},
                      "input_tokens"));
  ASSIGN_OR_RETURN(const size_t outputs,
                   ColumnOfLengths(csv,
                                   {"output", "out", "osl", "completion", "generated", "generation",
                                    "decode", "response"},
                                   "output_tokens"));
  std::vector<Lengths> lengths;
  Lengths sums;
  for (const Csv::Row& row : csv.rows) {
    ASSIGN_OR_RETURN(const int64_t output, CountIn(csv, row, outputs, 0));
    if (output == 0) continue;
    ASSIGN_OR_RETURN(const int64_t input, CountIn(csv, row, inputs, 1));
    if (&row == &csv.rows.back() && lengths.size() > 2 && input == sums.input_tokens &&
        output == sums.output_tokens)
      return Invalid("row ", row.line, " is the total of those above it; remove it");
    lengths.push_back({input, output});
    sums.input_tokens += input, sums.output_tokens += output;
  }
  if (lengths.empty()) return Invalid("it lists no request with any output");
  return lengths;
}

}  // namespace grapnel::serving
