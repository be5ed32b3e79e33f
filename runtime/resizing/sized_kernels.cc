#include "runtime/resizing/sized_kernels.h"

#include <algorithm>

#include "base/status.h"
#include "costs/estimator.h"
#include "costs/planner.h"
#include "graph/infer.h"
#include "graph/op_traits.h"
#include "runtime/session_parts.h"

namespace grapnel {
namespace {

// Shape arithmetic, which inference has done already.
Kernel WriteKnownValues(std::vector<Tensor> values) {
  return {[values = std::move(values)](const Buffers& buffers) {
    for (size_t i = 0; i < values.size(); ++i)
      std::ranges::copy(values[i].bytes().view, static_cast<char*>(buffers.out[i]));
    return absl::OkStatus();
  }};
}

Kernel Append(int64_t held_bytes, int64_t added_bytes) {
  return {[=](const Buffers& buffers) {
    auto* whole = static_cast<char*>(buffers.out[0]);
    if (buffers.in[0] != whole)
      std::copy_n(static_cast<const char*>(buffers.in[0]), held_bytes, whole);
    std::copy_n(static_cast<const char*>(buffers.in[1]), added_bytes, whole + held_bytes);
    return absl::OkStatus();
  }};
}

}  // namespace

bool AppendsToInput(const Node& node) {
  return node.Is<op::Concat>() && node.inputs().size() == 3 &&
         node.input(0)->node()->Is<op::Input>() && node.input(2)->facts.KnownScalar() == 0;
}

absl::StatusOr<SizedKernels> SizedKernels::Inferred(const NodeClasses& nodes,
                                                    std::vector<std::optional<Facts>> inputs) {
  SizedKernels made;
  made.nodes_ = &nodes;
  made.varying_ = std::move(inputs);
  for (const NodeClasses::Class& alike : nodes.classes) {
    if (alike.varies) RETURN_IF_ERROR(made.Infer(alike));
  }
  if (std::ranges::all_of(made.varying_, &std::optional<Facts>::has_value)) return made;
  return Invalid("an input is not fed");
}

absl::Status SizedKernels::Prepare(const Context& context, const SizedKernels* earlier) {
  kernels_.resize(nodes_->classes.size());
  // Scratch memory only grows, so the kernels that are kept need not be asked again.
  if (earlier != nullptr) scratch_bytes_ = earlier->scratch_bytes_;
  for (size_t i = 0; i < kernels_.size(); ++i) {
    const NodeClasses::Class& alike = nodes_->classes[i];
    if (earlier != nullptr && (!alike.varies || HasSameOperands(alike, *earlier))) {
      kernels_[i] = earlier->kernels_[i];
      continue;
    }
    ASSIGN_OR_RETURN(std::vector<Kernel> kernels, PrepareClass(context, alike));
    for (const Kernel& kernel : kernels)
      scratch_bytes_ = std::max(scratch_bytes_, kernel.scratch_bytes);
    new_kernels_ += std::ssize(kernels);
    if (!kernels.empty()) kernels_[i] = std::make_shared<std::vector<Kernel>>(std::move(kernels));
  }
  return absl::OkStatus();
}

bool SizedKernels::HasSameOperands(const NodeClasses::Class& alike,
                                   const SizedKernels& earlier) const {
  return std::ranges::all_of(alike.operands, [&](int form) {
    const Facts &now = FactsOf(form), &before = earlier.FactsOf(form);
    return &now == &before || (now.type == before.type && now.tracked == before.tracked);
  });
}

absl::Status SizedKernels::Infer(const NodeClasses::Class& alike) {
  const Node& node = *alike.members[0];
  Operands operands;
  for (const int form : alike.operands) {
    const int varying = nodes_->forms[form].varying;
    if (varying >= 0 && !varying_[varying]) return Invalid(node.Label(), " reads what is not fed");
    operands.push_back(FactsOf(form));
  }
  absl::StatusOr<std::vector<Facts>> results = grapnel::Infer(node.op(), operands);
  if (!results.ok()) return Within(results.status(), node.Label());
  for (size_t i = 0; i < alike.results.size(); ++i) {
    const Facts& found = (*results)[i];
    const int varying = nodes_->forms[alike.results[i]].varying;
    if (varying >= 0 && !varying_[varying] && found.type.is_static()) {
      RETURN_IF_ERROR(found.shape().Validate());
      const std::optional<Ints> values = found.tracked ? found.KnownInts() : std::nullopt;
      varying_[varying] =
          values ? Facts::Of(Tensor::FromInts(found.dtype(), found.shape().sizes(), *values))
                 : Facts{found.type};
    }
    if (!found.type.is_static() || found.type != FactsOf(alike.results[i]).type)
      return Unsupported("the sizes of ", node.Label(), " do not follow from those of the inputs");
  }
  return absl::OkStatus();
}

bool SizedKernels::IsSettled(const NodeClasses::Class& alike) const {
  return std::ranges::all_of(alike.results, [&](int form) {
    return IsIndex(FactsOf(form).dtype()) && FactsOf(form).constant;
  });
}

Problem SizedKernels::ProblemFor(const NodeClasses::Class& alike) const {
  Problem problem{.op = alike.members[0]->op()};
  problem.in.reserve(alike.operands.size());
  for (const int form : alike.operands) problem.in.push_back(FactsOf(form));
  for (const int form : alike.results) problem.out.push_back(FactsOf(form).type);
  return problem;
}

absl::StatusOr<std::vector<Kernel>> SizedKernels::PrepareClass(
    const Context& context, const NodeClasses::Class& alike) const {
  std::vector<Kernel> kernels;
  if (IsFree(alike.members[0]->op())) return kernels;
  if (IsSettled(alike)) {
    std::vector<Tensor> values;
    values.reserve(alike.results.size());
    for (const int form : alike.results) values.push_back(*FactsOf(form).constant);
    return std::vector{WriteKnownValues(std::move(values))};
  }
  if (std::ranges::any_of(alike.members, [](const Node* node) { return AppendsToInput(*node); })) {
    return std::vector{
        Append(FactsOf(alike.operands[0]).type.bytes(), FactsOf(alike.operands[1]).type.bytes())};
  }
  Problem problem = ProblemFor(alike);
  problem.kernel = ChooseKernel({problem.op, problem.in, problem.out}, context.device);
  problem.packed_weights = context.options.packed_weights.get();
  problem.seeds = context.options.seeds;
  for (const Node* node : alike.members) {
    problem.name = node->name();
    for (size_t i = 0; i < problem.in.size(); ++i) {
      if (node->input(i)->facts.constant) problem.in[i].constant = node->input(i)->facts.constant;
    }
    absl::StatusOr<Kernel> kernel = PrepareOnBackend(context.backend, problem);
    if (!kernel.ok()) return Within(kernel.status(), node->Label());
    for (int i = 0; i < std::ssize(problem.in); ++i) {
      const std::optional<Tensor>& weights = problem.in[i].constant;
      if (weights && weights->packing() != nullptr && i != kernel->unread_operand)
        return Unsupported(node->Label(), " would unpack its weights");
    }
    kernels.push_back(*std::move(kernel));
    if (alike.shares_kernel || kernels[0].takes_other_weights) break;
  }
  return kernels;
}

double SizedKernels::Microseconds(const Device& device) const {
  const Estimator estimator(device, Estimator::kLeaveUnpriced);
  double us = 0;
  for (const NodeClasses::Class& alike : nodes_->classes) {
    if (IsFree(alike.members[0]->op()) || IsSettled(alike)) continue;
    const Problem problem = ProblemFor(alike);
    us += estimator.Price({problem.op, problem.in, problem.out}).time_us *
          static_cast<double>(alike.members.size());
  }
  return us;
}

}  // namespace grapnel
