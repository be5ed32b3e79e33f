#ifndef GRAPNEL_WORKFLOWS_HOURLY_PRICES_H_
#define GRAPNEL_WORKFLOWS_HOURLY_PRICES_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

// What devices cost to rent.

namespace grapnel {

using HourlyPrices = std::vector<std::pair<std::string, double>>;

// Of a CSV file. Its columns of devices and of prices are found by their headers.
absl::StatusOr<HourlyPrices> ParsePrices(std::string_view text);
// An empty path gives none.
absl::StatusOr<HourlyPrices> ReadPrices(const std::string& path);

std::optional<double> PriceOf(const HourlyPrices& prices, const std::string& device);
// Says that the file at `path` lacks the device.
std::string NoPrice(const std::string& path, const std::string& device);

// Without any names, the devices that have a price, or else every built-in card.
std::vector<std::string> NamesOrDefaults(std::vector<std::string> names,
                                         const HourlyPrices& prices);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_HOURLY_PRICES_H_
