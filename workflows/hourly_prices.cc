#include "workflows/hourly_prices.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/csv.h"
#include "base/file.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/devices/cards.h"

namespace grapnel {
namespace {

// Lists of words, which start and end with a space.
constexpr std::string_view kDeviceWords = " device card gpu accelerator name model type ";
constexpr std::string_view kMoneyWords =
    " price prices cost costs dollars usd euros eur gbp $ € £ ";
constexpr std::string_view kHourWords = " hour hourly hr h ";
constexpr std::string_view kOtherUnitWords =
    " second minute day daily week weekly month monthly year yearly annual cents purchase ";

bool IsAmong(std::string_view words, const std::string& word) {
  return absl::StrContains(words, absl::StrCat(" ", word, " "));
}

// "price ($/hr)" gives price, $, per and hr.
std::vector<std::string> WordsOfHeader(const std::string& header) {
  const std::string spaced =
      absl::StrReplaceAll(header, {{"/", " per "}, {"perhour", " per hour"}});
  return absl::StrSplit(spaced, absl::ByAnyChar(" _-.,:()[]"), absl::SkipEmpty());
}

// "gpu name" does, and "gpu memory" does not.
bool NamesDevices(const std::string& header) {
  const std::vector<std::string> words = WordsOfHeader(header);
  return !words.empty() &&
         std::ranges::all_of(words, [](const auto& word) { return IsAmong(kDeviceWords, word); });
}

// "cost", "usd/hr" and "hourly rate" do. "cost per month" and "kwh per hour" do not.
bool NamesHourlyPrices(const std::string& header) {
  const std::vector<std::string> words = WordsOfHeader(header);
  const auto has = [&](std::string_view list) {
    return std::ranges::any_of(words, [&](const auto& word) { return IsAmong(list, word); });
  };
  if (has(kOtherUnitWords) || (has(" per ") && !has(kHourWords))) return false;
  return has(kMoneyWords) ||
         (has(" hourly per rate ") && std::ranges::all_of(words, [](const auto& word) {
            return IsAmong(kHourWords, word) || IsAmong(" per rate ", word);
          }));
}

std::vector<size_t> ColumnsWhere(const Csv& csv, auto suits) {
  std::vector<size_t> columns;
  for (size_t i = 0; i < csv.header.size(); ++i) {
    if (suits(csv.header[i])) columns.push_back(i);
  }
  return columns;
}

absl::StatusOr<size_t> OnlyColumn(const Csv& csv, const std::vector<size_t>& columns,
                                  std::string_view contents, std::string_view usual_header) {
  if (columns.size() == 1) return columns[0];
  if (columns.empty())
    return Invalid("its first row, ", Quoted(absl::StrJoin(csv.header, ",")),
                   ", names no column of ", contents, "; name one ", usual_header);
  return Invalid("both ", Quoted(csv.header[columns[0]]), " and ", Quoted(csv.header[columns[1]]),
                 " could be the column of ", contents, "; remove or rename one");
}

}  // namespace

absl::StatusOr<HourlyPrices> ParsePrices(std::string_view text) {
  ASSIGN_OR_RETURN(const Csv csv, ParseCsv(text));
  ASSIGN_OR_RETURN(const size_t price_column, OnlyColumn(csv, ColumnsWhere(csv, NamesHourlyPrices),
                                                         "prices for an hour", "cost_per_hour"));
  std::vector<size_t> devices =
      ColumnsWhere(csv, [](const std::string& header) { return header == "device"; });
  if (devices.empty()) devices = ColumnsWhere(csv, NamesDevices);
  if (devices.empty() && csv.header.size() == 2) devices = {1 - price_column};
  ASSIGN_OR_RETURN(const size_t device_column, OnlyColumn(csv, devices, "devices", "device"));

  HourlyPrices prices;
  for (const auto& [line, cells] : csv.rows) {
    const std::string &device = cells[device_column], &cost = cells[price_column];
    double price = 0;
    if (!absl::SimpleAtod(cost, &price) || !std::isfinite(price) || price < 0)
      return Invalid("row ", line, ": the cost is ", Quoted(cost), ", but must be a number from 0");
    if (device.empty()) return Invalid("row ", line, " names no device");
    if (PriceOf(prices, device))
      return Invalid("row ", line, ": ", Quoted(device), " has a cost already");
    prices.emplace_back(device, price);
  }
  return prices;
}

absl::StatusOr<HourlyPrices> ReadPrices(const std::string& path) {
  if (path.empty()) return HourlyPrices();
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  return Within(ParsePrices(bytes.view), Printable(path));
}

std::optional<double> PriceOf(const HourlyPrices& prices, const std::string& device) {
  const auto found = std::ranges::find_if(
      prices, [&](const auto& price) { return absl::EqualsIgnoreCase(price.first, device); });
  return found != prices.end() ? std::optional(found->second) : std::nullopt;
}

std::string NoPrice(const std::string& path, const std::string& device) {
  return absl::StrCat(Printable(path), " has no cost for ", Quoted(device));
}

std::vector<std::string> NamesOrDefaults(std::vector<std::string> names,
                                         const HourlyPrices& prices) {
  if (!names.empty()) return names;
  for (const auto& [name, price] : prices) names.push_back(name);
  if (!names.empty()) return names;
  for (const auto& [name, card] : KnownCards()) names.push_back(name);
  return names;
}

}  // namespace grapnel
