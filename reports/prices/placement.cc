#include "reports/prices/placement.h"

namespace grapnel {

Json PlacementJson(const PlacedModel& placed, const std::vector<std::string>& names) {
  const Placement& placement = placed.placement;
  Json devices = Json::array(), nodes = Json::array(), transfers = Json::array();
  for (size_t i = 0; i < names.size(); ++i) {
    devices.push_back({{"name", names[i]},
                       {"peak_bytes", placement.peak_bytes[i]},
                       {"alone_us", placed.alone[i].time_us},
                       {"fits_alone", placed.alone[i].excess_bytes == 0}});
  }
  for (const Placement::Run& run : placement.runs)
    nodes.push_back({{"name", run.node->name()},
                     {"device", run.device},
                     {"start_us", run.start_us},
                     {"end_us", run.end_us}});
  for (const Placement::Transfer& move : placement.transfers) {
    transfers.push_back({{"tensor", move.value->name()},
                         {"from", move.from},
                         {"to", move.to},
                         {"bytes", move.bytes},
                         {"start_us", move.start_us},
                         {"end_us", move.end_us}});
  }
  return {{"time_us", placement.time_us},        {"lower_bound", placed.is_lower_bound},
          {"fits", placement.excess_bytes == 0}, {"devices", std::move(devices)},
          {"nodes", std::move(nodes)},           {"transfers", std::move(transfers)}};
}

std::string PlacementText(const PlacedModel& placed, const std::vector<std::string>& names) {
  const Placement& placement = placed.placement;
  const auto name = [&](size_t device) { return absl::StrCat(device, ":", names[device]); };
  std::vector<std::vector<std::string>> stretches = {
      {"start", "end", "nodes", "device", "first", "last"}};
  for (auto first = placement.runs.begin(), last = first; first != placement.runs.end();
       first = ++last) {
    while (last + 1 != placement.runs.end() && last[1].device == first->device) ++last;
    stretches.push_back({Microseconds(first->start_us), Microseconds(last->end_us),
                         absl::StrCat(last - first + 1), name(first->device), first->node->name(),
                         last->node->name()});
  }
  std::vector<std::vector<std::string>> transfers = {
      {"start", "end", "size", "from", "to", "tensor"}};
  for (const Placement::Transfer& move : placement.transfers)
    transfers.push_back({Microseconds(move.start_us), Microseconds(move.end_us), Bytes(move.bytes),
                         name(move.from), name(move.to), move.value->name()});
  std::vector<std::vector<std::string>> devices = {{"peak memory", "time alone", "device"}};
  for (size_t i = 0; i < names.size(); ++i)
    devices.push_back(
        {Bytes(placement.peak_bytes[i]),
         placed.alone[i].excess_bytes > 0 ? "too large" : Microseconds(placed.alone[i].time_us),
         name(i)});
  return absl::StrCat(Table("rrrlll", stretches), "\n",
                      transfers.size() > 1 ? Table("rrrlll", transfers) + "\n" : "",
                      Table("rrl", devices), "\nlatency ", Microseconds(placement.time_us),
                      placed.is_lower_bound ? " or more\n" : "\n");
}

}  // namespace grapnel
