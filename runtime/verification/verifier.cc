#include "runtime/verification/verifier.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/backend.h"
#include "plan/memory/schedule.h"
#include "runtime/verification/compare.h"
#include "runtime/verification/nudge.h"
#include "runtime/verification/probes.h"

namespace grapnel {
namespace {

// A difference is put down to rounding if a nudge moves the same result a third as far.
constexpr double kNudgeMargin = 3;

std::string Shown(const std::string& output) {
  return Quoted(output.substr(output.starts_with('^')));
}

// Reals of 16 bits round too much for the fine scale.
double ErrorOf(const Tensor& actual, const Tensor& expected,
               const std::vector<float>& leeway = {}) {
  return Compare(actual, expected, IsHalf(expected.dtype()) ? Grain::kCoarse : Grain::kFine, leeway)
      .error;
}

// Quantized numbers may differ by a step, as reals do.
Tensor BytesAsReals(const Tensor& tensor) {
  return IsByte(tensor.dtype()) ? Tensor::FromReals(DType::kF32, tensor.dims(), tensor.ToReals())
                                : tensor;
}

Verdict Unsteady(const std::string& output) {
  return {.outcome = Verdict::kFailed,
          .message = absl::StrCat("two runs on the same values disagree on ", Shown(output),
                                  ", so a kernel is at fault"),
          .error = INFINITY,
          .blames_kernels = true};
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
  verifier.quantizes_ = !original.NodesOf<op::Quantize>().empty();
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
                         .keeps_inputs_exact = true,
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

void Verifier::NudgeWhileAny(const Errors& errors, const Graph& graph, const TensorMap& feeds,
                             BackendKind backend,
                             const std::function<void(const TensorMap&)>& take) const {
  // With the margin, this allows a result about the tolerance of the terms that it sums.
  const double share = std::min(options_.tolerance, VerifierOptions().tolerance) / 4;
  for (int turn = 0; turn < Nudge::kTurns && !errors.empty(); ++turn) {
    // Among the regions of a large model, only a few are still in doubt.
    const auto names = std::views::keys(errors);
    const Graph needed = KeepingOnly(graph.Clone(), {names.begin(), names.end()});
    const Nudge nudge(needed, share, turn);
    const absl::StatusOr<Graph> moved = nudge.MovedGraph();
    const absl::StatusOr<TensorMap> results =
        moved.ok() ? Run(*moved, nudge.MovedFeeds(feeds), backend) : moved.status();
    // A nudge may push an index out of its range. Such a run explains nothing.
    if (results.ok()) take(*results);
  }
}

Verifier::Errors Verifier::Unexplained(const Graph& graph, const TensorMap& feeds,
                                       BackendKind backend, const TensorMap& actual,
                                       const TensorMap& expected) const {
  Errors errors, hopeless;
  for (const auto& [name, wanted] : expected) {
    const double error = ErrorOf(actual.at(name), wanted);
    if (!IsClose(error, wanted.dtype())) (std::isinf(error) ? hopeless : errors)[name] = error;
  }
  std::map<std::string, std::vector<float>> leeways;
  NudgeWhileAny(errors, graph, feeds, backend, [&](const TensorMap& nudged) {
    for (const auto& [name, error] : Errors(errors)) {
      const Tensor& wanted = expected.at(name);
      if (nudged.at(name).type() != wanted.type()) continue;
      const std::vector<double> from = wanted.ToReals(), to = nudged.at(name).ToReals();
      std::vector<float>& leeway = leeways.try_emplace(name, from.size()).first->second;
      for (size_t i = 0; i < from.size(); ++i) {
        const auto moved = static_cast<float>(kNudgeMargin * std::abs(to[i] - from[i]));
        if (std::isfinite(moved)) leeway[i] = std::max(leeway[i], moved);
      }
      errors[name] = ErrorOf(actual.at(name), wanted, leeway);
      if (IsClose(errors[name], wanted.dtype())) errors.erase(name), leeways.erase(name);
    }
  });
  errors.merge(hopeless);
  return errors;
}

absl::StatusOr<Verdict> Verifier::Judge(const Graph& rewritten,
                                        const BranchObserver& observe) const {
  ASSIGN_OR_RETURN(const TensorMap actual, Run(rewritten, feeds_, BackendKind::kCpu, observe));
  Verdict verdict{Verdict::kPassed};
  bool differs = false;
  std::string overflow;
  for (const auto& [name, expected] : expected_) {
    if (!actual.contains(name)) return Invalid("it has no output ", Quoted(name));
    const Comparison comparison = Compare(actual.at(name), expected, Grain::kCoarse);
    differs |= !IsClose(comparison.error, expected.dtype());
    if (comparison.overflows) overflow = name;
    verdict.error = std::max(verdict.error, comparison.error);
  }
  verdict.message =
      absl::StrFormat("outputs differ by at most %.1e of their magnitude", verdict.error);
  // The coarse scale comes first, so that nudges cannot excuse much in a graph that amplifies them.
  if (differs || !Unexplained(*original_, feeds_, BackendKind::kCpu, actual, expected_).empty()) {
    ASSIGN_OR_RETURN(verdict, JudgeDifference(rewritten, actual));
  }
  if (!overflow.empty() && !verdict.blames_kernels) {
    return Verdict{Verdict::kFailed, Shown(overflow) + " was finite, and is now NaN or infinite",
                   INFINITY};
  }
  if (verdict.outcome == Verdict::kFailed || is_mostly_finite_) return verdict;
  return Verdict{Verdict::kSkipped,
                 "most outputs are NaN or infinite on these inputs; pass real ones with --feed"};
}

absl::StatusOr<Verdict> Verifier::JudgeDifference(const Graph& rewritten,
                                                  const TensorMap& outputs) const {
  ASSIGN_OR_RETURN(Verdict drift, JudgeDrift(rewritten, outputs));
  // The regions of a quantized graph round to steps within themselves, and tell no more.
  if (quantizes_ && drift.outcome == Verdict::kPassed) return drift;
  ASSIGN_OR_RETURN(const Verdict regions, JudgeRegions(rewritten, outputs));
  return regions.outcome == Verdict::kPassed && drift.outcome == Verdict::kFailed ? drift : regions;
}

absl::StatusOr<Verdict> Verifier::JudgeDrift(const Graph& rewritten,
                                             const TensorMap& outputs) const {
  std::set<std::string> integers;
  for (const auto& [name, wanted] : expected_) {
    if (!IsFloat(wanted.dtype()) && !(quantizes_ && IsByte(wanted.dtype())) &&
        ErrorOf(outputs.at(name), wanted) > 0)
      integers.insert(name);
  }
  // Integers that differ must follow alike from the nearest reals behind them. If those then agree
  // as outputs must, the integers differ only at ties.
  const Aliases deciding =
      NearestBehind(rewritten, integers, SharedValues(*original_, rewritten, quantizes_));
  ASSIGN_OR_RETURN(const Graph probed, Instrument(*original_, deciding, {}));
  TensorMap expected = expected_, actual = outputs;
  if (!integers.empty()) {
    ASSIGN_OR_RETURN(const Graph rewritten_probed, Instrument(rewritten, deciding, {}));
    ASSIGN_OR_RETURN(const Graph forced, Instrument(rewritten, {}, deciding));
    ASSIGN_OR_RETURN(const TensorMap before, Run(probed, feeds_, BackendKind::kCpu));
    ASSIGN_OR_RETURN(const TensorMap after, Run(rewritten_probed, feeds_, BackendKind::kCpu));
    TensorMap feeds = feeds_;
    for (const std::string& alias : deciding) {
      const std::string probe = Probe(alias);
      feeds[probe] = expected[probe] = before.at(probe), actual[probe] = after.at(probe);
    }
    ASSIGN_OR_RETURN(const TensorMap decided, Run(forced, feeds, BackendKind::kCpu));
    for (const std::string& name : integers) {
      if (ErrorOf(before.at(name), expected.at(name)) + ErrorOf(after.at(name), actual.at(name)) >
          0)
        return Unsteady(name);
      if (ErrorOf(decided.at(name), before.at(name)) > 0) {
        return Verdict{Verdict::kFailed,
                       Shown(name) + " differs where the values that decide it do not tie",
                       INFINITY};
      }
      expected.erase(name);
    }
  }

  const auto distance = [&](const TensorMap& results, const std::string& name) {
    return ErrorOf(BytesAsReals(results.at(name)), BytesAsReals(expected.at(name)));
  };
  Errors errors, spreads;
  Verdict verdict{Verdict::kPassed};
  for (const auto& [name, wanted] : expected) {
    const double error = distance(actual, name);
    if (!IsClose(error, wanted.dtype())) errors[name] = error;
    if (std::isfinite(error)) verdict.error = std::max(verdict.error, error);
  }
  NudgeWhileAny(errors, probed, feeds_, BackendKind::kCpu, [&](const TensorMap& nudged) {
    std::erase_if(errors, [&](const auto& entry) {
      double& spread = spreads[entry.first];
      spread = std::max(spread, distance(nudged, entry.first));
      return entry.second <= kNudgeMargin * spread;
    });
  });
  if (errors.empty()) {
    verdict.message = absl::StrFormat(
        "outputs differ by at most %.1e of their magnitude, which the original's own rounding "
        "explains%s",
        verdict.error, integers.empty() ? "" : ", and integers only at ties");
    return verdict;
  }
  const auto& [name, error] = *errors.begin();
  return Verdict{Verdict::kFailed,
                 absl::StrFormat("%s differs by %.2g of its magnitude, where %g is allowed and "
                                 "rounding moves it by %.2g",
                                 Shown(name), error, options_.tolerance, spreads[name]),
                 error};
}

absl::StatusOr<Verdict> Verifier::JudgeSuspect(const Graph& before, const Graph& after,
                                               const TensorMap& feeds, const Tensor& from_before,
                                               const Tensor& from_after) const {
  constexpr BackendKind kReference = BackendKind::kReference;
  ASSIGN_OR_RETURN(const TensorMap exact_before, Run(before, feeds, kReference));
  ASSIGN_OR_RETURN(const TensorMap exact_after, Run(after, feeds, kReference));
  const std::string& name = exact_before.begin()->first;
  if (const Errors errors = Unexplained(before, feeds, kReference, exact_after, exact_before);
      !errors.empty()) {
    const double error = errors.at(name);
    return Verdict{Verdict::kFailed,
                   absl::StrFormat("%s differs by %.2g of its magnitude, and %g is allowed",
                                   Shown(name), error, options_.tolerance),
                   error};
  }
  // The rewrite is right. A sum that cancels or a mask that flips may still part two right kernels.
  for (const auto& [graph, from_cpu, exact] : {std::tuple(&before, from_before, &exact_before),
                                               std::tuple(&after, from_after, &exact_after)}) {
    const Errors errors = Unexplained(*graph, feeds, kReference, {{name, from_cpu}}, *exact);
    if (errors.empty() || errors.at(name) <= VerifierOptions().tolerance) continue;
    return Verdict{
        .outcome = Verdict::kFailed,
        .message = absl::StrFormat("the CPU kernels and the reference kernels disagree on "
                                   "%s by %.2g of its magnitude, so a kernel is at fault",
                                   Shown(name), errors.at(name)),
        .error = errors.at(name),
        .blames_kernels = true};
  }
  return Verdict{Verdict::kPassed};
}

absl::StatusOr<Verdict> Verifier::JudgeRegions(const Graph& rewritten,
                                               const TensorMap& outputs) const {
  const Aliases shared = SharedValues(*original_, rewritten, /*with_bytes=*/false);
  ASSIGN_OR_RETURN(const Graph probed, Instrument(*original_, shared, {}));
  ASSIGN_OR_RETURN(TensorMap expected, Run(probed, feeds_, BackendKind::kCpu));

  // The regions say nothing of the first runs unless each graph gives the same outputs a second
  // time. A kernel that races, or that reads what another left in memory, does not.
  ASSIGN_OR_RETURN(const TensorMap again, Run(rewritten, feeds_, BackendKind::kCpu));
  ASSIGN_OR_RETURN(const TensorMap original_again, Run(*original_, feeds_, BackendKind::kCpu));
  for (const auto& [name, first] : expected_) {
    if (!IsClose(ErrorOf(original_again.at(name), first), first.dtype()) ||
        !IsClose(ErrorOf(again.at(name), outputs.at(name)), first.dtype()))
      return Unsteady(name);
  }

  TensorMap feeds = feeds_;
  for (const std::string& alias : shared) feeds[Probe(alias)] = expected.at(Probe(alias));
  ASSIGN_OR_RETURN(const Graph forced, Instrument(rewritten, shared, shared));
  ASSIGN_OR_RETURN(const Graph original_forced, Instrument(*original_, shared, shared));
  ASSIGN_OR_RETURN(const TensorMap actual, Run(forced, feeds, BackendKind::kCpu));
  EraseRepeats(forced, expected);
  for (const auto& [name, error] :
       Unexplained(original_forced, feeds, BackendKind::kCpu, actual, expected)) {
    ASSIGN_OR_RETURN(Graph before,
                     Instrument(*original_, shared, WithoutAliasesOf(shared, forced, name)));
    ASSIGN_OR_RETURN(Verdict verdict, JudgeSuspect(KeepingOnly(std::move(before), {name}),
                                                   KeepingOnly(forced.Clone(), {name}), feeds,
                                                   expected.at(name), actual.at(name)));
    if (verdict.outcome == Verdict::kFailed) return verdict;
    expected.erase(name);
  }
  Verdict verdict{Verdict::kPassed};
  for (const auto& [name, wanted] : expected)
    verdict.error = std::max(verdict.error, Compare(actual.at(name), wanted).error);
  verdict.message = absl::StrFormat(
      "the graph amplifies rounding, and each rewritten region differs by at most %.1e",
      verdict.error);
  return verdict;
}

}  // namespace grapnel
