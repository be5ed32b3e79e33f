#include "reports/prices/advice.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/enum_names.h"
#include "base/suggestions.h"

namespace grapnel {
namespace {

std::string SavingText(const Advice& advice, double time_us) {
  const double saving_us = time_us - advice.time_us;
  return absl::StrFormat("%s%s, %s", advice.is_upper_bound ? "up to " : "", Microseconds(saving_us),
                         Percent(saving_us / time_us));
}

std::string FlagsText(const Advice& advice) {
  return absl::StrJoin(advice.flags, " ", [](std::string* text, const std::string& word) {
    *text += ShellWord(word);
  });
}

std::vector<std::string> WrappedLines(const std::string& message) {
  constexpr size_t kWidth = 76;
  std::vector<std::string> lines;
  for (const std::string_view word : absl::StrSplit(message, ' ')) {
    if (lines.empty() || lines.back().size() + 1 + word.size() > kWidth) {
      lines.emplace_back(word);
    } else {
      absl::StrAppend(&lines.back(), " ", word);
    }
  }
  return lines;
}

}  // namespace

void AddAdvice(const std::vector<Advice>& advice, double time_us, Report& report) {
  Json& list = report.json["advice"] = Json::array();
  size_t margin = 0;
  for (const Advice& one : advice) {
    list.push_back({{"kind", NameOf(one.kind)},
                    {"message", one.message},
                    {"flags", one.flags},
                    {"saving_us", time_us - one.time_us},
                    {"time_us", one.time_us},
                    {"upper_bound", one.is_upper_bound},
                    {"nodes", one.nodes},
                    {"size_before", OrNull(one.size_before)},
                    {"size_after", OrNull(one.size_after)}});
    margin = std::max(margin, SavingText(one, time_us).size());
  }
  if (!advice.empty()) report.text += "\nwhat would save most, each priced alone\n";
  for (const Advice& one : advice) {
    std::vector<std::string> lines = WrappedLines(one.message);
    if (!one.flags.empty()) lines.push_back("  " + FlagsText(one));
    std::string saving = SavingText(one, time_us);
    for (const std::string& line : lines)
      absl::StrAppendFormat(&report.text, "  %*s  %s\n", margin, std::exchange(saving, ""), line);
  }
}

Json AdvicePageJson(const std::vector<Advice>& advice, double time_us) {
  Json list = Json::array();
  for (const Advice& one : advice) {
    list.push_back({{"saving", SavingText(one, time_us)},
                    {"share", 1 - one.time_us / time_us},
                    {"message", one.message},
                    {"flags", FlagsText(one)}});
  }
  return list;
}

}  // namespace grapnel
