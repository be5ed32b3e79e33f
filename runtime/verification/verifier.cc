#include "runtime/verification/verifier.h"

#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/editing/builder.h"
#include "kernels/backend.h"
#include "plan/schedule.h"
#include "runtime/verification/compare.h"

namespace grapnel {
namespace {

using Names = std::set<std::string>;

// Probes and forced values take names that no tensor of a model can have.
std::string Probe(const std::string& alias) { return "^" + alias; }

std::vector<Value*> ComputedReals(const Graph& graph) {
  std::vector<Value*> values;
  for (const Node* node : graph.nodes()) {
    for (int i = 0; i < node->output_count() && !node->Is<op::Input, op::Constant>(); ++i) {
      // A value in a branch may be dead.
      if (IsFloat(node->output(i)->dtype()) && !node->output(i)->facts.type.is_list() &&
          !node->conditional())
        values.push_back(node->output(i));
    }
  }
  return values;
}

// A copy that also outputs the values named in `probed`, and in which the readers of those named in
// `forced` read a feed instead.
absl::StatusOr<Graph> Instrument(const Graph& graph, const Names& probed, const Names& forced) {
  Graph copy = graph.Clone();
  for (Value* value : ComputedReals(copy)) {
    const auto name = std::ranges::find_if(
        value->aliases, [&](const std::string& alias) { return forced.contains(alias); });
    if (name != value->aliases.end()) {
      ASSIGN_OR_RETURN(const Node* input,
                       copy.Add("forced", op::Input{Probe(*name), value->facts.type}));
      for (const Use& use : std::vector(value->uses())) {
        if (!use.node->Is<op::Output>()) copy.SetInput(use.node, use.operand, input->output());
      }
    }
    for (const std::string& alias : value->aliases) {
      if (probed.contains(alias)) RETURN_IF_ERROR(AddOutput(copy, Probe(alias), value));
    }
  }
  return copy;
}

Graph KeepingOnly(Graph graph, const std::string& output) {
  for (Node* node : graph.NodesOf<op::Output>()) {
    if (node->As<op::Output>()->tensor != output) graph.RemoveIfUnused(node);
  }
  graph.Prune(/*keep_inputs=*/false);
  return graph;
}

// The names that equal the value behind an output, which is therefore not to be forced.
Names WithoutAliasesOf(Names names, const Graph& graph, const std::string& output) {
  for (const Node* node : graph.NodesOf<op::Output>()) {
    if (node->As<op::Output>()->tensor != output) continue;
    for (const std::string& alias : node->input(0)->aliases) names.erase(alias);
  }
  return names;
}

std::string Shown(const std::string& output) {
  return Quoted(output.substr(output.starts_with('^')));
}

// Moves each f32 element by up to 64 units in its last place, a little more than rounding does.
TensorMap Nudged(TensorMap feeds) {
  constexpr double kNudge = 0x1p-17;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a verdict must repeat.
  std::mt19937_64 random;
  std::uniform_real_distribution<double> factor(1 - kNudge, 1 + kNudge);
  for (auto& [name, tensor] : feeds) {
    if (tensor.dtype() != DType::kF32) continue;
    std::vector<double> reals = tensor.ToReals();
    for (double& real : reals) real *= factor(random);
    tensor = Tensor::FromReals(tensor.dtype(), tensor.dims(), reals);
  }
  return feeds;
}

TensorMap ReadBy(const Graph& graph, const TensorMap& feeds) {
  TensorMap read;
  for (const Node* input : graph.NodesOf<op::Input>()) {
    if (const auto fed = feeds.find(input->As<op::Input>()->tensor); fed != feeds.end())
      read.insert(*fed);
  }
  return read;
}

// Leaves to the reference kernels all that they can do.
class OnlyCustomOps : public Backend {
 public:
  explicit OnlyCustomOps(std::shared_ptr<Backend> host) : host_(std::move(host)) {}
  absl::StatusOr<Kernel> Prepare(const Problem& problem) override {
    if (Holds<op::Opaque>(problem.op)) return host_->Prepare(problem);
    return Unsupported("it is not the host's op");
  }

 private:
  std::shared_ptr<Backend> host_;
};

}  // namespace

absl::StatusOr<Verifier> Verifier::Create(const Graph& original, TensorMap feeds,
                                          VerifierOptions options) {
  Verifier verifier;
  verifier.original_ = &original;
  verifier.feeds_ = std::move(feeds);
  verifier.options_ = std::move(options);
  ASSIGN_OR_RETURN(verifier.expected_, verifier.Run(original, verifier.feeds_, BackendKind::kCpu));
  int64_t finite = 0, elements = 0;
  for (const auto& [name, expected] : verifier.expected_) {
    finite += Compare(expected, expected).finite;
    elements += expected.elements();
  }
  verifier.is_mostly_finite_ = 2 * finite >= elements;
  return verifier;
}

absl::StatusOr<TensorMap> Verifier::Run(const Graph& graph, const TensorMap& feeds,
                                        BackendKind backend, const BranchObserver& observe) const {
  // Made-up feeds may never end a loop.
  constexpr int64_t kMostTrips = 1 << 14;
  SessionOptions options{.backend = backend,
                         .threads = options_.threads,
                         .winograd = false,
                         .packs_weights = WeightBytes(graph) <= kLargeModelBytes,
                         .host_backend = options_.host_backend};
  if (options.host_backend && backend == BackendKind::kReference)
    options.host_backend = std::make_shared<OnlyCustomOps>(options.host_backend);
  ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Session::Over(graph, options));
  return session->Run(feeds, {.most_trips = kMostTrips, .observe = observe});
}

bool Verifier::IsClose(double error, DType dtype) const {
  constexpr double kTwoHalfUlps = 1.0 / 512;
  const double rounding = dtype == DType::kBf16 ? 8 * kTwoHalfUlps : kTwoHalfUlps;
  return error <= std::max(options_.tolerance, IsHalf(dtype) ? rounding : 0);
}

absl::StatusOr<Verdict> Verifier::Judge(const Graph& rewritten,
                                        const BranchObserver& observe) const {
  ASSIGN_OR_RETURN(const TensorMap actual, Run(rewritten, feeds_, BackendKind::kCpu, observe));
  Verdict verdict{Verdict::kPassed};
  bool differs = false;
  std::string overflow;
  for (const auto& [name, expected] : expected_) {
    if (!actual.contains(name)) return Invalid("it has no output ", Quoted(name));
    const Comparison comparison = Compare(actual.at(name), expected);
    differs |= !IsClose(comparison.error, expected.dtype());
    if (comparison.overflows) overflow = name;
    verdict.error = std::max(verdict.error, comparison.error);
  }
  verdict.message =
      absl::StrFormat("outputs differ by at most %.1e of their magnitude", verdict.error);
  if (differs) {
    ASSIGN_OR_RETURN(const std::optional<Verdict> by_rounding, JudgeRounding(actual));
    ASSIGN_OR_RETURN(verdict, by_rounding ? *by_rounding : JudgeRegions(rewritten, actual));
  }
  if (verdict.outcome == Verdict::kFailed) return verdict;
  if (!overflow.empty()) {
    return Verdict{Verdict::kFailed, Shown(overflow) + " was finite, and is now NaN or infinite",
                   INFINITY};
  }
  if (is_mostly_finite_) return verdict;
  return Verdict{Verdict::kSkipped,
                 "most outputs are NaN or infinite on these inputs; pass real ones with --feed"};
}

// A value that lies between two quantized numbers goes to either by its last bit, and each such
// step moves the next layer's values across more of those borders. Moving the borders of the
// original a little, each way, shows how far that alone carries its outputs.
absl::StatusOr<std::optional<Verdict>> Verifier::JudgeRounding(const TensorMap& outputs) const {
  constexpr double kShift = 0x1p-14, kMargin = 3;
  if (original_->NodesOf<op::Quantize>().empty()) return std::nullopt;
  const auto distance = [&](const TensorMap& results, const std::string& name) {
    const auto as_reals = [](const Tensor& tensor) {
      return IsByte(tensor.dtype())
                 ? Tensor::FromReals(DType::kF32, tensor.dims(), tensor.ToReals())
                 : tensor;
    };
    return Compare(as_reals(results.at(name)), as_reals(expected_.at(name))).error;
  };
  std::map<std::string, double> spreads;
  for (const double factor : {1 - kShift, 1 + kShift}) {
    Graph shifted = original_->Clone();
    for (Node* node : shifted.NodesOf<op::Quantize>()) {
      if (node->input(0)->facts.constant) continue;
      shifted.SetInput(node, 0,
                       Builder(shifted, *node).Binary(BinaryKind::kMul, node->input(0), factor));
    }
    ASSIGN_OR_RETURN(const TensorMap results, Run(shifted, feeds_, BackendKind::kCpu));
    for (const auto& [name, expected] : expected_)
      spreads[name] = std::max(spreads[name], distance(results, name));
  }
  double worst = 0, widest = 0;
  for (const auto& [name, spread] : spreads) {
    const double error = distance(outputs, name);
    if (error > std::max(options_.tolerance, kMargin * spread)) return std::nullopt;
    if (std::isfinite(error) && error > worst) worst = error, widest = spread;
  }
  return Verdict{Verdict::kPassed,
                 absl::StrFormat("outputs differ by at most %.1e of their magnitude, and the "
                                 "original's own rounding moves them by %.1e",
                                 worst, widest),
                 worst};
}

// A sum that cancels or a mask that flips may part two right kernels. Such a graph moves as far
// when its inputs are nudged, and a wrong kernel's does not.
absl::StatusOr<Verdict> Verifier::JudgeKernels(const Graph& graph, const TensorMap& feeds,
                                               const Tensor& from_cpu) const {
  ASSIGN_OR_RETURN(const TensorMap exact, Run(graph, feeds, BackendKind::kReference));
  const auto& [name, wanted] = *exact.begin();
  const Comparison comparison = Compare(from_cpu, wanted);
  const double error = comparison.error;
  if (IsClose(error, wanted.dtype()) || error <= VerifierOptions().tolerance)
    return Verdict{Verdict::kPassed};
  ASSIGN_OR_RETURN(const TensorMap nudged,
                   Run(graph, Nudged(ReadBy(graph, feeds)), BackendKind::kReference));
  if (!comparison.overflows && error <= 2 * Compare(nudged.at(name), wanted).error)
    return Verdict{Verdict::kPassed};
  return Verdict{.outcome = Verdict::kFailed,
                 .message = absl::StrFormat("the CPU kernels and the reference kernels disagree on "
                                            "%s by %.2g of its magnitude, so a kernel is at fault",
                                            Shown(name), error),
                 .error = error,
                 .blames_kernels = true};
}

absl::StatusOr<Verdict> Verifier::JudgeRegions(const Graph& rewritten,
                                               const TensorMap& outputs) const {
  Names in_original, shared;
  for (const Value* value : ComputedReals(*original_))
    in_original.insert(value->aliases.begin(), value->aliases.end());
  for (const Value* value : ComputedReals(rewritten)) {
    std::ranges::copy_if(value->aliases, std::inserter(shared, shared.end()),
                         [&](const auto& alias) { return in_original.contains(alias); });
  }
  ASSIGN_OR_RETURN(const Graph probed, Instrument(*original_, shared, {}));
  ASSIGN_OR_RETURN(const TensorMap expected, Run(probed, feeds_, BackendKind::kCpu));
  TensorMap feeds = feeds_;
  for (const std::string& alias : shared) feeds[Probe(alias)] = expected.at(Probe(alias));
  ASSIGN_OR_RETURN(const Graph forced, Instrument(rewritten, shared, shared));
  ASSIGN_OR_RETURN(TensorMap actual, Run(forced, feeds, BackendKind::kCpu));

  struct Suspect {
    Graph graph;
    Tensor from_cpu;
  };
  std::vector<Suspect> suspects;
  Verdict verdict{Verdict::kPassed};
  for (const auto& [name, wanted] : expected) {
    double error = Compare(actual[name], wanted).error;
    if (!IsClose(error, wanted.dtype())) {
      ASSIGN_OR_RETURN(Graph before,
                       Instrument(*original_, shared, WithoutAliasesOf(shared, forced, name)));
      before = KeepingOnly(std::move(before), name);
      Graph after = KeepingOnly(forced.Clone(), name);
      ASSIGN_OR_RETURN(TensorMap exact_before, Run(before, feeds, BackendKind::kReference));
      ASSIGN_OR_RETURN(TensorMap exact_after, Run(after, feeds, BackendKind::kReference));
      error = Compare(exact_after[name], exact_before[name]).error;
      suspects.push_back({std::move(before), wanted});
      suspects.push_back({std::move(after), actual[name]});
    }
    if (!IsClose(error, wanted.dtype())) {
      return Verdict{Verdict::kFailed,
                     absl::StrFormat("%s differs by %.2g of its magnitude, and %g is allowed",
                                     Shown(name), error, options_.tolerance),
                     error};
    }
    verdict.error = std::max(verdict.error, error);
  }

  // The regions speak for the whole only if it gives the same again. A kernel that races, or that
  // reads what another left in memory, does not.
  ASSIGN_OR_RETURN(const Graph rewritten_probed, Instrument(rewritten, shared, {}));
  ASSIGN_OR_RETURN(const TensorMap again, Run(rewritten_probed, feeds_, BackendKind::kCpu));
  for (const auto& [name, first] : expected_) {
    if (!IsClose(Compare(expected.at(name), first).error, first.dtype()))
      suspects.push_back({KeepingOnly(original_->Clone(), name), first});
    if (!IsClose(Compare(again.at(name), outputs.at(name)).error, first.dtype()))
      suspects.push_back({KeepingOnly(rewritten.Clone(), name), outputs.at(name)});
  }
  for (const Suspect& suspect : suspects) {
    ASSIGN_OR_RETURN(Verdict of_kernels, JudgeKernels(suspect.graph, feeds, suspect.from_cpu));
    if (of_kernels.outcome == Verdict::kFailed) return of_kernels;
  }
  verdict.message = absl::StrFormat(
      "the graph amplifies rounding, and each rewritten region differs by at most %.1e",
      verdict.error);
  return verdict;
}

}  // namespace grapnel
