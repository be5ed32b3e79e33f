#include "workflows/rewriting/verification.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/estimator.h"
#include "graph/custom_op.h"
#include "graph/op_traits.h"
#include "runtime/random_feeds.h"
#include "runtime/verification/coverage.h"
#include "runtime/verification/stand_ins.h"
#include "runtime/verification/trial_sizes.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel {
namespace {

// The work of all its nodes, which bounds its memory too and takes no plan to find. Empty unless
// all of it can be counted.
std::optional<Work> TotalWork(const Graph& graph) {
  Work total;
  for (const Node* node : graph.nodes()) {
    const std::vector<Type> out = node->output_types();
    if (node->verbatim() != nullptr || !std::ranges::all_of(out, &Type::is_static))
      return std::nullopt;
    if (node->Is<op::Input, op::Constant>()) total += {.bytes = out[0].bytes()};
  }
  for (const Node* node : graph.nodes()) {
    if (!IsFree(node->op())) total += CountWork(node->op(), node->operands(), node->output_types());
  }
  return total;
}

// A small file may declare tensors that would take hours, or all of memory, to check.
absl::StatusOr<int64_t> BytesIfAffordable(const Graph& graph) {
  constexpr int64_t kMaxFlops = 10'000'000'000'000;
  constexpr int64_t kCopiesHeld = 4;
  if (const std::optional<Work> work = TotalWork(graph); work && work->flops <= kMaxFlops) {
    constexpr int64_t kFewBytes = 64 << 20;
    if (work->bytes <= kFewBytes) return kCopiesHeld * work->bytes;
  }
  ASSIGN_OR_RETURN(const GraphCost cost,
                   Estimator(SessionOptions().device(), Estimator::kAssume).Price(graph));
  const int64_t bytes = SaturatingAdd(SaturatingMul(cost.weight_bytes, 2),
                                      SaturatingMul(cost.activation_bytes, kCopiesHeld));
  if (cost.work.flops <= kMaxFlops && CheckFitsInMemory(bytes).ok()) return bytes;
  return absl::ResourceExhaustedError("the graph is too large to run here at these shapes");
}

// A graph for one trial. It is copied only if it must change.
class TrialGraph {
 public:
  explicit TrialGraph(const Graph& graph) : graph_(&graph) {}

  const Graph& operator*() const { return copy_ ? *copy_ : *graph_; }
  Graph& Mutable() { return copy_ ? *copy_ : copy_.emplace(graph_->Clone()); }

  absl::Status Resolve(const ShapeMap& shapes, const TensorMap& values,
                       const BranchObserver& observe = nullptr) {
    const auto has_default = [](const Node* input) { return !input->inputs().empty(); };
    if (CheckStatic(**this).ok() &&
        std::ranges::none_of((**this).NodesOf<op::Input>(), has_default))
      return absl::OkStatus();
    ASSIGN_OR_RETURN(copy_, SpecializeAsDeclared(**this, shapes, values, observe));
    return absl::OkStatus();
  }

 private:
  const Graph* graph_;
  std::optional<Graph> copy_;
};

Verdict DoesNotRun(const absl::Status& status) {
  return {Verdict::kFailed, absl::StrCat("the result does not run: ", status.message())};
}

std::string ListShapes(const ShapeMap& shapes) {
  return absl::StrJoin(shapes, ", ", [](std::string* text, const auto& entry) {
    absl::StrAppend(text, Quoted(entry.first), " as ", entry.second.ToString());
  });
}

class Verification {
 public:
  Verification(const Model& model, const Graph& rewritten, const ShapeMap& priced,
               const VerifierOptions& options)
      : model_(model),
        rewritten_(rewritten),
        priced_(priced),
        asked_(GivenShapes(model).value_or(model.shapes)),
        options_(options) {}

  Verdict Run() {
    const std::vector<std::vector<ShapeMap>> trials = TrialSizes(model_.graph, priced_, asked_);
    chooses_sizes_ = trials.size() > 1;
    for (const std::vector<ShapeMap>& choices : trials) {
      // Stand-ins for a training graph's variables are no smaller at other sizes.
      constexpr int64_t kMaxRepeatedBytes = int64_t{2} << 30;
      if (!passed_.empty() && bytes_with_stand_ins_ > kMaxRepeatedBytes) break;
      for (const ShapeMap& shapes : choices) {
        if (TryIfNew(shapes)) break;
      }
      if (failure_) return *failure_;
    }
    if (passed_.empty() && chooses_sizes_) TryUnusualSizes();
    if (failure_) return *failure_;
    if (passed_.empty()) return {Verdict::kSkipped, excuse_};
    const std::vector<ShapeMap> checked = passed_;
    // The next seed turns each flag over.
    if (checked.size() == 1 && coverage_.HasUntakenBranch()) TryBothStyles(checked[0]);
    return failure_ ? *failure_ : Conclude(checked);
  }

 private:
  // Both graphs at one choice of sizes.
  struct Sized {
    ShapeMap shapes;
    TensorMap given;  // The user's values that have these shapes.
    TrialGraph before, after;
    absl::Status resolved;  // Of `after`.
    Coverage coverage;
  };

  // Whether the shapes have every size that the user gave.
  bool IsAsAsked(const ShapeMap& shapes) const {
    return std::ranges::none_of(asked_, [&](const auto& asked) {
      return shapes.contains(asked.first) && shapes.at(asked.first).Contradicts(asked.second);
    });
  }

  // True if that gave a verdict.
  bool TryIfNew(const ShapeMap& shapes) {
    if (std::ranges::count(tried_, shapes) > 0) return false;
    tried_.push_back(shapes);
    return TryBothStyles(shapes);
  }

  void TryUnusualSizes() {
    const std::optional<ShapeMap> first = SearchSizes(model_.graph, priced_, {});
    if (!first) {
      // A window may be too large at any size. What lies around it can still be checked.
      chooses_sizes_ = false;
      TryBothStyles(priced_);
    } else if (TryIfNew(*first) && !failure_) {
      if (const auto second = SearchSizes(model_.graph, priced_, *first)) TryIfNew(*second);
    }
  }

  absl::StatusOr<Sized> AtSizes(const ShapeMap& shapes) const {
    Sized sized{shapes, model_.values, TrialGraph(model_.graph), TrialGraph(rewritten_)};
    std::erase_if(sized.given,
                  [&](const auto& fed) { return shapes.at(fed.first) != fed.second.type().shape; });
    RETURN_IF_ERROR(sized.before.Resolve(shapes, sized.given));
    // Sizes that the user gave in full are checked as far as they go.
    if (chooses_sizes_ && shapes != asked_) RETURN_IF_ERROR(CheckLargeEnough(*sized.before));
    RETURN_IF_ERROR(BytesIfAffordable(*sized.before).status());
    sized.resolved = sized.after.Resolve(shapes, sized.given, [&](const Node& branch, int taken) {
      sized.coverage.AddBranch(branch, taken);
    });
    return sized;
  }

  // True if that gave a verdict.
  bool TryBothStyles(const ShapeMap& shapes) {
    const int seed = static_cast<int>(passed_.size());
    const absl::StatusOr<Sized> sized = AtSizes(shapes);
    absl::StatusOr<Verdict> verdict = sized.ok() ? Try(*sized, {seed}) : sized.status();
    if (verdict.ok() && verdict->outcome == Verdict::kSkipped)
      verdict = Try(*sized, {seed, /*gentle=*/true});
    if (!verdict.ok())
      verdict = Verdict{Verdict::kSkipped, std::string(verdict.status().message())};
    if (verdict->outcome == Verdict::kSkipped && excuse_.empty()) excuse_ = verdict->message;
    if (verdict->outcome == Verdict::kPassed) {
      if (passed_.empty() || verdict->error > worst_.error) worst_ = *verdict;
      passed_.push_back(shapes);
    }
    if (verdict->outcome == Verdict::kFailed) {
      failure_ = *verdict;
      if (shapes != priced_) absl::StrAppend(&failure_->message, ", with ", ListShapes(shapes));
    }
    return verdict->outcome != Verdict::kSkipped;
  }

  // An error means that these shapes do not suit, and kSkipped that other values might.
  absl::StatusOr<Verdict> Try(const Sized& sized, FeedStyle style) {
    const ShapeMap& shapes = sized.shapes;
    TensorMap feeds = sized.given;
    TrialGraph before(*sized.before), after(*sized.after);
    absl::Status resolved = sized.resolved;
    Coverage coverage = sized.coverage;
    const auto observe = [&](const Node& branch, int taken) { coverage.AddBranch(branch, taken); };

    // Known sizes show best what an input is for, but specializing may have dropped some inputs.
    RETURN_IF_ERROR(FillRandomFeeds(*before, shapes, feeds, style));
    RETURN_IF_ERROR(FillRandomFeeds(model_.graph, shapes, feeds, style));
    // The values of the feeds may decide a shape or a branch.
    if (const absl::Status status = before.Resolve({}, feeds); !status.ok())
      return Verdict{Verdict::kSkipped, std::string(status.message())};
    if (resolved.ok()) resolved = after.Resolve({}, feeds, observe);

    absl::Status gap = CheckRuns(*before);
    // A graph that made-up values cannot get through is still checked in parts.
    std::optional<absl::StatusOr<Verifier>> verifier;
    if (gap.ok() && style.gentle && !CheckStatic(*before).ok()) {
      gap = verifier.emplace(Verifier::Create(*before, feeds, options_)).status();
    }
    if (!resolved.ok()) {
      // The original may be as wrong at these sizes, behind an op that hides it.
      if (!gap.ok()) return resolved;
    } else {
      coverage.AddOps(*after);
      if (gap.ok() && !options_.host_backend &&
          std::ranges::any_of((*after).nodes(), CustomOpOf, &Node::op))
        gap = CheckRuns(*after);
    }
    if (!gap.ok()) {
      ASSIGN_OR_RETURN(const ShapeMap stand_ins,
                       CutAroundMissingKernels(before.Mutable(), after.Mutable(),
                                               options_.host_backend != nullptr));
      if (std::ranges::all_of((*before).nodes(), [](const Node* node) {
            return node->Is<op::Input, op::Constant, op::Output>();
          }))
        return gap;
      ASSIGN_OR_RETURN(bytes_with_stand_ins_, BytesIfAffordable(*before));
      RETURN_IF_ERROR(FillRandomFeeds(*before, stand_ins, feeds, style));
    }

    if (!verifier || !gap.ok()) verifier.emplace(Verifier::Create(*before, feeds, options_));
    if (!verifier->ok())
      return Verdict{Verdict::kSkipped, std::string(verifier->status().message())};
    if (!resolved.ok()) return DoesNotRun(resolved);
    if (!style.gentle && !(*verifier)->is_mostly_finite()) return Verdict();
    absl::StatusOr<Verdict> verdict = (*verifier)->Judge(*after, observe);
    // A host's backend may refuse an op that one of its passes added.
    const bool lacks_kernel = absl::IsUnimplemented(verdict.status()) &&
                              std::ranges::any_of((*after).nodes(), CustomOpOf, &Node::op);
    if (absl::IsResourceExhausted(verdict.status()) || lacks_kernel) return verdict;
    if (!verdict.ok()) return DoesNotRun(verdict.status());
    if (verdict->outcome == Verdict::kPassed) {
      coverage.AddRun(*after);
      coverage_.Merge(coverage);
      gap_.Update(gap);
    }
    return verdict;
  }

  absl::Status CheckRuns(const Graph& graph) const {
    RETURN_IF_ERROR(CheckHasKernels(graph));
    for (const Node* input : graph.NodesOf<op::Input>()) {
      if (input->used() && !input->output()->shape().ranked())
        return Unsupported(input->Label(), " has an unknown shape; give one with --feed");
    }
    const std::vector<Node*> nodes = graph.nodes();
    const auto custom = std::ranges::find_if(nodes, CustomOpOf, &Node::op);
    if (custom == nodes.end() || options_.host_backend) return absl::OkStatus();
    return Unsupported((*custom)->Label(), ": no backend takes it");
  }

  Verdict Conclude(const std::vector<ShapeMap>& checked) const {
    Verdict verdict = worst_;
    verdict.share = coverage_.Share();
    const std::string why_not_all(gap_.ok() ? "the feeds do not take every branch"
                                            : gap_.message());
    // Rounded down, so that 100% means all.
    const double percent = std::floor(100 * verdict.share);
    if (percent == 0)
      return {Verdict::kSkipped, "under 1% of the ops could be checked, since " + why_not_all};

    if (const std::string priced = DescribeSizes(model_.graph, priced_); !priced.empty()) {
      for (const ShapeMap& shapes : checked)
        verdict.sizes_checked.push_back(DescribeSizes(model_.graph, shapes));
      absl::StrAppend(&verdict.message, ", at ", checked.size(),
                      checked.size() > 1 ? " sizes (" : " size (",
                      absl::StrJoin(verdict.sizes_checked, "; "), ")");
      if (std::ranges::count(checked, priced_) == 0) {
        verdict.sizes_left_out = {priced};
        absl::StrAppend(&verdict.message, "; not at ", priced);
      }
    }
    if (std::ranges::none_of(checked, [&](const ShapeMap& shapes) { return IsAsAsked(shapes); })) {
      verdict.outcome = Verdict::kPartial;
      absl::StrAppend(&verdict.message, ", since ", excuse_);
    }
    if (verdict.share == 1) return verdict;
    if (!gap_.ok()) verdict.outcome = Verdict::kPartial;
    absl::StrAppendFormat(&verdict.message, "; %.0f%% of the ops were checked, since %s", percent,
                          why_not_all);
    return verdict;
  }

  const Model& model_;
  const Graph& rewritten_;
  const ShapeMap& priced_;
  const ShapeMap asked_;  // Sizes that the user did not give are unknown.
  const VerifierOptions& options_;
  std::vector<ShapeMap> tried_, passed_;
  bool chooses_sizes_ = false;  // Those that are too small are then passed over.
  std::optional<Verdict> failure_;
  Verdict worst_;       // Of the trials that passed.
  std::string excuse_;  // Of the first trial that was skipped.
  absl::Status gap_;    // Why some ops could not run.
  Coverage coverage_;
  int64_t bytes_with_stand_ins_ = 0;  // Of the last trial that had any.
};

}  // namespace

Verdict Verify(const Model& model, const Graph& rewritten, const ShapeMap& priced,
               const VerifierOptions& options) {
  return Verification(model, rewritten, priced, options).Run();
}

}  // namespace grapnel
