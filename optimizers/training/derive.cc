#include "optimizers/training/derive.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/editing/backward.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"
#include "optimizers/pipeline.h"
#include "optimizers/training/adapters.h"
#include "optimizers/training/losses.h"
#include "optimizers/training/running_statistics.h"
#include "optimizers/training/stored_tensors.h"
#include "optimizers/training/straight_through.h"
#include "optimizers/training/token_loss.h"
#include "optimizers/training/updates.h"

namespace grapnel {
namespace {

bool MatchesPattern(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

class StepDeriver {
 public:
  StepDeriver(const Graph& forward, const TrainingOptions& options)
      : forward_(forward), options_(options) {}

  absl::StatusOr<Graph> Derive(const ShapeMap& shapes) && {
    ASSIGN_OR_RETURN(step_, Specialize(forward_, shapes, {}));
    if (options_.lora_rank > 0) {
      ASSIGN_OR_RETURN(adapters_, AddAdapters(step_, options_.lora_rank));
    }
    RETURN_IF_ERROR(PassGradientsThroughQuantization(step_));
    std::vector<StoredTensor> stored = StoredTensorsOf(forward_, step_);
    for (const Node* adapter : adapters_)
      stored.push_back(
          {adapter->name(), adapter, adapter->As<op::Constant>()->value, {adapter->output()}});
    if (AsksForTokenLoss(step_, options_)) RETURN_IF_ERROR(AddTokenLoss(step_));
    RETURN_IF_ERROR(LiftState(stored));
    RETURN_IF_ERROR(LiftWeights(stored));
    // Decisions are priced on a fixed device, so that a step is the same on any host.
    PipelineOptions pipeline{.target = Target::kCpu,
                             .device = {"any", 200, 100, 40, 1, 1, false, 8}};
    pipeline.stage = Stage::kBeforeGradients;
    pipeline.fuses_attention = options_.fuses_attention;
    RETURN_IF_ERROR(RunPipeline(step_, pipeline).status());
    RETURN_IF_ERROR(AddGradients());
    step_.Prune();
    RETURN_IF_ERROR(RestoreUnreadInputs());
    // Verification pairs values by these names.
    for (const Node* node : step_.nodes()) {
      for (int i = 0; i < node->output_count(); ++i) {
        if (node->output(i)->aliases.empty())
          node->output(i)->aliases.push_back(node->output(i)->name());
      }
    }
    return std::move(step_);
  }

 private:
  // A stored tensor is state if the model gives its next value, or a batch norm updates it.
  absl::Status LiftState(std::vector<StoredTensor>& stored) {
    ASSIGN_OR_RETURN(const auto updated,
                     AdvanceRunningStatistics(step_, stored, options_.tracks_biased_variance));
    for (const StoredTensor& tensor : stored) {
      const std::string name = tensor.name + ".next";
      if (Node* given = FindOutput(step_, name); given != nullptr) {
        step_.SetOp(given, op::Output{name, Part::kState});
      } else if (const auto next = updated.find(&tensor); next != updated.end()) {
        RETURN_IF_ERROR(boundary_.Give(name, next->second, Part::kState));
      }
    }
    for (StoredTensor& tensor : stored) {
      if (!tensor.copies.empty() && FindOutput(step_, tensor.name + ".next") != nullptr)
        RETURN_IF_ERROR(Lift(tensor, tensor.value, Part::kState).status());
    }
    return absl::OkStatus();
  }

  // Unless its file says otherwise, a weight is a real tensor with at least one axis.
  absl::Status LiftWeights(std::vector<StoredTensor>& stored) {
    Values results;
    for (const Node* output : ResultsOfModel(step_)) results.push_back(output->input(0));
    ASSIGN_OR_RETURN(const auto reached, ValuesTrainedBy(step_, results));
    std::set<std::string> unused_patterns(options_.frozen.begin(), options_.frozen.end());
    std::string example;
    for (StoredTensor& tensor : stored) {
      const auto stated = options_.is_trained.find(tensor.node->name());
      const bool is_stated = stated != options_.is_trained.end();
      if (!IsFloat(tensor.value.dtype()) || (!is_stated && tensor.value.dims().empty())) continue;
      bool is_frozen = adapters_.empty() ? is_stated && !stated->second
                                         : std::ranges::count(adapters_, tensor.node) == 0;
      for (const std::string& pattern : options_.frozen) {
        if (MatchesPattern(pattern, tensor.name)) is_frozen = true, unused_patterns.erase(pattern);
      }
      if (std::ranges::none_of(tensor.copies,
                               [&](const Value* copy) { return reached.contains(copy); }))
        continue;
      if (example.empty()) example = tensor.name;
      if (!is_frozen) RETURN_IF_ERROR(LiftWeight(tensor));
    }
    if (!unused_patterns.empty()) {
      return Invalid("no weight's name matches ", Quoted(*unused_patterns.begin()),
                     example.empty() ? "" : "; they are named like " + Quoted(example));
    }
    if (weights_.empty() && options_.received.empty())
      return Invalid("it has no weights to train", example.empty() ? "" : ", since all are frozen");
    return step_.Reinfer();
  }

  // An optimizer updates a master copy in f32, since most steps are too small for 16 bits.
  absl::Status LiftWeight(StoredTensor& tensor) {
    Tensor value = tensor.value;
    if (options_.optimizer && IsHalf(value.dtype())) {
      ASSIGN_OR_RETURN(value, value.stripped()
                                  ? Tensor::Stripped(DType::kF32, value.dims())
                                  : Tensor::FromReals(DType::kF32, value.dims(), value.ToReals()));
    }
    ASSIGN_OR_RETURN(weights_.emplace_back(), Lift(tensor, value, Part::kWeight));
    return absl::OkStatus();
  }

  // Replaces the tensor's copies with an input, whose default is `value`.
  absl::StatusOr<Value*> Lift(StoredTensor& tensor, const Tensor& value, Part part) {
    const std::string& name = tensor.name;
    ASSIGN_OR_RETURN(Value * input, boundary_.AddInput(name, value.type(), part,
                                                       step_.AddConstant(name + "/stored", value)));
    Builder build(step_, name);
    Value* read = build.Cast(input, tensor.value.dtype());
    RETURN_IF_ERROR(build.status());
    for (Value* constant : std::exchange(tensor.copies, {})) {
      step_.ReplaceAllUses(constant, read);
      step_.RemoveIfUnused(constant->node());
    }
    step_.Rename(input->node(), name);
    return input;
  }

  absl::Status AddSeed(const Seed& seed, Backpropagation& backward) {
    const std::string name = seed.output->As<op::Output>()->tensor + ".grad";
    Value* y = seed.output->input(0);
    if (y->dtype() == DType::kUnknown)
      return Unsupported(y->node()->Label(), ": it has no gradient");
    ArrayBuilder build(step_, name);
    const Expr sizes = build.Of(y).Sizes();
    ASSIGN_OR_RETURN(
        Value * dy,
        boundary_.AddInput(name, y->facts.type.KnownPart(),
                           seed.role == Seed::kPossibleLoss ? Part::kGradient : Part::kData,
                           build.Fill(sizes, y->dtype(), seed.role == Seed::kOther ? 0 : 1)));
    backward.Add(y, build.Of(dy).Reshape({sizes}));
    return build.status();
  }

  absl::Status AddGradients() {
    ASSIGN_OR_RETURN(std::vector<Node*> order, TopologicalOrder(step_));
    Values sources = weights_;
    for (const std::string& name : options_.received) {
      const Node* input = FindInput(step_, name);
      if (input != nullptr && IsFloat(input->output()->dtype())) sources.push_back(input->output());
    }
    Backpropagation backward(step_, std::move(order), sources);
    boundary_.ReserveOutputNames();
    ASSIGN_OR_RETURN(const std::vector<Seed> seeds, ChooseSeeds(step_, backward, options_));
    for (const Seed& seed : seeds) RETURN_IF_ERROR(AddSeed(seed, backward));
    RETURN_IF_ERROR(backward.Run());
    std::vector<WeightAndGradient> trained;
    for (Value* weight : sources) {
      const std::string name = weight->node()->As<op::Input>()->tensor;
      ArrayBuilder build(step_, name + ".grad");
      const Expr sizes = weight->shape().is_static() ? build.Indices(weight->shape().sizes())
                                                     : build.Of(weight).Sizes();
      Value* found = backward.GradientOf(weight);
      Value* gradient = found != nullptr ? build.Of(found).Reshape({sizes})
                                         : build.Fill(sizes, weight->dtype(), 0);
      RETURN_IF_ERROR(build.status());
      RETURN_IF_ERROR(boundary_.Give(name + ".grad", gradient, Part::kGradient));
      if (PartOf(*weight->node()) == Part::kWeight) trained.push_back({name, weight, gradient});
    }
    return options_.optimizer ? AddUpdates(boundary_, trained, options_) : absl::OkStatus();
  }

  // Specializing drops them, but callers may still feed them.
  absl::Status RestoreUnreadInputs() {
    for (const Node* input : forward_.NodesOf<op::Input>()) {
      if (input->inputs().empty() && FindInput(step_, input->As<op::Input>()->tensor) == nullptr)
        RETURN_IF_ERROR(step_.Add(input->name(), input->op()).status());
    }
    return absl::OkStatus();
  }

  const Graph& forward_;
  const TrainingOptions& options_;
  Graph step_;
  Values weights_;
  StepBoundary boundary_{step_};
  std::vector<Node*> adapters_;
};

}  // namespace

absl::Status TrainingOptions::SetOptimizer(std::string_view name) {
  constexpr double kDecayOfAdamW = 0.01;
  optimizer = name == "adamw" ? UpdateRule::kAdam : EnumNamed<UpdateRule>(name);
  if (!optimizer)
    return Invalid("the optimizer ", Quoted(name), " is not sgd, momentum, adam or adamw");
  if (name == "adamw" && weight_decay == 0) weight_decay = kDecayOfAdamW;
  return absl::OkStatus();
}

absl::Status TrainingOptions::Validate() const {
  constexpr int64_t kLargestRank = 1 << 16;
  for (const auto& [what, number] :
       {std::pair{"weight decay", weight_decay}, {"gradient clipping", max_gradient_norm}}) {
    if (!(number >= 0) || !std::isfinite(number))
      return Invalid(what, " needs a finite number that is not negative");
    if (number > 0 && !optimizer) return Invalid(what, " needs an optimizer");
  }
  if (lora_rank < 0 || lora_rank > kLargestRank)
    return Invalid("the rank of the adapters must be from 1 to ", kLargestRank);
  return absl::OkStatus();
}

op::Update UpdateOf(const TrainingOptions& options) {
  return {.rule = *options.optimizer, .weight_decay = static_cast<float>(options.weight_decay)};
}

absl::StatusOr<Graph> DeriveStep(const Graph& forward, const ShapeMap& shapes,
                                 const TrainingOptions& options) {
  if (IsTrainingStep(forward)) return Invalid("it is a training step already");
  RETURN_IF_ERROR(options.Validate());
  absl::StatusOr<Graph> step = StepDeriver(forward, options).Derive({});
  if (absl::IsUnimplemented(step.status()) && !shapes.empty())
    step = StepDeriver(forward, options).Derive(shapes);
  return Within(std::move(step), "deriving the backward pass");
}

bool IsZeroUnlessFed(const Node& input) {
  const Node* standard = input.inputs().empty() ? nullptr : input.input(0)->node();
  return standard != nullptr && standard->Is<op::Fill>() &&
         standard->input(1)->facts.KnownScalar() == 0;
}

}  // namespace grapnel
