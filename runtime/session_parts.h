#ifndef GRAPNEL_RUNTIME_SESSION_PARTS_H_
#define GRAPNEL_RUNTIME_SESSION_PARTS_H_

#include <memory>

#include "kernels/backend.h"
#include "plan/execution_plan.h"
#include "runtime/session.h"

// What the sessions of the host and of a GPU share.

namespace grapnel {

std::unique_ptr<Session> NewHostSession();
// For a graph that is not static.
std::unique_ptr<Session> NewDynamicSession();

// A program picks these by linking //runtime:accelerated or //runtime:reference_only. Null stands
// for the reference kernels.
std::unique_ptr<Backend> NewCpuBackend(int threads);
absl::StatusOr<std::unique_ptr<Session>> NewGpuSession(const SessionOptions& options);

Problem ProblemOf(const Node& node, const ExecutionPlan& plan);
// If a library refuses the problem, its kernel becomes the reference.
absl::StatusOr<Kernel> PrepareOnBackend(Backend& backend, Problem& problem);
// The same, with the node named in an error.
absl::StatusOr<Kernel> PrepareOnHost(Backend& backend, const Node& node, Problem& problem);
// The constant, or the checked feed, behind a value that no node computes.
absl::StatusOr<const Tensor*> GivenTensor(const Value& value, const TensorMap& feeds);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_SESSION_PARTS_H_
