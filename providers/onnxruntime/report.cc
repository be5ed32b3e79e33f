#include "providers/onnxruntime/report.h"

#include <format>
#include <fstream>

#include "nlohmann/json.hpp"

namespace grapnel::provider {

// A path that cannot be written is refused here, where ONNX Runtime passes the error on.
Report::Report(const OrtLogger& logger, std::string path)
    : logger_(logger), path_(std::move(path)) {
  Write();
}

// A node need not have a name, and its results do.
Report::Entry Report::EntryOf(Ort::ConstNode node) {
  const Values results = ResultsOf(node);
  return {node.GetName().empty() && !results.empty() ? results[0].GetName() : node.GetName(),
          node.GetOperatorType()};
}

void Report::NoteLeft(Ort::ConstGraph graph, const Partition& partition) {
  const Ort::ConstNode owner = graph.GetParentNode();
  std::vector<Entry>& left = left_[{owner != nullptr ? EntryOf(owner).node : "", graph.GetName()}];
  std::map<std::string, std::string> earlier;
  for (const Entry& entry : std::exchange(left, {})) earlier[entry.node] = entry.reason;
  for (const auto& [node, reason] : partition.left) {
    if (node.GetEpName() == kName) continue;
    Entry& entry = left.emplace_back(EntryOf(node));
    // That another provider has it by now is not why Grapnel left it.
    const bool is_repeated = !node.GetEpName().empty() && earlier.contains(entry.node);
    entry.reason = is_repeated ? earlier[entry.node] : reason;
    if (is_repeated) continue;
    Log(logger_, ORT_LOGGING_LEVEL_INFO,
        std::format("leaves node '{}' ({}): {}", entry.node, entry.op, reason).c_str());
  }
}

void Report::NoteCompiled(Ort::ConstGraph part) {
  std::vector<Entry>& entries = parts_.emplace_back();
  for (const Ort::ConstNode& node : part.GetNodes()) entries.push_back(EntryOf(node));
  Log(logger_, ORT_LOGGING_LEVEL_INFO,
      std::format("takes {} nodes, up to '{}'", entries.size(), entries.back().node).c_str());
}

void Report::Write() const {
  if (path_.empty()) return;
  using Json = nlohmann::json;
  Json report = {{"taken", Json::array()}, {"left", Json::array()}};
  for (size_t part = 0; part < parts_.size(); ++part) {
    for (const Entry& entry : parts_[part])
      report["taken"].push_back({{"node", entry.node}, {"op", entry.op}, {"part", part}});
  }
  for (const auto& [graph, entries] : left_) {
    for (const Entry& entry : entries)
      report["left"].push_back({{"node", entry.node}, {"op", entry.op}, {"reason", entry.reason}});
  }
  std::ofstream file(path_);
  file << report.dump(1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  if (!file) throw Ort::Exception("Grapnel: cannot write the report " + path_, ORT_FAIL);
}

}  // namespace grapnel::provider
