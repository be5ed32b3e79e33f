#include "runtime/dynamic/late_kernel.h"

#include <algorithm>

#include "base/status.h"
#include "costs/planner.h"
#include "graph/infer.h"
#include "graph/op_traits.h"
#include "kernels/reference/reference.h"
#include "runtime/session_parts.h"

namespace grapnel {

bool Binding::Takes(const Data& in) const {
  return std::ranges::equal(operands, in, [](const Operand& bound, const Datum& given) {
    return bound.dtype == given.tensor->dtype() && bound.dims == given.tensor->dims() &&
           (!bound.value || bound.value->bytes().view == given.tensor->bytes().view);
  });
}

LateKernel::LateKernel(const Node& node)
    : node_(&node),
      binding_(std::make_shared<Binding>(
          Binding{.name = IsSearch(node.op()) ? "reference" : "unknown"})) {
  const auto* composite = node.As<op::Composite>();
  if (composite != nullptr && composite->kind == CompositeKind::kAttention)
    attention_body_ = AttentionBody::Of(*composite);
}

// Shape parameters mostly come last, so the values of data are taken only when they are not enough.
absl::StatusOr<std::vector<Facts>> LateKernel::InferWithValues(const Data& in,
                                                               std::vector<Facts>& operands) {
  for (size_t i = in.size();;) {
    ASSIGN_OR_RETURN(std::vector<Facts> out, Infer(node_->op(), Operands(operands)));
    if (std::ranges::all_of(out, &Type::is_static, &Facts::type)) return out;
    while (i > 0 && (operands[i - 1].constant || in[i - 1].tensor->elements() > kMaxOutputs)) --i;
    if (i-- == 0) return Unsupported("the shape of its result is unknown");
    // The kernel outlives the feeds' memory.
    const Tensor& given = *in[i].tensor;
    ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(given.dtype(), given.dims()));
    std::ranges::copy(given.bytes().view, copy.mutable_data<char>());
    operands[i] = Facts::Of(copy);
  }
}

absl::Status LateKernel::Bind(KernelContext& context, const Data& in) {
  const bool may_share = attention_body_ && !context.is_reference && !context.options.host_backend;
  if (may_share && context.attention_body == attention_body_ && context.attention->Takes(in)) {
    binding_ = context.attention;
    return absl::OkStatus();
  }
  std::vector<Facts> operands;
  for (size_t i = 0; i < in.size(); ++i) {
    const Facts& known = node_->input(i)->facts;
    const bool is_weights = IsFloat(known.dtype()) && known.shape().rank() > 1;
    const bool is_constant = known.constant && (context.options.packs_weights || !is_weights);
    operands.push_back(is_constant ? known : Facts{in[i].tensor->type()});
  }
  ASSIGN_OR_RETURN(const std::vector<Facts> out, InferWithValues(in, operands));
  Binding binding;
  for (size_t i = 0; i < in.size(); ++i) {
    // A node's own constants never change, but another node's may differ from them.
    const bool is_settled =
        node_->input(i)->facts.constant && !(may_share && IsIndex(operands[i].dtype()));
    binding.operands.push_back({in[i].tensor->dtype(), in[i].tensor->dims(),
                                is_settled ? std::nullopt : operands[i].constant});
  }
  for (const Facts& facts : out) {
    binding.results.emplace_back(facts.dtype(), facts.shape().sizes());
    if (const std::optional<Ints> values = facts.KnownInts())
      binding.settled.push_back(
          Tensor::FromInts(facts.dtype(), binding.results.back().second, *values));
  }
  if (std::ssize(out) < node_->output_count()) return Invalid("it has too few results");
  if (binding.settled.size() < out.size() || node_->Is<op::Opaque>()) binding.settled.clear();
  binding.name = IsView(node_->op()) ? "none" : "reference";
  if (binding.settled.empty() && !IsView(node_->op()))
    RETURN_IF_ERROR(Prepare(context, std::move(operands), TypesOf(out), binding));
  // The old kernel has stayed until the new one has found the weights that it packed.
  binding_ = std::make_shared<Binding>(std::move(binding));
  if (may_share && binding_->name == KernelChoice{KernelId::kAttention}.Name())
    context.attention_body = attention_body_, context.attention = binding_;
  return absl::OkStatus();
}

absl::Status LateKernel::Prepare(KernelContext& context, std::vector<Facts> in,
                                 std::vector<Type> out, Binding& binding) {
  Problem problem{.op = attention_body_ ? Op(attention_body_->ToOp()) : node_->op(),
                  .in = std::move(in),
                  .out = std::move(out),
                  .name = node_->name(),
                  .packed_weights = context.options.packed_weights.get(),
                  .seeds = context.options.seeds};
  problem.kernel = context.is_reference
                       ? KernelChoice{KernelId::kReference}
                       : ChooseKernel({problem.op, problem.in, problem.out}, context.device);
  Backend* plugin = context.options.host_backend.get();
  absl::StatusOr<Kernel> kernel = plugin != nullptr ? plugin->Prepare(problem) : Unsupported();
  const bool is_plugin = !absl::IsUnimplemented(kernel.status());
  if (!is_plugin) kernel = PrepareOnBackend(*context.backend, problem);
  ASSIGN_OR_RETURN(binding.kernel, std::move(kernel));
  binding.name = is_plugin ? "plugin" : problem.kernel.Name();
  if (binding.kernel.scratch_bytes > context.scratch.elements()) {
    ASSIGN_OR_RETURN(context.scratch, Tensor::Allocate(DType::kU8, {binding.kernel.scratch_bytes}));
  }
  return absl::OkStatus();
}

absl::Status LateKernel::Run(KernelContext& context, const Data& in, Data& out) {
  if (std::ranges::any_of(in, [](const Datum& datum) { return !datum.tensor; }))
    return Invalid("an operand is a list");
  if (IsSearch(node_->op())) {
    std::vector<Tensor> operands;
    for (const Datum& datum : in) operands.push_back(*datum.tensor);
    ASSIGN_OR_RETURN(const std::vector<Tensor> found, reference::Evaluate(node_->op(), operands));
    for (const Tensor& tensor : found) out.push_back({tensor});
    return absl::OkStatus();
  }
  if (!is_bound_ || !binding_->Takes(in)) RETURN_IF_ERROR(Bind(context, in));
  is_bound_ = true;
  const Binding& bound = *binding_;
  for (const Tensor& tensor : bound.settled) out.push_back({tensor});
  if (!bound.settled.empty()) return absl::OkStatus();
  if (IsView(node_->op())) {
    out.push_back({in[0].tensor->Reshaped(bound.results[0].second)});
    return absl::OkStatus();
  }
  sources_.clear();
  targets_.clear();
  for (int i = 0; i < std::ssize(in); ++i)
    sources_.push_back(i != bound.kernel.unread_operand ? in[i].tensor->data() : nullptr);
  for (const auto& [dtype, dims] : bound.results) {
    ASSIGN_OR_RETURN(out.emplace_back().tensor, context.pool->Allocate(dtype, dims));
    targets_.push_back(out.back().tensor->mutable_data());
  }
  return bound.kernel.run({sources_, targets_, context.scratch.mutable_data<std::byte>()});
}

}  // namespace grapnel
