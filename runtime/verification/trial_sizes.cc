#include "runtime/verification/trial_sizes.h"

#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// Where an input has a symbolic size.
struct Symbol {
  int number;  // Counts the different symbols from 0.
  int axis;
  bool in_first_input;
  int64_t priced;
};
using SizeRule = std::function<Dim(const Symbol&)>;

ShapeMap Bind(const Graph& graph, ShapeMap shapes, const ShapeMap& kept, const SizeRule& rule) {
  std::vector<std::pair<Dim, Dim>> bound;
  for (const Node* node : graph.NodesOf<op::Input>()) {
    const std::string& tensor = node->As<op::Input>()->tensor;
    const auto shape = shapes.find(tensor);
    if (shape == shapes.end()) continue;
    const Shape& declared = node->output()->shape();
    const bool is_first = bound.empty();
    for (int axis = 0; axis < declared.rank(); ++axis) {
      if (declared[axis].known()) continue;
      Dim& size = shape->second.at(axis);
      auto same = std::ranges::find_if(
          bound, [&](const auto& entry) { return entry.first == declared[axis]; });
      if (same == bound.end()) {
        const Symbol symbol{static_cast<int>(bound.size()), axis, is_first, size.value()};
        same = bound.insert(same, {declared[axis], rule(symbol)});
      }
      if (!kept.contains(tensor) || !kept.at(tensor)[axis].known()) size = same->second;
    }
  }
  return shapes;
}

// The n-th of 3, 5, 7 and so on, which starts again before tensors grow large.
int64_t SmallOdd(int n) {
  constexpr int kCount = 12;
  return 3 + (2 * (n % kCount));
}

SizeRule BatchAndRest(int64_t batch, int64_t rest) {
  return [=](const Symbol& symbol) { return symbol.axis == 0 ? batch : rest; };
}

// Ordinary lengths, of up to three seconds of sound. Then the sizes of the weights, which an input
// may have to match, perhaps after a stride has halved it once or twice.
Ints CandidateSizes(const Graph& graph) {
  Ints candidates = {3, 224, 1024, 4099, 16'000, 48'000};
  std::set<int64_t> sizes;
  for (const Node* node : graph.NodesOf<op::Constant>()) {
    for (const int64_t size : node->As<op::Constant>()->value.dims()) sizes.insert(size);
  }
  for (const int64_t stride : {1, 2, 4}) {
    for (const int64_t size : sizes) {
      if (size > 2) candidates.push_back(stride * size);
    }
  }
  // These come last, since they suit many graphs only by broadcasting.
  candidates.insert(candidates.end(), {2, 1});
  return candidates;
}

bool IsEmpty(const Value* value) { return std::ranges::count(value->shape().dims(), Dim(0)) > 0; }

}  // namespace

std::vector<std::vector<ShapeMap>> TrialSizes(const Graph& graph, const ShapeMap& priced,
                                              const ShapeMap& given) {
  // Image networks halve their maps up to five times, and many flatten those of a 224-pixel image.
  constexpr int64_t kStride = 32, kImage = 224;
  const auto bind = [&](const SizeRule& rule) { return Bind(graph, priced, {}, rule); };
  std::vector<std::vector<ShapeMap>> trials = {{priced}};
  if (bind(BatchAndRest(1, 1)) == bind(BatchAndRest(2, 2))) return trials;

  for (const int64_t size : {kImage, kStride, int64_t{8}, int64_t{4}, int64_t{1}}) {
    trials[0].push_back(Bind(graph, priced, given, [&](const Symbol& symbol) {
      return symbol.axis == 0 ? symbol.priced : size;
    }));
  }
  const ShapeMap all_different = bind([](const Symbol& symbol) { return SmallOdd(symbol.number); });
  // Most files do not say that their inputs share a batch or a length.
  const ShapeMap by_axis = bind([](const Symbol& symbol) { return SmallOdd(symbol.axis); });
  trials.push_back({all_different, by_axis, bind([](const Symbol& at) {
                      return SmallOdd(at.axis) + (at.axis > 0 ? kStride : 0);
                    }),
                    bind([](const Symbol& at) { return at.axis == 0 ? 3 : kStride * at.axis; }),
                    bind([](const Symbol& at) { return at.axis == 0 ? 3 : at.priced; }),
                    bind([](const Symbol& at) { return at.axis == 0 ? 1 : SmallOdd(at.axis); }),
                    bind(BatchAndRest(3, 3)), bind(BatchAndRest(2, 2)), bind(BatchAndRest(4, 4)),
                    bind(BatchAndRest(3, kImage))});
  // Sizes that are combined can differ only by broadcasting.
  if (all_different != by_axis) {
    for (const bool first : {false, true}) {
      trials.push_back({bind(
          [&](const Symbol& at) { return at.in_first_input == first ? 1 : SmallOdd(at.axis); })});
    }
  }
  return trials;
}

absl::Status CheckLargeEnough(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (!node->Is<op::Conv, op::Pool>() || node->conditional()) continue;
    if ((IsEmpty(node->output()) && !IsEmpty(node->input(0))) ||
        (!node->output()->shape().is_static() && !InferAgain(*node, node->operands()).ok()))
      return Invalid(node->Label(), ": its window is larger than its input");
  }
  const std::vector<Node*> outputs = graph.NodesOf<op::Output>();
  const auto gives_nothing = [](const Node* output) {
    return !output->inputs().empty() && IsEmpty(output->input(0));
  };
  return !outputs.empty() && std::ranges::all_of(outputs, gives_nothing)
             ? Invalid("all its outputs are empty")
             : absl::OkStatus();
}

std::optional<ShapeMap> SearchSizes(const Graph& graph, const ShapeMap& priced,
                                    const ShapeMap& unlike) {
  const auto sizes_of = [&](const ShapeMap& shapes) {
    Ints sizes;
    Bind(graph, shapes, {},
         [&](const Symbol& symbol) { return sizes.emplace_back(symbol.priced); });
    return sizes;
  };
  const Ints usual = sizes_of(priced), avoided = sizes_of(unlike);
  Dims chosen(usual.size());  // Those that are not settled yet are unknown.
  const auto bind = [&] {
    return Bind(graph, priced, {}, [&](const Symbol& symbol) { return chosen[symbol.number]; });
  };
  int attempts_left = 400;  // Each infers the whole graph.
  const Ints others = CandidateSizes(graph);
  for (size_t symbol = 0; symbol < chosen.size(); ++symbol) {
    Ints candidates = others;
    candidates.insert(candidates.begin(), usual[symbol]);
    if (symbol < avoided.size()) {
      std::erase(candidates, avoided[symbol]);
      candidates.insert(candidates.end() - 2, avoided[symbol]);
    }
    const auto suits = [&](int64_t size) {
      if (--attempts_left < 0) return false;
      chosen[symbol] = size;
      const absl::StatusOr<Graph> sized = SpecializeAsDeclared(graph, bind(), {});
      return sized.ok() && CheckLargeEnough(*sized).ok();
    };
    if (std::ranges::none_of(candidates, suits)) return std::nullopt;
  }
  return bind();
}

std::string DescribeSizes(const Graph& graph, const ShapeMap& shapes) {
  std::vector<std::string> parts;
  const auto add = [&](const std::string& part) {
    if (std::ranges::count(parts, part) == 0) parts.push_back(part);
  };
  constexpr size_t kMostParts = 8;
  for (const Node* node : graph.NodesOf<op::Input>()) {
    const op::Input& input = *node->As<op::Input>();
    const Shape& declared = node->output()->shape();
    const auto shape = shapes.find(input.tensor);
    if (shape == shapes.end() || declared.is_static()) continue;
    if (parts.size() >= kMostParts) return absl::StrJoin(parts, " ") + " and more";
    const std::vector<std::string> names = SizeNames(input);
    bool is_named = declared.ranked();
    for (int axis = 0; axis < declared.rank(); ++axis) {
      if (declared[axis].known()) continue;
      is_named &= !names[axis].empty();
      if (!names[axis].empty())
        add(absl::StrCat(Printable(names[axis]), "=", shape->second[axis].value()));
    }
    if (!is_named) add(absl::StrCat(Printable(input.tensor), "=", shape->second.ToString()));
  }
  return absl::StrJoin(parts, " ");
}

}  // namespace grapnel
