// Times and checks the sharding of a model: layouts MODEL BATCH TOKENS LAYOUT...
//
// An input's first open size is BATCH, and any other TOKENS.
// For each layout it prints the time to write one rank's stages, that rank's share of the weights,
// and its collectives. If the model has real weights, it then runs all ranks on random feeds, and
// prints their largest difference from the whole model, relative to the largest result.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "formats/files.h"
#include "runtime/random_feeds.h"
#include "runtime/ranks/ranks.h"

namespace grapnel {
namespace {

constexpr double kTolerance = 1e-4;

double ProcessorMs() { return 1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

double WeightsIn(const Graph& graph) {
  double count = 0;
  for (const Node* node : graph.NodesOf<op::Constant>()) {
    const op::Constant& constant = *node->As<op::Constant>();
    if (!constant.is_literal && IsFloat(constant.value.dtype()))
      count += static_cast<double>(constant.value.elements());
  }
  return count;
}

ShapeMap TokenShapes(const Graph& model, int64_t batch, int64_t tokens) {
  ShapeMap shapes;
  for (const Node* input : model.NodesOf<op::Input>()) {
    if (!input->inputs().empty()) continue;
    Shape& shape = shapes[input->As<op::Input>()->tensor] = input->output()->shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!shape[axis].known()) shape.at(axis) = axis == 0 ? batch : tokens;
    }
  }
  return shapes;
}

absl::StatusOr<double> DifferenceFromWhole(const Graph& model, const Sharder& sharder,
                                           const Parallelism& layout, const ShapeMap& shapes) {
  TensorMap feeds;
  RETURN_IF_ERROR(FillRandomFeeds(model, shapes, feeds));
  ASSIGN_OR_RETURN(const std::vector<TensorMap> whole, RunRanks({&model}, {feeds}));
  ASSIGN_OR_RETURN(const TensorMap sharded, RunSharded(sharder, layout, feeds));
  double difference = 0, largest = 0;
  for (const auto& [name, tensor] : whole[0]) {
    if (sharded.at(name).type() != tensor.type()) return Invalid(name, " has another shape");
    const std::vector<double> wanted = tensor.ToReals(), found = sharded.at(name).ToReals();
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (std::isnan(found[i] - wanted[i])) return Invalid(name, " has a NaN");
      difference = std::max(difference, std::abs(found[i] - wanted[i]));
      largest = std::max(largest, std::abs(wanted[i]));
    }
  }
  return difference / largest;
}

absl::Status TryLayout(const Graph& model, const Sharder& sharder, const std::string& text,
                       int64_t batch, int64_t tokens) {
  ASSIGN_OR_RETURN(const Parallelism layout, Parallelism::Parse(text));
  const double start = ProcessorMs();
  ASSIGN_OR_RETURN(const std::vector<ShardedStage> stages, sharder.Shard(layout));
  const double ms = ProcessorMs() - start;
  double weights = 0;
  std::map<std::string_view, int> collectives;
  for (int64_t stage = 0; stage < layout.stages(); stage += layout.pp) {
    weights += WeightsIn(stages[stage].graph);
    for (const Node* node : stages[stage].graph.NodesOf<op::Collective>())
      ++collectives[NameOf(node->As<op::Collective>()->kind)];
  }
  std::cout << absl::StrFormat("%-28s %7.1f ms  %5.1f%% of the weights  %s", layout.ToString(), ms,
                               100 * weights / WeightsIn(model),
                               absl::StrJoin(collectives, " ", absl::PairFormatter("=")));
  if (model.source.missing_weights.empty()) {
    ASSIGN_OR_RETURN(
        const double difference,
        DifferenceFromWhole(model, sharder, layout, TokenShapes(model, batch * layout.dp, tokens)));
    std::cout << absl::StrFormat("  off by %.1e", difference);
    if (difference > kTolerance) return Invalid("that is too far");
  }
  std::cout << "\n";
  return absl::OkStatus();
}

absl::Status TryLayouts(const std::vector<std::string>& words) {
  int64_t batch = 0, tokens = 0;
  if (words.size() < 4 || !absl::SimpleAtoi(words[1], &batch) ||
      !absl::SimpleAtoi(words[2], &tokens))
    return Invalid("usage: layouts MODEL BATCH TOKENS LAYOUT...");
  ASSIGN_OR_RETURN(ModelFile file, ReadModel(words[0]));
  Graph& model = file.graph;
  RETURN_IF_ERROR(SelectInterface(model, {}, {}));
  const double start = ProcessorMs();
  ASSIGN_OR_RETURN(const Sharder sharder, Sharder::Of(model, TokenShapes(model, batch, tokens)));
  std::cout << absl::StrFormat("%d nodes, studied in %.1f ms\n", model.size(),
                               ProcessorMs() - start);
  int failures = 0;
  for (size_t i = 3; i < words.size(); ++i) {
    if (const absl::Status status = TryLayout(model, sharder, words[i], batch, tokens);
        !status.ok())
      std::cout << " " << status.message() << "\n", ++failures;
  }
  return failures == 0 ? absl::OkStatus() : Invalid(failures, " of the layouts failed");
}

}  // namespace
}  // namespace grapnel

int main(int argc, char** argv) {
  const absl::Status status = grapnel::TryLayouts({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
