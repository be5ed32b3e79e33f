#ifndef GRAPNEL_RUNTIME_VERIFICATION_VERIFIER_H_
#define GRAPNEL_RUNTIME_VERIFICATION_VERIFIER_H_

#include <memory>
#include <string>

#include "graph/editing/interface.h"
#include "runtime/session.h"

namespace grapnel {

struct Verdict {
  // kPartial: all that could be run agrees, but some ops could not be.
  enum Outcome { kPassed, kFailed, kSkipped, kPartial };
  Outcome outcome = kSkipped;
  std::string message;  // One line.
  double error = 0;
  double share = 0;             // Of the result's ops, those that were run and compared.
  bool blames_kernels = false;  // It failed, and no rewrite is at fault.
};
constexpr std::string_view EnumNames(Verdict::Outcome) { return "passed failed skipped partial"; }

struct VerifierOptions {
  double tolerance = 1e-4;
  int threads = 1;
  std::shared_ptr<Backend> host_backend;
};

// Judges a rewritten form of a graph by running both on the same feeds.
//
// Rounding alone can move a deep graph's outputs far, as when it flips a Relu's mask or an argmax.
// So outputs that differ are no verdict yet. Each rewritten region is then run on the original's
// values. Where one still differs, the reference kernels tell whether the rewrite or a kernel is
// wrong.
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
  absl::StatusOr<Verdict> JudgeRegions(const Graph& rewritten, const TensorMap& outputs) const;
  // Empty unless the original quantizes, and the outputs differ no more than its rounding explains.
  absl::StatusOr<std::optional<Verdict>> JudgeRounding(const TensorMap& outputs) const;
  // Whether what the CPU's kernels gave for a graph's only output is what the reference gives.
  absl::StatusOr<Verdict> JudgeKernels(const Graph& graph, const TensorMap& feeds,
                                       const Tensor& from_cpu) const;
  absl::StatusOr<TensorMap> Run(const Graph& graph, const TensorMap& feeds, BackendKind backend,
                                const BranchObserver& observe = nullptr) const;
  bool IsClose(double error, DType dtype) const;

  const Graph* original_ = nullptr;
  TensorMap feeds_, expected_;
  VerifierOptions options_;
  bool is_mostly_finite_ = false;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_VERIFIER_H_
