#include "kernels/cpu/onednn.h"

namespace grapnel::cpu {
namespace {

// oneDNN wants every operand at the output's rank.
dnnl::memory::desc Matrices(Ints dims, size_t rank, bool transposed = false) {
  dims.insert(dims.begin(), rank - dims.size(), 1);
  Ints strides = StridesOf(dims);
  if (transposed) {
    std::swap(dims[rank - 2], dims[rank - 1]);
    std::swap(strides[rank - 2], strides[rank - 1]);
  }
  return Strided(dims, strides);
}

}  // namespace

std::optional<Prepared> MatMuls(const Task& task) {
  const auto* product = std::get_if<op::MatMul>(&task.op);
  if (product == nullptr) return std::nullopt;
  const auto multiply = [&](const dnnl::primitive_attr& attributes,
                            int bias) -> absl::StatusOr<Primitive> {
    const size_t rank = task.OutSizes().size();
    const dnnl::memory::desc a = Matrices(task.InSizes(0), rank, product->transpose_a);
    const dnnl::memory::desc b = Matrices(task.InSizes(1), rank, product->transpose_b);
    const dnnl::memory::desc y = Matrices(task.OutSizes(), rank);
    const dnnl::memory::desc row =
        bias >= 0 ? Matrices({task.Channels()}, rank) : dnnl::memory::desc();
    Primitive primitive(dnnl::matmul::primitive_desc(
        Engine(), a, task.in[1].constant ? AnyLayout(b.get_dims()) : b, row, y, attributes));
    RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_SRC, task, 0, a));
    RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_WEIGHTS, task, 1, b));
    if (bias >= 0) RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_BIAS, task, bias, row));
    primitive.Writes(DNNL_ARG_DST, 0, y);
    return primitive;
  };
  return WithEpilogue(task, multiply, multiply);
}

}  // namespace grapnel::cpu
