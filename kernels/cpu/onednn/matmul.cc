#include "kernels/cpu/onednn/onednn.h"

namespace grapnel::cpu {
namespace {

// A product's sizes with as few batch axes as describe the same memory.
//
// An axis of size 1 may have any stride, so oneDNN cannot tell its place among the others. Its AVX2
// kernel takes [N,1,M,K] for a permuted layout, and then reads and writes out of bounds. So unit
// axes go, and neighbours that broadcast alike join. Batches that share their second factor become
// more rows, which is also faster: [N,1,M,K] by [K,P] is [N*M,K] by [K,P].
struct ProductSizes {
  Ints a_batch, b_batch, y_batch;
  int64_t rows, depth, columns;
  bool transpose_a, transpose_b;

  ProductSizes(const op::MatMul& product, Ints a, Ints b, const Ints& y)
      : rows(y.end()[-2]),
        depth(a.end()[product.transpose_a ? -2 : -1]),
        columns(y.back()),
        transpose_a(product.transpose_a && rows > 1 && depth > 1),
        transpose_b(product.transpose_b && columns > 1 && depth > 1) {
    a.insert(a.begin(), y.size() - a.size(), 1);
    b.insert(b.begin(), y.size() - b.size(), 1);
    for (size_t axis = 0; axis + 2 < y.size(); ++axis) {
      if (y[axis] == 1) continue;
      const bool joins = !y_batch.empty() && (a_batch.back() == 1) == (a[axis] == 1) &&
                         (b_batch.back() == 1) == (b[axis] == 1);
      if (!joins) a_batch.push_back(1), b_batch.push_back(1), y_batch.push_back(1);
      a_batch.back() *= a[axis], b_batch.back() *= b[axis], y_batch.back() *= y[axis];
    }
    if (!y_batch.empty() && b_batch.back() == 1 && !transpose_a) {
      rows *= y_batch.back();
      a_batch.pop_back(), b_batch.pop_back(), y_batch.pop_back();
    }
  }
};

dnnl::memory::desc Matrices(Ints dims, int64_t rows, int64_t columns, bool transposed = false) {
  dims.insert(dims.end(), {rows, columns});
  Ints strides = StridesOf(dims);
  if (transposed) strides.end()[-2] = 1, strides.back() = rows;
  return Strided(dims, strides);
}

}  // namespace

std::optional<Prepared> MatMuls(const Task& task) {
  const auto* product = std::get_if<op::MatMul>(&task.op);
  if (product == nullptr) return std::nullopt;
  const auto multiply = [&](const dnnl::primitive_attr& attributes,
                            int bias) -> absl::StatusOr<Primitive> {
    const ProductSizes size(*product, task.InSizes(0), task.InSizes(1), task.OutSizes());
    // With a sum as a post-op, oneDNN 3.12 keeps a deep product's partial sums in a buffer. Its
    // kernel for a matrix and a vector sizes that buffer by the wrong axis, and writes past it.
    if ((size.rows == 1 || size.columns == 1) && product->epilogue.side &&
        attributes.get_post_ops().len() > 0)
      return Unsupported("a product with a vector takes no side input");
    const dnnl::memory::desc a = Matrices(size.a_batch, size.rows, size.depth, size.transpose_a);
    const dnnl::memory::desc b = Matrices(size.b_batch, size.depth, size.columns, size.transpose_b);
    const dnnl::memory::desc y = Matrices(size.y_batch, size.rows, size.columns);
    const dnnl::memory::desc row =
        bias >= 0 ? Matrices(Ints(size.y_batch.size(), 1), 1, size.columns) : dnnl::memory::desc();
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
