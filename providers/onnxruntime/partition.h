#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_PARTITION_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_PARTITION_H_

#include <string>
#include <utility>
#include <vector>

#include "providers/onnxruntime/values.h"

namespace grapnel::provider {

struct Judge {
  const grapnel_host& host;
  bool by_price;  // Otherwise all that Grapnel supports is taken.
};

struct Partition {
  std::vector<Nodes> parts;  // Each becomes one node for ONNX Runtime, and one session for Grapnel.
  std::vector<std::pair<Ort::ConstNode, std::string>> left;  // With the reason.

  static Partition Nothing(Ort::ConstGraph graph, const std::string& reason);
};

// `passes_captures`: whether ONNX Runtime gives a part what only its bodies read from outside it.
Partition Divide(Ort::ConstGraph graph, const Judge& judge, bool passes_captures);

// Whether Grapnel would take the whole If or Loop that has this body.
bool WouldTakeOwnerOf(Ort::ConstGraph body, const Judge& judge);

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_PARTITION_H_
