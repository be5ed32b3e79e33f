#include "workflows/quantize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/estimator.h"
#include "formats/files.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "plan/schedule.h"
#include "workflows/input_shapes.h"
#include "workflows/samples.h"

namespace grapnel {
namespace {

using Runs = std::vector<TensorMap>;
using Chosen = std::vector<size_t>;  // Layers, in ascending order.

double RelativeError(const Runs& actual, const Runs& expected) {
  double worst = 0;
  for (const auto& [name, first] : expected[0]) {
    double squares = 0, sum = 0, errors = 0, count = 0;
    for (size_t run = 0; run < actual.size() && IsFloat(first.dtype()); ++run) {
      const std::vector<double> got = actual[run].at(name).ToReals(),
                                wanted = expected[run].at(name).ToReals();
      if (got.size() != wanted.size()) return INFINITY;
      for (size_t i = 0; i < got.size(); ++i) {
        if (!std::isfinite(wanted[i])) continue;
        squares += wanted[i] * wanted[i], sum += wanted[i], ++count;
        errors += std::isfinite(got[i]) ? (got[i] - wanted[i]) * (got[i] - wanted[i]) : INFINITY;
      }
    }
    // An output that hardly varies is judged against its size.
    if (errors > 0)
      worst = std::max(worst,
                       std::sqrt(errors / std::max(squares - sum * sum / count, 1e-4 * squares)));
    // Labels and indices are right or wrong.
    double wrong = 0, labels = 0;
    for (size_t run = 0; run < actual.size() && !IsFloat(first.dtype()); ++run) {
      const Ints got = actual[run].at(name).ToInts(), wanted = expected[run].at(name).ToInts();
      for (size_t i = 0; i < wanted.size(); ++i)
        wrong += got.size() != wanted.size() || got[i] != wanted[i], ++labels;
    }
    if (wrong > 0) worst = std::max(worst, wrong / labels);
  }
  return worst;
}

class ModelQuantizer {
 public:
  ModelQuantizer(Model model, const QuantizeOptions& options, Notes& notes)
      : model_(std::move(model)),
        options_(options),
        notes_(notes),
        has_integer_activations_(options.data && options.quantizes_activations &&
                                 options.weights.dtype == DType::kI8),
        form_{.suits_other_runtimes = options.target == Target::kStandard} {
    execution_.session.threads = options.threads;
  }

  absl::StatusOr<QuantizedModel> Run() && {
    RETURN_IF_ERROR(Prepare());
    if (options_.data) RETURN_IF_ERROR(Observe());
    for (size_t i = 0; i < layers_.size(); ++i) {
      Report("weights", i, layers_.size());
      const auto input = statistics_.find(layers_[i].node->input(0));
      RETURN_IF_ERROR(QuantizeWeights(layers_[i], options_.weights,
                                      input != statistics_.end() ? &input->second : nullptr));
    }
    ASSIGN_OR_RETURN(const Price floats, PriceOf({}));
    result_.float_us = floats.total_us;
    for (size_t i = 0; i < layers_.size(); ++i) result_.layers[i].float_us = floats.layer_us[i];
    Chosen chosen;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (!has_integer_activations_ || form_.ranges.contains(layers_[i].node->input(0)))
        chosen.push_back(i);
    }
    ASSIGN_OR_RETURN(chosen, ThoseThatPay(chosen));
    if (options_.data) {
      ASSIGN_OR_RETURN(chosen, WithinError(chosen));
    }
    for (const size_t i : chosen)
      result_.layers[i].is_quantized = true, result_.layers[i].reason.clear();
    if (chosen.empty()) notes_.emplace_back("no layer was quantized; --explain says why");
    ASSIGN_OR_RETURN(const Price quantized, PriceOf(chosen));
    result_.quantized_us = quantized.total_us;
    result_.priced_shapes = shapes_;
    ASSIGN_OR_RETURN(result_.graph, With(chosen));
    result_.float_weight_bytes = WeightBytes(model_.graph);
    result_.quantized_weight_bytes = WeightBytes(result_.graph);
    if (options_.target != Target::kStandard)
      RETURN_IF_ERROR(OptimizeToRun(result_.graph, options_.device, execution_,
                                    model_.extensions.rules, shapes_)
                          .status());
    return std::move(result_);
  }

 private:
  void Report(std::string_view stage, size_t done, size_t total) const {
    if (options_.progress)
      options_.progress(stage, static_cast<int64_t>(done), static_cast<int64_t>(total));
  }

  absl::Status Prepare() {
    constexpr size_t kHeldOutEvery = 4, kMostHeldOut = 64;
    if (options_.data) {
      ASSIGN_OR_RETURN(const Runs runs, SplitIntoRuns(model_, *options_.data));
      if (runs.size() < kHeldOutEvery)
        return Invalid("the data has samples for ", runs.size(), " runs, and at least ",
                       kHeldOutEvery, " are needed: one in ", kHeldOutEvery,
                       " is held out to measure the error");
      for (size_t i = 0; i < runs.size(); ++i)
        (i % kHeldOutEvery == kHeldOutEvery - 1 && held_out_.size() < kMostHeldOut ? held_out_
                                                                                   : observed_)
            .push_back(runs[i]);
      result_.range_runs = std::ssize(observed_), result_.held_out_runs = std::ssize(held_out_);
      // Prices are at the samples' sizes, unless the user gave others.
      if (model_.dims.empty()) model_.shapes.merge(ShapesOf(runs[0]));
    }
    ASSIGN_OR_RETURN(shapes_, ChooseShapes(model_, UnknownSizes::kAssume, notes_));
    if (options_.target == Target::kStandard)
      RETURN_IF_ERROR(AllowQuantizedOps(model_.graph, options_.weights.dtype));
    // Batch norms are folded first, since their scales belong in the weights' own.
    RETURN_IF_ERROR(
        RunPipeline(model_.graph, {.device = options_.device, .host = model_.extensions.rules})
            .status());
    ASSIGN_OR_RETURN(layers_, FindLayers(model_.graph, /*only_matmuls=*/!has_integer_activations_));
    if (layers_.empty())
      return Invalid("it has no ", has_integer_activations_ ? "convolution or " : "",
                     "matmul with constant f32 weights to quantize");
    for (const Layer& layer : layers_) {
      index_of_[layer.node->name()] = result_.layers.size();
      result_.layers.push_back({(layer.bias != nullptr ? layer.bias : layer.node)->name(),
                                OpName(layer.node->op()), false, "its input is not finite"});
    }
    result_.arithmetic = has_integer_activations_               ? "int8"
                         : options_.weights.dtype == DType::kI8 ? "int8 weights"
                                                                : "int4 weights";
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Session>> SessionFor(const Graph& graph) const {
    ASSIGN_OR_RETURN(Graph sized, Specialize(graph, ShapesOf(observed_[0]), model_.values));
    std::vector<Decision> unread;
    return Compile(std::move(sized), model_.extensions, execution_, unread);
  }

  absl::Status Observe() {
    Graph probed = model_.graph.Clone();
    std::map<std::string, TensorStatistics*> probes;
    const auto probe = [&](const Value* value, int axis) {
      const auto [entry, is_new] = statistics_.try_emplace(value, axis);
      if (!is_new) return absl::OkStatus();
      const std::string name = "^range " + value->name();
      probes[name] = &entry->second;
      return AddOutput(probed, name, probed.Find(value->node()->name())->output(value->index()));
    };
    for (const Layer& layer : layers_)
      RETURN_IF_ERROR(probe(layer.node->input(0), layer.input_axis()));
    for (const Layer& layer : layers_) {
      if (form_.suits_other_runtimes && layer.node->Is<op::Conv>())
        RETURN_IF_ERROR(probe(layer.result, layer.input_axis()));
    }
    ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, SessionFor(probed));
    const size_t total = observed_.size() * (has_integer_activations_ ? 2 : 1);
    for (size_t i = 0; i < total; ++i) {
      Report("ranges", i, total);
      ASSIGN_OR_RETURN(const TensorMap values, session->Run(observed_[i % observed_.size()]));
      for (const auto& [name, statistics] : probes)
        i < observed_.size() ? statistics->Bound(values.at(name))
                             : statistics->Count(values.at(name));
    }
    std::erase_if(statistics_, [](const auto& entry) { return !entry.second.is_finite(); });
    if (statistics_.empty())
      return Invalid("on these samples, every layer's input has a NaN or an infinity");
    for (const auto& [value, statistics] : statistics_) {
      if (has_integer_activations_) form_.ranges[value] = statistics.BestRange();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> With(const Chosen& chosen) const {
    std::vector<const Layer*> layers;
    for (const size_t i : chosen) layers.push_back(&layers_[i]);
    return WithQuantizedLayers(model_.graph, layers, form_);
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
  absl::StatusOr<Price> PriceOf(const Chosen& chosen) const {
    ASSIGN_OR_RETURN(Graph graph, With(chosen));
    ASSIGN_OR_RETURN(graph, SpecializeToPrice(graph, shapes_, model_.values, {model_.trips}));
    RETURN_IF_ERROR(
        OptimizeToRun(graph, options_.device, execution_, model_.extensions.rules).status());
    ASSIGN_OR_RETURN(const GraphCost cost,
                     Estimator(options_.device, Estimator::kAssume).Price(graph));
    Price price{cost.time_us, std::vector<double>(layers_.size())};
    for (const auto& [node, node_cost] : cost.nodes) {
      std::set<size_t> owners;
      for (const std::string& name :
           node->notes.replaced.empty() ? std::vector{node->name()} : node->notes.replaced) {
        // A product writes its reader's quantized input for next to nothing.
        const std::optional<size_t> owner = LayerBehind(name);
        if (owner && (owners.empty() || !absl::StrContains(name, "quantize")))
          owners.insert(*owner);
      }
      for (const size_t owner : owners)
        price.layer_us[owner] += node_cost.time_us / static_cast<double>(owners.size());
    }
    return price;
  }

  // A layer that goes back to floats leaves its neighbours with conversions, so this repeats.
  absl::StatusOr<Chosen> ThoseThatPay(Chosen chosen) {
    constexpr int kRounds = 4;
    // Narrow weights are also wanted for their size, and at many rows cost about what floats do.
    const double allowance = has_integer_activations_ ? 1 : 1.1;
    Chosen best;
    double best_us = result_.float_us * allowance;
    for (int round = 0; round < kRounds && !chosen.empty(); ++round) {
      Report("prices", round, kRounds);
      ASSIGN_OR_RETURN(const Price price, PriceOf(chosen));
      if (price.total_us < best_us) best = chosen, best_us = price.total_us;
      for (const size_t i : chosen) {
        result_.layers[i].saving_us = result_.layers[i].float_us - price.layer_us[i];
        result_.layers[i].reason = "it is not predicted to be faster";
      }
      if (std::erase_if(chosen, [&](size_t i) {
            return price.layer_us[i] >= result_.layers[i].float_us * allowance;
          }) == 0)
        break;
    }
    return best;
  }

  absl::StatusOr<Runs> OutputsOf(const Chosen& chosen, const Runs& feeds) const {
    ASSIGN_OR_RETURN(const Graph graph, With(chosen));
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

  absl::Status MeasureEachLayer(const Chosen& chosen) {
    constexpr size_t kRuns = 3;
    const Runs feeds(observed_.begin(), observed_.begin() + std::min(kRuns, observed_.size()));
    ASSIGN_OR_RETURN(const Runs expected, OutputsOf({}, feeds));
    for (size_t i = 0; i < chosen.size(); ++i) {
      Report("each layer's error", i, chosen.size());
      ASSIGN_OR_RETURN(const Runs actual, OutputsOf({chosen[i]}, feeds));
      result_.layers[chosen[i]].error = RelativeError(actual, expected);
    }
    return absl::OkStatus();
  }

  // The layers' errors are mostly independent, so their squares add. Those that buy least time for
  // their square go back to floats first, and halving finds how many must.
  absl::StatusOr<Chosen> WithinError(Chosen ranked) {
    const double limit = options_.max_error.value_or(QuantizeOptions::kDefaultMaxError);
    ASSIGN_OR_RETURN(const Runs expected, OutputsOf({}, held_out_));
    ASSIGN_OR_RETURN(Runs actual, OutputsOf(ranked, held_out_));
    result_.error = RelativeError(actual, expected);
    if (*result_.error > limit || options_.measures_each_layer)
      RETURN_IF_ERROR(MeasureEachLayer(ranked));
    if (*result_.error <= limit) return ranked;
    std::ranges::stable_sort(ranked, std::greater(), [&](size_t i) {
      const LayerChoice& layer = result_.layers[i];
      return (has_integer_activations_ ? layer.saving_us : layer.float_us) /
             (*layer.error * *layer.error + 1e-12);
    });
    Chosen best;
    result_.error = 0;
    size_t within = 0;
    for (size_t beyond = ranked.size(); beyond - within > 1;) {
      Report("the error's bound", ranked.size() - (beyond - within), ranked.size());
      const size_t count = (within + beyond) / 2;
      Chosen trial(ranked.begin(), ranked.begin() + count);
      std::ranges::sort(trial);
      ASSIGN_OR_RETURN(trial, ThoseThatPay(trial));
      ASSIGN_OR_RETURN(actual, OutputsOf(trial, held_out_));
      const double error = RelativeError(actual, expected);
      (error <= limit ? within : beyond) = count;
      if (error <= limit) best = trial, result_.error = error;
    }
    for (size_t i = within; i < ranked.size(); ++i)
      result_.layers[ranked[i]].reason = "it adds too much error for what it saves";
    return best;
  }

  Model model_;
  const QuantizeOptions& options_;
  Notes& notes_;
  const bool has_integer_activations_;
  QuantizedForm form_;
  ExecutionOptions execution_;
  ShapeMap shapes_;
  Runs observed_, held_out_;
  std::vector<Layer> layers_;
  std::map<std::string, size_t> index_of_;
  std::map<const Value*, TensorStatistics> statistics_;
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
  return ModelQuantizer(std::move(model), options, notes).Run();
}

}  // namespace grapnel
