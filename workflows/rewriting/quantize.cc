#include "workflows/rewriting/quantize.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>
#include <set>
#include <span>

#include "absl/strings/match.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/estimator.h"
#include "formats/files.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "plan/memory/schedule.h"
#include "workflows/rewriting/file_growth.h"
#include "workflows/rewriting/optimize.h"
#include "workflows/rewriting/output_error.h"
#include "workflows/rewriting/samples.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel {
namespace {

using Runs = std::vector<TensorMap>;
using Chosen = std::vector<size_t>;  // Layers, in ascending order.

// Neighbours among the chosen layers, and the error of the outputs with only them quantized.
struct LayerGroup {
  std::span<const size_t> layers;
  double error = 0;
};

bool IsFiniteTensor(const Tensor& tensor) {
  return !IsFloat(tensor.dtype()) ||
         std::ranges::all_of(tensor.ToReals(), [](double x) { return std::isfinite(x); });
}

std::string ArithmeticAsGiven(const Layer& layer) {
  if (layer.refusal == Layer::kQuantizedAlready) return "as given";
  const DType dtype = layer.node->output_count() > 0 ? layer.node->output()->dtype() : DType::kF32;
  return dtype == DType::kF32 ? "fp32" : dtype == DType::kF16 ? "fp16" : std::string(NameOf(dtype));
}

class ModelQuantizer {
 public:
  ModelQuantizer(Model model, const QuantizeOptions& options, Notes& notes)
      : model_(std::move(model)),
        original_(model_.graph.Clone()),
        options_(options),
        notes_(notes),
        format_(FormatFor(options.target)),
        has_integer_activations_(options.data && options.quantizes_activations &&
                                 options.weights.dtype == DType::kI8),
        form_{.suits_other_runtimes = options.target == Target::kStandard,
              .may_round_inputs = options.target == Target::kCpu && options.quantizes_activations} {
    execution_.session.threads = options.threads;
  }

  absl::StatusOr<QuantizedModel> Run() && {
    RETURN_IF_ERROR(Prepare());
    if (options_.data) {
      RETURN_IF_ERROR(HoldOut());
      RETURN_IF_ERROR(Observe());
    }
    Chosen chosen = Eligible();
    RETURN_IF_ERROR(RoundWeights(chosen));
    ASSIGN_OR_RETURN(const Price floats, PriceOf({}, &result_.float_us));
    float_total_us_ = floats.total_us;
    for (size_t i = 0; i < layers_.size(); ++i) result_.layers[i].float_us = floats.layer_us[i];
    ASSIGN_OR_RETURN(chosen, ThoseWorthIt(chosen));
    if (options_.data) {
      ASSIGN_OR_RETURN(chosen, WithinError(chosen));
    }
    for (const size_t i : chosen) {
      LayerChoice& choice = result_.layers[i];
      choice.is_quantized = true, choice.reason.clear();
      choice.arithmetic = ArithmeticName(QuantizesInput(i));
    }
    if (chosen.empty()) notes_.emplace_back("no layer was quantized; --explain says why");
    RETURN_IF_ERROR(PriceOf(chosen, &result_.quantized_us).status());
    result_.priced_shapes = shapes_;
    ASSIGN_OR_RETURN(result_.graph, AsWritten(chosen));
    result_.float_weight_bytes = WeightBytes(original_);
    result_.quantized_weight_bytes = WeightBytes(result_.graph);
    return std::move(result_);
  }

 private:
  void Report(std::string_view stage, size_t done, size_t total) const {
    if (options_.progress)
      options_.progress(stage, static_cast<int64_t>(done), static_cast<int64_t>(total));
  }

  std::string ArithmeticName(bool quantizes_input) const {
    return quantizes_input                        ? "int8"
           : options_.weights.dtype == DType::kI8 ? "int8 weights"
                                                  : "int4 weights";
  }

  // The values inside a loop or a branch cannot be fetched, so they have no ranges. Experts take
  // only floats.
  bool QuantizesInput(size_t layer) const {
    return has_integer_activations_ && layers_[layer].path.empty() &&
           !layers_[layer].node->Is<op::Experts>();
  }

  Chosen Eligible() const {
    Chosen eligible;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (result_.layers[i].reason.empty()) eligible.push_back(i);
    }
    return eligible;
  }

  absl::Status Prepare() {
    if (options_.data) {
      ASSIGN_OR_RETURN(observed_, SplitIntoRuns(model_, *options_.data));
      if (observed_.size() < kHeldOutEvery)
        return Invalid("the data has samples for ", observed_.size(), " runs, and at least ",
                       kHeldOutEvery, " are needed: one in ", kHeldOutEvery,
                       " is held out to measure the error");
      // Prices are at the samples' sizes, unless the user gave others.
      if (model_.dims.empty()) model_.shapes.merge(ShapesOf(observed_[0]));
    }
    ASSIGN_OR_RETURN(shapes_, ChooseShapes(model_, UnknownSizes::kAssume, notes_));
    if (options_.target == Target::kStandard)
      RETURN_IF_ERROR(AllowQuantizedOps(model_.graph, options_.weights.dtype));
    most_bytes_ =
        std::min(BytesOnDisk(original_, format_), options_.file_bytes.value_or(INT64_MAX));
    RETURN_IF_ERROR(OpenProducts(
        model_.graph, [&](const Graph& opened) { return RehearseWriting(opened, format_).ok(); }));
    // Batch norms are folded first, since their scales belong in the weights' own.
    RETURN_IF_ERROR(RunPipelineWithoutCopies(
        model_.graph, {.device = options_.device, .host = model_.extensions.rules}));
    ASSIGN_OR_RETURN(layers_, FindLayers(model_.graph, /*only_matmuls=*/!has_integer_activations_,
                                         /*with_embeddings=*/!has_integer_activations_ &&
                                             !form_.suits_other_runtimes));
    for (const Layer& layer : layers_) {
      index_of_[layer.name()] = result_.layers.size();
      result_.layers.push_back(
          {.name = layer.bias != nullptr && layer.path.empty() ? layer.bias->name() : layer.name(),
           .op = OpName(layer.node->op()),
           .arithmetic = ArithmeticAsGiven(layer),
           .reason = layer.refusal});
    }
    if (layers_.empty()) return Invalid("it has no convolution or matmul to quantize");
    if (Eligible().empty())
      return Invalid("none of its products can be quantized, such as ", Quoted(layers_[0].name()),
                     ": ", layers_[0].refusal);
    result_.arithmetic = ArithmeticName(has_integer_activations_);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Session>> SessionFor(const Graph& graph) const {
    ASSIGN_OR_RETURN(Graph sized, Specialize(graph, ShapesOf(observed_[0]), model_.values));
    std::vector<Decision> unread;
    return Compile(std::move(sized), model_.extensions, execution_, unread);
  }

  // A quarter of the runs, unless their outputs would take too much memory.
  absl::Status HoldOut() {
    constexpr size_t kAlwaysKept = 64, kMostOutputBytes = 256 << 20;
    size_t count = observed_.size() / kHeldOutEvery;
    if (count > kAlwaysKept) {
      ASSIGN_OR_RETURN(const Runs first, OutputsOf({}, {observed_[0]}));
      size_t bytes = 1;
      for (const auto& [name, tensor] : first[0]) bytes += tensor.type().bytes();
      count = std::clamp(kMostOutputBytes / bytes, kAlwaysKept, count);
    }
    const std::vector<bool> is_held_out = SpreadOverRuns(observed_.size(), count);
    Runs runs = std::exchange(observed_, {});
    for (size_t i = 0; i < runs.size(); ++i)
      (is_held_out[i] ? held_out_ : observed_).push_back(std::move(runs[i]));
    result_.range_runs = std::ssize(observed_), result_.held_out_runs = std::ssize(held_out_);
    ASSIGN_OR_RETURN(expected_, OutputsOf({}, held_out_));
    return absl::OkStatus();
  }

  absl::Status Observe() {
    Graph probed = model_.graph.Clone();
    std::map<std::string, const Value*> probes;
    const auto probe = [&](const Value* value, int axis) -> absl::Status {
      if (!statistics_.try_emplace(value, axis).second) return absl::OkStatus();
      const std::string name = "^range " + value->name();
      probes[name] = value;
      Builder build(probed, name);
      Value* floats =
          build.Cast(probed.Find(value->node()->name())->output(value->index()), DType::kF32);
      RETURN_IF_ERROR(build.status());
      return AddOutput(probed, name, floats);
    };
    Chosen outermost = Eligible();
    std::erase_if(outermost,
                  [&](size_t i) { return !layers_[i].path.empty() || layers_[i].is_embedding(); });
    if (outermost.empty()) return absl::OkStatus();
    for (const size_t i : outermost) {
      const Layer& layer = layers_[i];
      RETURN_IF_ERROR(probe(layer.node->input(0), layer.input_axis()));
    }
    for (const size_t i : outermost) {
      const Layer& layer = layers_[i];
      if (form_.suits_other_runtimes && layer.node->Is<op::Conv>())
        RETURN_IF_ERROR(probe(layer.result, layer.input_axis()));
    }
    for (const size_t i : outermost) RETURN_IF_ERROR(ProbeMoments(probed, layers_[i]));
    ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, SessionFor(probed));
    RETURN_IF_ERROR(GatherStatistics(*session, probes));
    if (statistics_.empty())
      return Invalid("on these samples, every layer's input has a NaN or an infinity");
    if (!has_integer_activations_) return absl::OkStatus();
    for (const auto& [value, statistics] : statistics_) {
      if (!statistics.is_blank()) form_.ranges[value] = statistics.BestRange();
    }
    for (const size_t i : outermost) {
      const Value* input = layers_[i].node->input(0);
      if (form_.ranges.contains(input)) continue;
      result_.layers[i].reason = statistics_.contains(input)
                                     ? "its input is empty or zero in every sample"
                                     : "its input has a NaN or an infinity";
    }
    return absl::OkStatus();
  }

  static std::string MomentsOutput(const Value* value) { return "^moments " + value->name(); }
  static std::string SizesOutput(const Value* value) { return "^sizes " + value->name(); }

  // Eight bits round too finely to gain from them.
  absl::Status ProbeMoments(Graph& probed, const Layer& layer) {
    const auto* product = layer.node->As<op::MatMul>();
    const Value* x = layer.node->input(0);
    if (options_.weights.dtype != DType::kI4 || product == nullptr || product->transpose_a ||
        moments_.contains(x))
      return absl::OkStatus();
    Builder build(probed, MomentsOutput(x));
    const std::optional<SecondMoments::Probe> probe = SecondMoments::AddProbe(
        build, build.Cast(probed.Find(x->node()->name())->output(x->index()), DType::kF32),
        layer.weights.dims()[1 - layer.output_axis()], options_.weights.block);
    RETURN_IF_ERROR(build.status());
    if (!probe) return absl::OkStatus();
    moments_[x];
    RETURN_IF_ERROR(AddOutput(probed, SizesOutput(x), probe->sizes));
    return AddOutput(probed, MomentsOutput(x), probe->sums);
  }

  // Keeps only those of finite values, since bytes hold no others.
  absl::Status GatherStatistics(Session& session,
                                const std::map<std::string, const Value*>& probes) {
    const size_t total = observed_.size() * (has_integer_activations_ ? 2 : 1);
    for (size_t i = 0; i < total; ++i) {
      Report("ranges", i, total);
      ASSIGN_OR_RETURN(const TensorMap values, session.Run(observed_[i % observed_.size()]));
      for (const auto& [name, value] : probes) {
        TensorStatistics& statistics = statistics_.at(value);
        i < observed_.size() ? statistics.Bound(values.at(name))
                             : statistics.Count(values.at(name));
      }
      for (auto& [value, moments] : moments_)
        moments.Add(values.at(MomentsOutput(value)), values.at(SizesOutput(value)));
    }
    std::erase_if(statistics_, [](const auto& entry) { return !entry.second.is_finite(); });
    // The only NaN may be in a run that was held out.
    for (size_t i = 0; i < held_out_.size(); ++i) {
      if (std::ranges::all_of(expected_[i], IsFiniteTensor, &TensorMap::value_type::second))
        continue;
      ASSIGN_OR_RETURN(const TensorMap values, session.Run(held_out_[i]));
      for (const auto& [name, value] : probes) {
        if (!IsFiniteTensor(values.at(name))) statistics_.erase(value);
      }
    }
    return absl::OkStatus();
  }

  absl::Status RoundWeights(const Chosen& eligible) {
    std::map<std::string, std::vector<ObservedLayer>> by_weights;
    for (const size_t i : eligible) {
      const auto of_input = [&](const auto& observed) {
        const auto found = observed.find(layers_[i].node->input(0));
        return found != observed.end() ? &found->second : nullptr;
      };
      by_weights[layers_[i].weights_key].push_back(
          {&layers_[i], of_input(statistics_), of_input(moments_)});
    }
    const bool avoids_saturation =
        has_integer_activations_ && form_.suits_other_runtimes && !options_.uses_full_range;
    // Other runtimes read scales in blocks only from opset 21 on, and integer sums need one for a
    // whole channel.
    WeightFormat format = options_.weights;
    format.has_blocks_of_bytes = !has_integer_activations_ && !form_.suits_other_runtimes;
    std::deque<std::future<absl::Status>> begun;
    auto next = by_weights.begin();
    for (size_t done = 0; done < by_weights.size(); ++done, begun.pop_front()) {
      Report("weights", done, by_weights.size());
      for (; next != by_weights.end() && std::ssize(begun) < options_.threads; ++next) {
        const bool meets_bytes = std::ranges::any_of(
            next->second, [](const ObservedLayer& sharer) { return sharer.layer->path.empty(); });
        begun.push_back(std::async(std::launch::async, QuantizeWeights, next->second, format,
                                   avoids_saturation && meets_bytes));
      }
      RETURN_IF_ERROR(begun.front().get());
    }
    moments_.clear();
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> With(std::span<const size_t> chosen, bool is_measured = false) const {
    std::vector<const Layer*> layers;
    for (const size_t i : chosen) layers.push_back(&layers_[i]);
    QuantizedForm form = form_;
    form.mimics_other_runtimes = is_measured && form.suits_other_runtimes;
    return WithQuantizedLayers(model_.graph, layers, form);
  }

  absl::StatusOr<Graph> AsWritten(const Chosen& chosen) const {
    if (chosen.empty() && format_ == model_.format) return original_.Clone();
    ASSIGN_OR_RETURN(Graph graph, With(chosen));
    if (options_.target != Target::kStandard)
      RETURN_IF_ERROR(RunPipelineWithoutCopies(graph, {.target = options_.target,
                                                       .device = options_.device,
                                                       .host = model_.extensions.rules,
                                                       .expected_shapes = shapes_,
                                                       .is_about_to_run = true}));
    return graph;
  }

  // What a rewrite makes of a node, and what is inserted for it, is named after it.
  std::optional<size_t> LayerBehind(std::string name) const {
    for (; !index_of_.contains(name); name.resize(name.rfind('/'))) {
      if (name.find('/') == std::string::npos) return std::nullopt;
    }
    return index_of_.at(name);
  }

  struct Price {
    double total_us = 0;
    std::vector<double> layer_us;  // With their conversions. Layers that are fused share evenly.
  };
  // The price that chooses, as fusions are chosen. `printed_us` gets the total that `cost` gives.
  absl::StatusOr<Price> PriceOf(const Chosen& chosen, double* printed_us = nullptr) const {
    ASSIGN_OR_RETURN(Graph graph, With(chosen));
    ASSIGN_OR_RETURN(graph, SpecializeToPrice(graph, shapes_, model_.values, {model_.trips}));
    RETURN_IF_ERROR(
        OptimizeToRun(graph, options_.device, execution_, model_.extensions.rules).status());
    Price price{0, std::vector<double>(layers_.size())};
    ASSIGN_OR_RETURN(price.total_us, ChargeLayers(graph, 1, price.layer_us));
    if (printed_us == nullptr) return price;
    ASSIGN_OR_RETURN(const GraphCost printed,
                     Estimator(options_.device, Estimator::kAssume).Price(graph));
    *printed_us = printed.time_us;
    return price;
  }

  // Gives the time of one run of the graph, and adds what `runs` of it take to each layer's.
  absl::StatusOr<double> ChargeLayers(const Graph& graph, double runs,
                                      std::vector<double>& layer_us) const {
    ASSIGN_OR_RETURN(const GraphCost cost,
                     Estimator(ForChoosing(options_.device), Estimator::kAssume).Price(graph));
    for (const auto& [node, node_cost] : cost.nodes) {
      if (node->Is<op::If, op::While>()) {
        const auto* loop = node->As<op::While>();
        const auto trips =
            static_cast<double>(loop != nullptr && loop->trips >= 0 ? loop->trips : 1);
        // A branch that does not suit these sizes has no price, and its layers stay as they are.
        for (const auto& body : BodiesOf(*node)) {
          const absl::StatusOr<Graph> sized = WithOperandShapes(*body, *node, /*first_trip=*/true);
          if (sized.ok()) ChargeLayers(*sized, runs * trips, layer_us).IgnoreError();
        }
        continue;
      }
      std::set<size_t> owners;
      for (const std::string& name :
           node->notes.replaced.empty() ? std::vector{node->name()} : node->notes.replaced) {
        // A product writes its reader's quantized input for next to nothing.
        const std::optional<size_t> owner = LayerBehind(name);
        if (owner && (owners.empty() || !absl::StrContains(name, "quantize")))
          owners.insert(*owner);
      }
      for (const size_t owner : owners)
        layer_us[owner] += runs * node_cost.time_us / static_cast<double>(owners.size());
    }
    return cost.time_us;
  }

  // Narrow weights are also wanted for their size, and at many rows cost about what floats do.
  // Weights of 16 bits are on that kernel already, so size is nearly all that they can gain.
  double AllowedSlowdown(size_t layer) const {
    if (QuantizesInput(layer)) return 1;
    return IsHalf(layers_[layer].stored.dtype()) ? 2 : 1.1;
  }

  // A layer that goes back to floats leaves its neighbours with conversions, so this repeats.
  absl::StatusOr<Chosen> ThoseThatPay(Chosen chosen) {
    constexpr int kRounds = 4;
    const auto allowance = [&](size_t i) { return AllowedSlowdown(i); };
    Chosen best;
    double best_us = INFINITY;
    for (int round = 0; round < kRounds && !chosen.empty(); ++round) {
      Report("prices", round, kRounds);
      ASSIGN_OR_RETURN(const Price price, PriceOf(chosen));
      const double most_us = float_total_us_ * allowance(std::ranges::max(chosen, {}, allowance));
      if (price.total_us < std::min(best_us, most_us)) best = chosen, best_us = price.total_us;
      for (const size_t i : chosen) {
        result_.layers[i].saving_us = result_.layers[i].float_us - price.layer_us[i];
        result_.layers[i].reason = "it is not predicted to be faster";
      }
      if (std::erase_if(chosen, [&](size_t i) {
            // An embedding gains only size, and takes next to no time either way.
            return !layers_[i].is_embedding() &&
                   price.layer_us[i] >= result_.layers[i].float_us * allowance(i);
          }) == 0)
        break;
    }
    return best;
  }

  // Those whose weights something else still reads in floats, so that the file has them twice.
  // Failing those, the smaller half, whose conversions may take more room than they save.
  absl::StatusOr<Chosen> ThoseThatEnlarge(const Chosen& chosen) {
    ASSIGN_OR_RETURN(const Graph graph, With(chosen));
    std::set<const void*> kept;
    for (const Node* node : NodesAtAnyDepth(graph)) {
      if (const auto* constant = node->As<op::Constant>()) kept.insert(constant->value.address());
    }
    Chosen found = chosen;
    std::erase_if(found, [&](size_t i) { return !kept.contains(layers_[i].stored.address()); });
    const bool are_copies = !found.empty();
    if (!are_copies) {
      found = chosen;
      std::ranges::stable_sort(found, {}, [&](size_t i) { return layers_[i].weights.elements(); });
      found.resize((found.size() + 1) / 2);
      std::ranges::sort(found);
    }
    for (const size_t i : found) {
      result_.layers[i].reason =
          are_copies ? "its weights are also read in floats, and a copy would enlarge the file"
                     : "it would enlarge the file";
    }
    return found;
  }

  absl::StatusOr<Chosen> ThoseWorthIt(Chosen chosen) {
    while (true) {
      ASSIGN_OR_RETURN(chosen, ThoseThatPay(chosen));
      ASSIGN_OR_RETURN(const Graph written, AsWritten(chosen));
      if (chosen.empty() || BytesOnDisk(written, format_) <= most_bytes_) return chosen;
      ASSIGN_OR_RETURN(const Chosen dropped, ThoseThatEnlarge(chosen));
      std::erase_if(chosen, [&](size_t i) { return std::ranges::binary_search(dropped, i); });
    }
  }

  absl::StatusOr<Runs> OutputsOf(std::span<const size_t> chosen, const Runs& feeds) const {
    ASSIGN_OR_RETURN(const Graph graph, With(chosen, /*is_measured=*/true));
    ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, SessionFor(graph));
    Runs outputs;
    for (const TensorMap& run : feeds) {
      ASSIGN_OR_RETURN(outputs.emplace_back(), session->Run(run));
      for (auto& [name, tensor] : outputs.back()) {
        // The next run overwrites the session's own.
        ASSIGN_OR_RETURN(tensor,
                         Tensor::Share(tensor.dtype(), tensor.dims(),
                                       SharedBytes::FromCord(absl::Cord(tensor.bytes().view))));
      }
    }
    return outputs;
  }

  // Each measurement compiles and runs the whole model, so one for each layer would take quadratic
  // time. Unless those are asked for, their number is fixed: the layers are measured in groups, and
  // the worst group is halved a few times over, which singles out the layers that stand out.
  absl::StatusOr<std::vector<LayerGroup>> MeasureInGroups(std::span<const size_t> chosen) {
    constexpr size_t kGroups = 32, kHalvings = 12;
    const Runs feeds = {observed_.front(), observed_[observed_.size() / 2], observed_.back()};
    ASSIGN_OR_RETURN(const Runs expected, OutputsOf({}, feeds));
    const size_t count =
        options_.measures_each_layer ? chosen.size() : std::min(chosen.size(), kGroups);
    const size_t halvings = std::min(kHalvings, chosen.size() - count);
    std::vector<LayerGroup> groups;
    size_t done = 0;
    const auto measure = [&](std::span<const size_t> layers) -> absl::Status {
      Report("each layer's error", done++, count + 2 * halvings);
      ASSIGN_OR_RETURN(const Runs actual, OutputsOf(layers, feeds));
      groups.push_back({layers, OutputError(actual, expected)});
      if (layers.size() == 1) result_.layers[layers[0]].error = groups.back().error;
      return absl::OkStatus();
    };
    for (size_t i = 0; i < count; ++i) {
      const size_t first = i * chosen.size() / count, end = (i + 1) * chosen.size() / count;
      RETURN_IF_ERROR(measure(chosen.subspan(first, end - first)));
    }
    for (size_t i = 0; i < halvings; ++i) {
      const auto worst = std::ranges::max_element(groups, {}, [](const LayerGroup& group) {
        return group.layers.size() > 1 ? group.error : -1;
      });
      const std::span<const size_t> layers = worst->layers;
      groups.erase(worst);
      RETURN_IF_ERROR(measure(layers.first(layers.size() / 2)));
      RETURN_IF_ERROR(measure(layers.subspan(layers.size() / 2)));
    }
    return groups;
  }

  // The layers' errors are mostly independent, so their squares add. Those that buy least time for
  // their square go back to floats first, and halving finds how many must.
  absl::StatusOr<Chosen> WithinError(Chosen ranked) {
    const double limit = options_.max_error.value_or(QuantizeOptions::kDefaultMaxError);
    ASSIGN_OR_RETURN(Runs actual, OutputsOf(ranked, held_out_));
    result_.error = OutputError(actual, expected_);
    if (*result_.error <= limit && !options_.measures_each_layer) return ranked;
    ASSIGN_OR_RETURN(const std::vector<LayerGroup> groups, MeasureInGroups(ranked));
    if (*result_.error <= limit) return ranked;
    std::vector<double> squares(layers_.size());
    for (const auto& [layers, error] : groups) {
      for (const size_t i : layers) squares[i] = error * error / static_cast<double>(layers.size());
    }
    std::ranges::stable_sort(ranked, std::greater(), [&](size_t i) {
      const LayerChoice& layer = result_.layers[i];
      return (QuantizesInput(i) ? layer.saving_us : layer.float_us) / (squares[i] + 1e-12);
    });
    Chosen best;
    result_.error = 0;
    size_t within = 0;
    for (size_t beyond = ranked.size(); beyond - within > 1;) {
      Report("the error's bound", ranked.size() - (beyond - within), ranked.size());
      const size_t count = (within + beyond) / 2;
      Chosen trial(ranked.begin(), ranked.begin() + count);
      std::ranges::sort(trial);
      ASSIGN_OR_RETURN(trial, ThoseWorthIt(trial));
      ASSIGN_OR_RETURN(actual, OutputsOf(trial, held_out_));
      const double error = OutputError(actual, expected_);
      (error <= limit ? within : beyond) = count;
      if (error <= limit) best = trial, result_.error = error;
    }
    for (size_t i = within; i < ranked.size(); ++i)
      result_.layers[ranked[i]].reason = "it adds too much error for what it saves";
    return best;
  }

  static constexpr size_t kHeldOutEvery = 4;

  Model model_;
  const Graph original_;
  const QuantizeOptions& options_;
  Notes& notes_;
  const ModelFormat format_;
  const bool has_integer_activations_;
  QuantizedForm form_;
  ExecutionOptions execution_;
  ShapeMap shapes_;
  int64_t most_bytes_ = 0;  // Of the file that is written.
  Runs observed_, held_out_;
  Runs expected_;              // The outputs of the held-out runs in floats.
  double float_total_us_ = 0;  // In the price that chooses.
  std::vector<Layer> layers_;
  std::map<std::string, size_t> index_of_;
  std::map<const Value*, TensorStatistics> statistics_;
  std::map<const Value*, SecondMoments> moments_;
  QuantizedModel result_;
};

}  // namespace

absl::StatusOr<QuantizedModel> QuantizeModel(Model model, const QuantizeOptions& options,
                                             Notes& notes) {
  if (options.max_error && !(*options.max_error > 0))
    return Invalid("the largest error must be above 0");
  if (IsTrainingStep(model.graph)) return Unsupported("a training step cannot be quantized");
  if (options.max_error && !options.data) return Invalid("an error can only be bounded on data");
  if (options.weights.block < 8 || options.weights.block % 8 != 0)
    return Invalid("a block must be a multiple of 8 weights");
  if (options.target == Target::kCuda || options.device.card)
    return Unsupported("quantizing is priced only for a CPU");
  const Source& source = model.graph.source;
  if (!source.missing_weights.empty())
    return Invalid("it cannot be quantized without its weights: ", source.missing_weights);
  QuantizeOptions chosen = options;
  if (!source.dialect.is_written) chosen.target = Target::kCpu;
  return ModelQuantizer(std::move(model), chosen, notes).Run();
}

}  // namespace grapnel
