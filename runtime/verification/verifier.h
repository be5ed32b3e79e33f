#ifndef GRAPNEL_RUNTIME_VERIFICATION_VERIFIER_H_
#define GRAPNEL_RUNTIME_VERIFICATION_VERIFIER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/editing/interface.h"
#include "runtime/session.h"

namespace grapnel {

struct Verdict {
  // kPartial: all that could be run agrees, but some ops could not be, or the sizes asked for.
  enum Outcome { kPassed, kFailed, kSkipped, kPartial };
  Outcome outcome = kSkipped;
  std::string message;  // One line.
  double error = 0;
  double share = 0;             // Of the result's ops, those that were run and compared.
  bool blames_kernels = false;  // It failed, and no rewrite is at fault.
  // For a graph with symbolic sizes, each as in "batch=1 length=128".
  std::vector<std::string> sizes_checked, sizes_left_out;
};
constexpr std::string_view EnumNames(Verdict::Outcome) { return "passed failed skipped partial"; }

struct VerifierOptions {
  double tolerance = 1e-4;
  int threads = 1;
  std::shared_ptr<Backend> host_backend;
};

// Judges a rewritten form of a graph by running both on the same feeds.
//
// Each element is judged on a scale of its own: see compare.h. Rounding alone can move a deep
// graph's outputs far, as when it flips a Relu's mask or an argmax. So outputs that differ pass if
// both of these hold:
//
// - Each rewritten region agrees when it is run on the original's values. Where one does not, the
//   reference kernels tell whether the rewrite or a kernel is wrong.
// - The original's own outputs move as far under a Nudge. For integers, that is asked of the reals
//   that decide them.
class Verifier {
 public:
  // Takes a runnable graph, which must outlive it. Fails if that does not run on these feeds.
  static absl::StatusOr<Verifier> Create(const Graph& original, TensorMap feeds,
                                         VerifierOptions options);

  // Otherwise little could differ, and a graph that agrees is only skipped.
  bool is_mostly_finite() const { return is_mostly_finite_; }

  // An error means that `rewritten` did not run.
  absl::StatusOr<Verdict> Judge(const Graph& rewritten,
                                const BranchObserver& observe = nullptr) const;

 private:
  Verifier() = default;
  using Errors = std::map<std::string, double>;  // By output.

  absl::StatusOr<Verdict> JudgeDifference(const Graph& rewritten, const TensorMap& outputs) const;
  absl::StatusOr<Verdict> JudgeRegions(const Graph& rewritten, const TensorMap& outputs) const;
  // For one region whose results differ on the CPU's kernels. Each graph has that one output.
  absl::StatusOr<Verdict> JudgeSuspect(const Graph& before, const Graph& after,
                                       const TensorMap& feeds, const Tensor& from_before,
                                       const Tensor& from_after) const;
  // Whether the outputs differ no more than the original's own rounding explains.
  absl::StatusOr<Verdict> JudgeDrift(const Graph& rewritten, const TensorMap& outputs) const;

  // The errors of those `expected` results of `graph` that `actual` misses in some element, by more
  // than both the tolerance and what nudges move that element.
  Errors Unexplained(const Graph& graph, const TensorMap& feeds, BackendKind backend,
                     const TensorMap& actual, const TensorMap& expected) const;
  // Calls `take` with the results of one nudged run after another, while `errors` has any left.
  void NudgeWhileAny(const Errors& errors, const Graph& graph, const TensorMap& feeds,
                     BackendKind backend, const std::function<void(const TensorMap&)>& take) const;
  absl::StatusOr<TensorMap> Run(const Graph& graph, const TensorMap& feeds, BackendKind backend,
                                const BranchObserver& observe = nullptr) const;
  bool IsClose(double error, DType dtype) const;

  const Graph* original_ = nullptr;
  TensorMap feeds_, expected_;
  VerifierOptions options_;
  bool is_mostly_finite_ = false, quantizes_ = false;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_VERIFIER_H_
