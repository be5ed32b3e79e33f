#include "workflows/training.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "formats/huggingface/decoder.h"
#include "formats/training_form.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "workflows/runtimes.h"
#include "workflows/sharded_step.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel {
namespace {

absl::Status Derive(Model& model, const Graph& forward, TrainingOptions options) {
  ASSIGN_OR_RETURN(TrainingForm form, TrainingFormOf(forward));
  if (IsWholeDecoder(forward)) {
    // Training keeps no cache. A decoder whose weights were rewritten is taken as it is.
    absl::StatusOr<Graph> plain =
        huggingface::RebuildDecoder(forward, {.has_cache = false, .expands_latents = true});
    if (plain.ok()) form.graph = *std::move(plain);
    if (options.losses.empty() && options.fed_outputs.empty())
      options.losses = {std::string(kCrossEntropyLoss)};
  }
  options.is_trained = std::move(form.is_trained);
  options.tracks_biased_variance = form.tracks_biased_variance;
  Notes unread;
  Model sized = model.Clone();
  sized.graph = forward.Clone();
  std::erase_if(sized.shapes,
                [&](const auto& entry) { return FindInput(forward, entry.first) == nullptr; });
  ASSIGN_OR_RETURN(
      model.graph,
      DeriveStep(form.graph, ChooseShapes(sized, UnknownSizes::kAsk, unread).value_or(ShapeMap()),
                 options));
  return absl::OkStatus();
}

absl::Status KeepFetched(Graph& step, const std::vector<std::string>& fetches) {
  std::set<const Node*> kept;
  for (const std::string& name : fetches) {
    if (const Node* output = FindOutput(step, name); output != nullptr) {
      kept.insert(output);
      continue;
    }
    const std::vector<Node*> outputs = step.NodesOf<op::Output>();
    return Invalid("the step has no output ", Quoted(name), "; its outputs are named like ",
                   Quoted(outputs.front()->As<op::Output>()->tensor), " and ",
                   Quoted(outputs.back()->As<op::Output>()->tensor));
  }
  for (Node* output : step.NodesOf<op::Output>()) {
    if (!kept.contains(output)) step.RemoveIfUnused(output);
  }
  step.Prune();
  return absl::OkStatus();
}

// Feeding the gradient of another output is easily taken to leave the loss out.
void NoteUnfedLoss(const Model& step, Notes& notes) {
  std::vector<std::string> unfed;
  bool is_one_fed = false;
  for (const Node* output : step.forward->graph.NodesOf<op::Output>()) {
    const std::string seed = output->As<op::Output>()->tensor + ".grad";
    is_one_fed |= step.values.contains(seed);
    const Node* input = FindInput(step.graph, seed, /*search=*/false);
    if (!step.values.contains(seed) && input != nullptr && !IsZeroUnlessFed(*input))
      unfed.push_back(seed);
  }
  if (is_one_fed && !unfed.empty())
    notes.push_back(
        absl::StrCat("taking ", Quoted(unfed[0]), " as ones, since that output is the loss"));
}

}  // namespace

absl::StatusOr<Model> TrainingStepOf(Model model, const TrainingRequest& request) {
  RETURN_IF_ERROR(request.parallel.Validate());
  RETURN_IF_ERROR(request.options.Validate());
  const auto forward = std::make_shared<const ForwardModel>(std::move(model.graph), request);
  model.forward = forward;
  // A model without its weights is only priced, and a sharded price derives each rank's step
  // itself.
  if (IsShardedStep(model) && !forward->graph.source.missing_weights.empty()) {
    model.graph = forward->graph.Clone();
    return model;
  }
  RETURN_IF_ERROR(Derive(model, forward->graph, request.options));
  model.format = ModelFormat::kNative;
  model.nodes = model.graph.size();
  model.step_ends.clear();
  return model;
}

absl::StatusOr<Model> LoadTrainingStep(ModelRequest request, const TrainingRequest& training,
                                       Notes& notes) {
  decltype(request.feeds) step_feeds;
  std::vector<std::string> step_fetches;
  request.complete = [&, complete = std::move(request.complete)](Graph& graph,
                                                                 ModelRequest& whole) {
    if (complete) RETURN_IF_ERROR(complete(graph, whole));
    const auto belongs_to_step = [&](const std::string& name) {
      const absl::StatusOr<Value*> value = FindTensor(graph, name);
      return !value.ok() || (*value)->node()->Is<op::Constant>();
    };
    for (auto& feed : std::exchange(whole.feeds, {}))
      (belongs_to_step(feed.first) ? step_feeds : whole.feeds).push_back(std::move(feed));
    // Saving one of a model's outputs does not take the others out of its loss.
    const std::vector<std::string> fetches = whole.fetches;
    if (std::erase_if(whole.fetches, belongs_to_step) > 0 || !training.options.losses.empty())
      step_fetches = fetches;
    if (!step_fetches.empty() && std::ranges::all_of(whole.fetches, [&](const std::string& name) {
          return FindOutput(graph, name);
        }))
      whole.fetches.clear();
    return absl::OkStatus();
  };
  const std::string path = request.path;
  ASSIGN_OR_RETURN(Model forward, LoadModel(std::move(request), notes));
  const auto finish = [&]() -> absl::StatusOr<Model> {
    TrainingRequest seeded = training;
    for (const auto& [name, given] : step_feeds) {
      if (name.ends_with(".grad"))
        seeded.options.fed_outputs.emplace_back(absl::StripSuffix(name, ".grad"));
    }
    ASSIGN_OR_RETURN(Model step, TrainingStepOf(std::move(forward), seeded));
    for (const auto& [name, given] : step_feeds) RETURN_IF_ERROR(SetFeed(step, name, given));
    NoteUnfedLoss(step, notes);
    if (!step_fetches.empty()) RETURN_IF_ERROR(KeepFetched(step.graph, step_fetches));
    RETURN_IF_ERROR(CheckFeeds(step));
    return step;
  };
  return Within(finish(), Printable(path));
}

absl::Status CheckLossIsChosen(const std::vector<Node*>& inputs, const ShapeMap& fed) {
  std::vector<std::string> choices;
  bool is_chosen = false;
  for (const Node* input : inputs) {
    if (PartOf(*input) != Part::kGradient || !input->used()) continue;
    const std::string& name = input->As<op::Input>()->tensor;
    is_chosen |= fed.contains(name);
    choices.emplace_back(absl::StripSuffix(name, ".grad"));
  }
  if (is_chosen || choices.empty()) return absl::OkStatus();
  const std::string example = choices.front();
  for (std::string& choice : choices) choice = Quoted(choice);
  return Invalid("which output is the loss: ", absl::StrJoin(choices, " or "),
                 "? Name it, as in --loss ", ShellWord(example), ", or feed its gradient, as ",
                 Quoted(example + ".grad"));
}

absl::Status DeriveAsPyTorchWould(Model& model) {
  if (!model.forward || !HasHandWrittenAttention(model.forward->graph)) return absl::OkStatus();
  TrainingOptions options = model.forward->request.options;
  options.fuses_attention = false;
  return Derive(model, model.forward->graph, options);
}

}  // namespace grapnel
