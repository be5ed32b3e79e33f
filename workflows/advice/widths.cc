#include <algorithm>
#include <map>
#include <set>

#include "base/arithmetic.h"
#include "base/status.h"
#include "workflows/advice/ideas.h"

// Kernels take channels a tile at a time. On a CPU with 16 floats in a vector, 65 channels cost
// what 80 do, so dropping one saves a fifth. A card's tensor cores want a multiple of 8, and are
// faster on 104 channels than on 100.
//
// A width is changed as a model's author would change it: in every weight that has it, and in every
// list of sizes. If it is tied to an input, or to another width such as its double, the sizes no
// longer agree, and the idea is dropped.

namespace grapnel::advice {
namespace {

// Of a step's weights: the channels that they take, and those that they give.
std::set<int64_t> WidthsOf(const Node& step) {
  const auto* conv = step.As<op::Conv>();
  const bool channels_lead = conv != nullptr && conv->filter == FilterLayout::kOihw;
  std::set<int64_t> widths;
  for (const Value* value : step.inputs()) {
    if (!value->facts.constant || value->shape().rank() < 2) continue;
    const Ints sizes = value->shape().sizes();
    const auto first = channels_lead ? sizes.begin() : sizes.end() - 2;
    widths.insert(first, first + 2);
  }
  return widths;
}

struct TiledWidth {
  int64_t tile = 0, width = 0;
  double share = 0;  // Of a step's time, that it may save.
};

std::optional<TiledWidth> NearestTiledWidth(int64_t width, const Device& device) {
  if (device.card) {
    const int64_t tile = device.precision > Precision::kBf16 ? 16 : 8;
    const bool has_tensor_cores = device.precision != Precision::kFp32;
    if (!has_tensor_cores || width < 2 * tile || width % tile == 0) return std::nullopt;
    return TiledWidth{tile, RoundUp(width, tile), 0.5};
  }
  // Dropping many channels would only be advice to use a smaller model.
  const int64_t tile = device.has_own_products() ? device.lanes : 0,
                excess = tile > 0 ? width % tile : 0;
  if (excess == 0 || 4 * excess > tile || 16 * excess > width) return std::nullopt;
  // A layer may have the width on both sides.
  return TiledWidth{tile, width - excess,
                    2 * static_cast<double>(tile) / static_cast<double>(RoundUp(width, tile))};
}

absl::StatusOr<std::optional<Op>> ConstantAtWidth(const Tensor& value, int64_t from, int64_t to) {
  Ints sizes = value.dims();
  std::ranges::replace(sizes, from, to);
  if (sizes == value.dims()) {
    if (!IsIndex(value.dtype()) || value.elements() > kMaxTrackedElements) return std::nullopt;
    Ints listed = value.ToInts();
    std::ranges::replace(listed, from, to);
    return Op(op::Constant{Tensor::FromInts(value.dtype(), sizes, listed)});
  }
  if (value.stripped() || value.elements() == 0) {
    ASSIGN_OR_RETURN(Tensor stand_in, Tensor::Stripped(value.dtype(), sizes));
    return Op(op::Constant{std::move(stand_in)});
  }
  // The values repeat, so that a bias of zeros or a scale of ones is still recognized.
  const std::vector<double> old = value.ToReals();
  std::vector<double> values(Product(sizes));
  for (size_t i = 0; i < values.size(); ++i) values[i] = old[i % old.size()];
  return Op(op::Constant{Tensor::FromReals(value.dtype(), sizes, values)});
}

absl::StatusOr<std::optional<Op>> OpAtWidth(const Node& node, bool is_in_body, int64_t from,
                                            int64_t to) {
  if (const auto* constant = node.As<op::Constant>())
    return ConstantAtWidth(constant->value, from, to);
  if (node.Is<op::Conv>() && node.As<op::Conv>()->groups == from) {
    op::Conv depthwise = *node.As<op::Conv>();
    depthwise.groups = to;
    return Op(std::move(depthwise));
  }
  if (!is_in_body || !node.Is<op::Input>()) return std::nullopt;
  op::Input input = *node.As<op::Input>();
  for (int axis = 0; axis < input.type.shape.rank(); ++axis) {
    if (input.type.shape[axis] == from) input.type.shape.at(axis) = to;
  }
  return Op(std::move(input));
}

std::vector<Shape> OutputShapes(const Graph& graph) {
  std::vector<Shape> shapes;
  for (const Node* output : graph.NodesOf<op::Output>()) {
    if (!output->inputs().empty()) shapes.push_back(output->input(0)->shape());
  }
  return shapes;
}

absl::StatusOr<Advice> TryWidth(Trials& trials, int64_t from, TiledWidth nearest,
                                const Suspects& steps) {
  const int64_t to = nearest.width;
  ASSIGN_OR_RETURN(Model model, trials.Copy());
  RETURN_IF_ERROR(ChangeOps(model.graph, [&](const Node& node, bool is_in_body) {
    return OpAtWidth(node, is_in_body, from, to);
  }));
  ASSIGN_OR_RETURN(const PricedModel changed, trials.Price(std::move(model)));
  // A caller can pass over a few more columns of a result, but cannot do without some.
  if (to < from && OutputShapes(changed.graph) != OutputShapes(trials.priced().graph))
    return Invalid("an output has that width");
  return Advice{.kind = AdviceKind::kWidth,
                .message = to < from
                               ? absl::StrCat("A width of ", from, " is just past a tile of ",
                                              nearest.tile, " channels, at ", trials.Label(steps),
                                              ". Prune or train the model to a width of ", to, ".")
                               : absl::StrCat("Tensor cores need a multiple of ", nearest.tile,
                                              " channels, and the width is ", from, " at ",
                                              trials.Label(steps), ". Pad it to ", to, "."),
                .nodes = steps.names,
                .time_us = changed.cost.time_us,
                .size_before = from,
                .size_after = to};
}

}  // namespace

std::vector<Idea> RoundWidths(Trials& trials) {
  std::map<int64_t, Suspects> by_width;
  for (const NodeCost& step : trials.priced().cost.nodes) {
    if (step.cost.work.macs == 0) continue;
    for (const int64_t width : WidthsOf(*step.node)) by_width[width].Add(step);
  }
  std::vector<Idea> ideas;
  for (const auto& [width, found] : by_width) {
    const std::optional<TiledWidth> nearest = NearestTiledWidth(width, trials.priced().device);
    if (!nearest) continue;
    ideas.push_back({found.time_us * nearest->share,
                     [&trials, from = width, nearest = *nearest, steps = found] {
                       return TryWidth(trials, from, nearest, steps);
                     }});
  }
  return ideas;
}

}  // namespace grapnel::advice
