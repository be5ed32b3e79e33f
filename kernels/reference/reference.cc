#include "kernels/reference/reference.h"

#include <algorithm>

#include "base/memory.h"
#include "graph/composite.h"
#include "graph/infer.h"
#include "graph/op_traits.h"
#include "kernels/draws.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

// Merges the axes that a packed layout splits its channels over.
Ints MergePair(Ints dims, size_t first) {
  dims[first] *= dims[first + 1];
  dims.erase(dims.begin() + first + 1);
  return dims;
}

Evaluated EvaluateChannelsLast(const ChannelsLastForm& form, Layout layout, Tensors in,
                               const std::vector<Type>& out) {
  const size_t rank = in[form.image_operands[0]].dims().size();
  for (int operand : form.image_operands) {
    if (in[operand].dims().size() != rank) continue;  // An unread side input.
    const StridedView view = ChannelsLastView(in[operand].dims(), layout);
    const Ints dims =
        layout == Layout::kPacked4 ? MergePair(view.dims, view.dims.size() - 2) : view.dims;
    ASSIGN_OR_RETURN(in[operand], Rearrange(in[operand], view, dims));
  }
  if (form.filter_operand >= 0) {
    Tensor& filter = in[form.filter_operand];
    const StridedView view = HwioView(filter.dims(), form.filter);
    const Ints dims = form.filter == FilterLayout::kPacked4
                          ? MergePair(view.dims, view.dims.size() - 3)
                          : view.dims;
    ASSIGN_OR_RETURN(filter, Rearrange(filter, view, dims));
  }
  if (form.image_shape_operand >= 0) {
    const Ints sizes = ChannelsLastView(out[0].shape.sizes(), layout).dims;
    in[form.image_shape_operand] = Tensor::FromInts(DType::kI64, {std::ssize(sizes)}, sizes);
  }
  ASSIGN_OR_RETURN(Tensors results, Evaluate(form.op, in));
  for (int output : form.image_outputs) {
    const Ints dims = out[output].shape.sizes();
    const StridedView back =
        StridedView::Dense(ChannelsLastView(dims, layout).dims)
            .Permuted(InversePermutation(ChannelsLastPermutation(dims.size(), layout)));
    ASSIGN_OR_RETURN(results[output], Rearrange(results[output], back, dims));
  }
  return results;
}

Evaluated EvaluateSteps(const op::Composite& composite, Tensors values) {
  for (const CompositeStep& step : *composite.steps) {
    ASSIGN_OR_RETURN(const Tensors results, Evaluate(step.op, OperandsOf(step, values)));
    values.push_back(results[0]);
  }
  return Tensors{values.back()};
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> Evaluate(const Op& op, const std::vector<Tensor>& in) {
  std::vector<Facts> operands;
  int64_t elements = 0;
  for (const Tensor& tensor : in) {
    operands.push_back(Facts::Of(tensor));
    elements = SaturatingAdd(elements, tensor.elements());
  }
  ASSIGN_OR_RETURN(const std::vector<Facts> inferred, Infer(op, Operands(operands)));
  if (Holds<op::Input, op::Output>(op) || VerbatimOf(op) != nullptr)
    return Unsupported("there is no kernel for ", OpName(op));

  if (const auto* composite = std::get_if<op::Composite>(&op)) return EvaluateSteps(*composite, in);

  if (Holds<op::List>(op)) return Unsupported("a list is not a tensor");
  if (const auto* collective = std::get_if<op::Collective>(&op)) {
    if (collective->needs_peers())
      return Unsupported("it runs only beside its group's other ranks");
    return in;
  }
  if (IsSearch(op)) return *Searches({op, in, {}});

  // Shape inference alone settles views, shape arithmetic and empty results.
  Tensors settled;
  std::vector<Type> out;
  for (const Facts& facts : inferred) {
    if (!facts.type.is_static())
      return Invalid("its output ", facts.type.ToString(), " has no definite shape");
    out.push_back(facts.type);
    const Ints dims = facts.shape().sizes();
    elements = SaturatingAdd(elements, Product(dims));
    if (facts.constant || IsView(op)) {
      settled.push_back(
          facts.constant.value_or(IsView(op) ? in[out.size() - 1] : Tensor()).Reshaped(dims));
    } else if (const std::optional<Ints> values = facts.KnownInts()) {
      settled.push_back(Tensor::FromInts(facts.dtype(), dims, *values));
    }
  }
  if (settled.size() == out.size()) return settled;

  RETURN_IF_ERROR(CheckFitsInMemory(SaturatingMul(elements, 2 * sizeof(double))));
  if (const std::optional<ChannelsLastForm> form = ToChannelsLast(op, in.size())) {
    return EvaluateChannelsLast(*form, LayoutOf(op), in, out);
  }
  for (auto* family : {Elementwise, Reductions, Movement, Indexed, Sampled, Signals, Products,
                       Windows, Normalization, Training, Quantization, Experts}) {
    if (std::optional<Evaluated> results = family({op, in, out})) return *std::move(results);
  }
  return Unsupported("there is no kernel for ", OpName(op), " at this size");
}

absl::StatusOr<Kernel> ReferenceBackend::Prepare(const Problem& problem) {
  std::function<int64_t()> next_seed;
  if (Holds<op::Random>(problem.op)) next_seed = SeedsFor(problem);
  return Kernel{[problem = problem, next_seed](const Buffers& buffers) mutable -> absl::Status {
    Tensors in;
    for (size_t i = 0; i < problem.in.size(); ++i) {
      const Type& type = problem.in[i].type;
      const std::string_view bytes(static_cast<const char*>(buffers.in[i]), type.bytes());
      ASSIGN_OR_RETURN(in.emplace_back(), Tensor::Share(type.dtype, type.shape.sizes(), {bytes}));
    }
    if (next_seed) std::get<op::Random>(problem.op).seed = next_seed();
    ASSIGN_OR_RETURN(const Tensors results, Evaluate(problem.op, in));
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].type() != problem.out[i]) {
        return Invalid("it gives ", results[i].type().ToString(), ", but was planned for ",
                       problem.out[i].ToString());
      }
      std::ranges::copy(results[i].bytes().view, static_cast<char*>(buffers.out[i]));
    }
    return absl::OkStatus();
  }};
}

}  // namespace grapnel::reference
