#ifndef GRAPNEL_REPORTS_HTML_H_
#define GRAPNEL_REPORTS_HTML_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/cord.h"
#include "optimizers/rewriter.h"
#include "reports/format.h"
#include "workflows/model.h"

namespace grapnel {

// The nodes that depend on an input, producers first. It holds no weights.
struct OutlineNode {
  std::string name, steps, type;
  std::vector<int> inputs;
  std::vector<std::string> replaced;  // If it is fused.
};
using Outline = std::vector<OutlineNode>;
Outline OutlineOf(const Graph& graph);

struct Page {
  std::string command, model;
  const Outline& before;
  const Graph& after;
  const GraphCost& cost;
  const Device& device;
  const std::vector<Decision>& decisions;
  const Notes& notes;
  std::vector<std::pair<std::string, std::string>> figures;  // Headlines beside the usual ones.
  absl::flat_hash_map<const Node*, double> measured_us;
  Json memory_curve = Json::array(), quantized_layers = Json::array();
};

// One file that needs no other.
absl::Cord HtmlPage(const Page& page);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_HTML_H_
