#include "reports/prices/trace.h"

#include "base/enum_names.h"
#include "costs/scheduling/simulation.h"
#include "graph/op_traits.h"
#include "reports/format.h"
#include "reports/prices/training.h"

namespace grapnel {
namespace {

class Events {
 public:
  explicit Events(const std::vector<std::string>& lanes) {
    for (const std::string& name : lanes) AddLane(name);
  }
  size_t AddLane(const std::string& name) {
    Add("M", "thread_name", lanes_, 0, {{"name", name}});
    return lanes_++;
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
  size_t lanes_ = 0;
};

void AddTimelines(const StepCost& step, Events& events) {
  for (const TimelineLane& lane : LanesOf(step)) {
    const size_t index = events.AddLane(lane.name);
    for (const TimelineSpan& span : lane.spans) {
      const std::string name(NameOf(span.activity));
      events.Span(span.micro_batch < 0 ? name : absl::StrCat(name, " ", span.micro_batch), index,
                  span.start_us, span.end_us, {{"chunk", span.chunk}});
    }
  }
}

}  // namespace

std::string Trace(const PricedModel& priced) {
  const GraphCost& cost = priced.cost;
  Events events({priced.device.description});
  if (priced.step) AddTimelines(*priced.step, events);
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
