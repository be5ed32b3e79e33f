#include "reports/prices/trace.h"

#include "base/enum_names.h"
#include "costs/scheduling/simulation.h"
#include "graph/op_traits.h"
#include "reports/format.h"

namespace grapnel {
namespace {

class Events {
 public:
  explicit Events(const std::vector<std::string>& lanes) {
    for (size_t lane = 0; lane < lanes.size(); ++lane)
      Add("M", "thread_name", lane, 0, {{"name", lanes[lane]}});
  }
  Json& Add(std::string_view phase, std::string_view name, size_t lane, double start_us,
            Json details) {
    return events_.emplace_back(Json{{"ph", phase},
                                     {"name", name},
                                     {"pid", 0},
                                     {"tid", lane},
                                     {"ts", start_us},
                                     {"args", std::move(details)}});
  }
  void Span(std::string_view name, size_t lane, double start_us, double end_us, Json details) {
    if (end_us > start_us)
      Add("X", name, lane, start_us, std::move(details))["dur"] = end_us - start_us;
  }
  std::string Text() const { return Dump({{"traceEvents", events_}}); }

 private:
  Json events_ = Json::array();
};

}  // namespace

std::string Trace(const GraphCost& cost, const std::string& device) {
  Events events({device});
  const std::vector<int64_t> live = LiveBytes(cost);
  double now = 0;
  for (size_t i = 0; i < cost.nodes.size(); ++i) {
    const auto& [node, price] = cost.nodes[i];
    events.Add("C", "live tensors", 0, now, {{"bytes", live[i]}});
    events.Span(node->name(), 0, now, now + price.time_us,
                {{"op", OpSummary(node->op())},
                 {"bound", NameOf(price.bound)},
                 {"basis", NameOf(price.basis)}});
    now += price.time_us;
  }
  return events.Text();
}

std::string Trace(const Placement& placement, std::vector<std::string> devices) {
  const size_t link = devices.size();
  devices.emplace_back("link");
  Events events(devices);
  for (const Placement::Run& run : placement.runs)
    events.Span(run.node->name(), run.device, run.start_us, run.end_us,
                {{"op", OpSummary(run.node->op())}});
  for (const Placement::Transfer& move : placement.transfers)
    events.Span(move.value->name(), link, move.start_us, move.end_us,
                {{"from", move.from}, {"to", move.to}, {"bytes", move.bytes}});
  return events.Text();
}

}  // namespace grapnel
