#ifndef GRAPNEL_REPORTS_PAGE_HTML_H_
#define GRAPNEL_REPORTS_PAGE_HTML_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/cord.h"
#include "optimizers/rewriter.h"
#include "reports/diff/difference.h"
#include "reports/format.h"
#include "reports/origins.h"
#include "workflows/advice/advice.h"
#include "workflows/planning/capacity.h"
#include "workflows/planning/whole_run.h"
#include "workflows/rewriting/optimize.h"

namespace grapnel {

// What a page needs of the model as it was loaded. It holds no weights, so that a rewrite may free
// them. For a model without a page title it is empty.
struct LoadedOutline {
  explicit LoadedOutline(const Model& model);

  std::string title;
  int node_count = 0;  // As its file counts them.
  Origins origins;
  Json nodes;
};

struct Page {
  std::string command;
  const LoadedOutline& before;
  const Graph& after;
  const GraphCost& cost;
  const Device& device;
  const std::vector<Decision>& decisions;
  const Notes& notes;
  std::vector<std::pair<std::string, std::string>> figures;  // Headlines beside the usual ones.
  absl::flat_hash_map<const Node*, double> measured_us;
  Json memory_curve = Json::array(), quantized_layers = Json::array();
  std::optional<int> written_nodes;
  Json step;  // Of training on several cards.
  std::vector<Removal> removals;
  std::vector<Advice> advice;
};

Page PageOf(std::string command, const LoadedOutline& before, const PricedModel& priced,
            const Notes& notes);
Page CostPage(const LoadedOutline& before, const PricedModel& priced, const RunTerms& run,
              const Notes& notes, std::vector<Advice> advice);
Page OptimizationPage(const LoadedOutline& before, const OptimizedModel& result, int written_nodes,
                      const Notes& notes);

// One file that needs no other.
absl::Cord HtmlPage(const Page& page);
// The same for serving, which draws throughput against latency.
absl::Cord CapacityHtml(const std::string& title, const Capacity& capacity, const Notes& notes);
absl::Cord DifferenceHtml(const ModelDifference& difference, const Notes& notes);
// Adds the key "page", unless the model has no title for one.
Json WithPage(Json report, const Page& page);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PAGE_HTML_H_
