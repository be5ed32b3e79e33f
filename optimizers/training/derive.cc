#include "optimizers/training/derive.h"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/status.h"
#include "base/text.h"
#include "graph/editing/backward.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"
#include "optimizers/pipeline.h"

namespace grapnel {
namespace {

// The name that its file gives a value.
std::string NameInFile(const Value& value) {
  return TensorName::Parse(value.aliases.empty() ? value.name() : value.aliases.front()).ToString();
}

bool MatchesPattern(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

class StepDeriver {
 public:
  StepDeriver(const Graph& forward, const TrainingOptions& options)
      : forward_(forward), options_(options) {}

  absl::StatusOr<Graph> Derive(const ShapeMap& shapes) && {
    ASSIGN_OR_RETURN(step_, Specialize(forward_, shapes, {}));
    RETURN_IF_ERROR(LiftWeights());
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
  // The values from which a gradient could come back.
  absl::StatusOr<absl::flat_hash_set<const Value*>> ValuesThatMatter() const {
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(step_));
    absl::flat_hash_set<const Value*> matter;
    for (const Node* node : std::views::reverse(order)) {
      bool is_reached = node->Is<op::Output>();
      for (int i = 0; i < node->output_count(); ++i) is_reached |= matter.contains(node->output(i));
      for (int i = 0; is_reached && i < std::ssize(node->inputs()); ++i) {
        if (PassesGradient(*node, i)) matter.insert(node->input(i));
      }
    }
    return matter;
  }

  // A weight is a real tensor of the file with at least one axis. Bodies hold copies of small
  // ones, which are known by the memory that they share. One that was made an input has its value
  // as a default, and is found in the same way.
  absl::Status LiftWeights() {
    absl::flat_hash_map<const char*, std::vector<Value*>> copies;
    ASSIGN_OR_RETURN(const auto matter, ValuesThatMatter());
    for (const Node* node : step_.NodesOf<op::Constant>()) {
      if (matter.contains(node->output()))
        copies[node->As<op::Constant>()->value.bytes().view.data()].push_back(node->output());
    }
    std::set<std::string> unused_patterns(options_.frozen.begin(), options_.frozen.end());
    std::string example;
    for (const Node* node : forward_.NodesOf<op::Constant>()) {
      const op::Constant& stored = *node->As<op::Constant>();
      const Tensor& tensor = stored.value;
      if (stored.is_literal || !IsFloat(tensor.dtype()) || tensor.dims().empty() ||
          tensor.elements() == 0)
        continue;
      const std::vector<Use>& uses = node->output()->uses();
      const auto* fed = uses.size() == 1 ? uses[0].node->As<op::Input>() : nullptr;
      const std::string name = fed != nullptr ? fed->tensor : NameInFile(*node->output());
      bool is_frozen = false;
      for (const std::string& pattern : options_.frozen) {
        if (MatchesPattern(pattern, name)) is_frozen = true, unused_patterns.erase(pattern);
      }
      std::vector<Value*> readers = std::move(copies[tensor.bytes().view.data()]);
      // Two of a file's tensors may lie in the same place, and are two weights even so.
      for (Value* other : std::exchange(readers, {})) {
        const bool is_anothers = other->node()->name() != node->name() &&
                                 forward_.Find(other->node()->name()) != nullptr;
        (is_anothers ? copies[tensor.bytes().view.data()] : readers).push_back(other);
      }
      if (readers.empty()) continue;
      if (example.empty()) example = name;
      if (!is_frozen) RETURN_IF_ERROR(Lift(name, tensor, readers));
    }
    if (!unused_patterns.empty()) {
      return Invalid("no weight's name matches ", Quoted(*unused_patterns.begin()),
                     example.empty() ? "" : "; they are named like " + Quoted(example));
    }
    if (weights_.empty())
      return Invalid("it has no weights to train", example.empty() ? "" : ", since all are frozen");
    return step_.Reinfer();
  }

  // An optimizer updates a master copy in f32, since most steps are too small for 16 bits.
  absl::Status Lift(const std::string& name, Tensor value, const std::vector<Value*>& readers) {
    const DType dtype = value.dtype();
    if (options_.optimizer && IsHalf(dtype)) {
      ASSIGN_OR_RETURN(value, value.stripped()
                                  ? Tensor::Stripped(DType::kF32, value.dims())
                                  : Tensor::FromReals(DType::kF32, value.dims(), value.ToReals()));
    }
    ASSIGN_OR_RETURN(Value * weight, AddInput(name, value.type(), Part::kWeight,
                                              step_.AddConstant(name + "/stored", value)));
    Builder build(step_, name);
    Value* read = build.Cast(weight, dtype);
    RETURN_IF_ERROR(build.status());
    for (Value* constant : readers) {
      step_.ReplaceAllUses(constant, read);
      step_.RemoveIfUnused(constant->node());
    }
    step_.Rename(weight->node(), name);
    weights_.push_back(weight);
    return absl::OkStatus();
  }

  absl::StatusOr<Value*> AddInput(const std::string& name, const Type& type, Part part,
                                  Value* standard = nullptr) {
    if (!input_names_.insert(name).second || FindInput(step_, name, /*search=*/false) != nullptr)
      return Invalid("the step needs an input named ", Quoted(name), ", and that name is taken");
    ASSIGN_OR_RETURN(const Node* node,
                     step_.Add(name, op::Input{.tensor = name, .type = type, .part = part},
                               standard != nullptr ? Values{standard} : Values()));
    return node->output();
  }

  absl::Status Give(const std::string& name, Value* value, Part part) {
    if (!output_names_.insert(name).second)
      return Invalid("the step needs an output named ", Quoted(name), ", and that name is taken");
    return step_.Add("^" + name, op::Output{name, part}, {value}).status();
  }

  absl::Status AddGradients() {
    ASSIGN_OR_RETURN(std::vector<Node*> order, TopologicalOrder(step_));
    Backpropagation backward(step_, std::move(order), weights_);
    for (const Node* output : step_.NodesOf<op::Output>()) {
      const std::string& name = output->As<op::Output>()->tensor;
      output_names_.insert(name);
      if (output->inputs().empty() || !PassesGradient(*output, 0)) continue;
      Value* y = output->input(0);
      if (y->dtype() == DType::kUnknown)
        return Unsupported(y->node()->Label(), ": it has no gradient");
      ArrayBuilder build(step_, name + ".grad");
      const Expr sizes = build.Of(y).Sizes();
      ASSIGN_OR_RETURN(Value * seed, AddInput(name + ".grad", y->facts.type.KnownPart(),
                                              Part::kData, build.Fill(sizes, y->dtype(), 1)));
      backward.Add(y, build.Of(seed).Reshape({sizes}));
      RETURN_IF_ERROR(build.status());
    }
    RETURN_IF_ERROR(backward.Run());
    for (Value* weight : weights_) {
      const std::string name = weight->node()->As<op::Input>()->tensor;
      ArrayBuilder build(step_, name + ".grad");
      const Expr sizes = build.Indices(weight->shape().sizes());
      Value* found = backward.GradientOf(weight);
      Value* gradient = found != nullptr ? build.Of(found).Reshape({sizes})
                                         : build.Fill(sizes, weight->dtype(), 0);
      RETURN_IF_ERROR(build.status());
      RETURN_IF_ERROR(Give(name + ".grad", gradient, Part::kGradient));
      if (options_.optimizer) RETURN_IF_ERROR(AddUpdate(name, weight, gradient));
    }
    return absl::OkStatus();
  }

  absl::Status AddSharedState() {
    constexpr double kDefaultRate = 1e-3;
    const Type number{DType::kF32, Shape::Scalar()};
    ASSIGN_OR_RETURN(rate_, AddInput("learning_rate", number, Part::kWeight,
                                     step_.AddConstant("default_rate",
                                                       Tensor::Scalar(DType::kF32, kDefaultRate))));
    if (options_.optimizer != UpdateRule::kAdam) return absl::OkStatus();
    ASSIGN_OR_RETURN(Value * done, AddInput("steps", number, Part::kState));
    step_count_ = Builder(step_, "steps").Binary(BinaryKind::kAdd, done, 1.0);
    return Give("steps.next", step_count_, Part::kState);
  }

  absl::Status AddUpdate(const std::string& name, Value* weight, Value* gradient) {
    if (rate_ == nullptr) RETURN_IF_ERROR(AddSharedState());
    const op::Update update{*options_.optimizer};
    Builder build(step_, name);
    Values operands = {weight, gradient, build.Cast(rate_, weight->dtype())};
    std::vector<std::string> names = {name, name + ".velocity", name + ".mean_square"};
    names.resize(1 + update.states());
    for (size_t i = 1; i < names.size(); ++i) {
      ASSIGN_OR_RETURN(operands.emplace_back(),
                       AddInput(names[i], weight->facts.type, Part::kState));
    }
    if (step_count_ != nullptr) operands.push_back(build.Cast(step_count_, weight->dtype()));
    const Node* node = build.AddNode("update", update, operands);
    RETURN_IF_ERROR(build.status());
    for (size_t i = 0; i < names.size(); ++i)
      RETURN_IF_ERROR(
          Give(names[i] + ".next", node->output(i), i == 0 ? Part::kWeight : Part::kState));
    return absl::OkStatus();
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
  Value *rate_ = nullptr, *step_count_ = nullptr;
  std::set<std::string> input_names_, output_names_;
};

}  // namespace

absl::StatusOr<Graph> DeriveStep(const Graph& forward, const ShapeMap& shapes,
                                 const TrainingOptions& options) {
  if (IsTrainingStep(forward)) return Invalid("it is a training step already");
  absl::StatusOr<Graph> step = StepDeriver(forward, options).Derive({});
  if (absl::IsUnimplemented(step.status()) && !shapes.empty())
    step = StepDeriver(forward, options).Derive(shapes);
  return Within(std::move(step), "deriving the backward pass");
}

}  // namespace grapnel
