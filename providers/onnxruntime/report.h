#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_REPORT_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_REPORT_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "providers/onnxruntime/partition.h"

namespace grapnel::provider {

// What Grapnel took and what it left, for the session's log and for the `report` option's file.
class Report {
 public:
  Report(const OrtLogger& logger, std::string path);

  // ONNX Runtime offers a graph again after it expands functions. The latest offer counts.
  void NoteLeft(Ort::ConstGraph graph, const Partition& partition);
  void NoteCompiled(Ort::ConstGraph part);

  void Write() const;

  bool has_parts() const { return !parts_.empty(); }

 private:
  struct Entry {
    std::string node, op, reason;
  };
  static Entry EntryOf(Ort::ConstNode node);

  const OrtLogger& logger_;
  std::string path_;
  std::vector<std::vector<Entry>> parts_;
  // By the node that owns a graph, and the graph's name.
  std::map<std::pair<std::string, std::string>, std::vector<Entry>> left_;
};

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_REPORT_H_
