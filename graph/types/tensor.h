#ifndef GRAPNEL_GRAPH_TYPES_TENSOR_H_
#define GRAPNEL_GRAPH_TYPES_TENSOR_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "graph/types/shape.h"

namespace grapnel {

// Weights in the order that a kernel reads them.
struct Packing {
  std::string form;  // Tells apart all such orders.
  std::shared_ptr<std::byte> memory;
  std::function<void(const std::byte* packed, char* row_major)> unpack;
};

// A dense row-major array. Copies share one buffer, which only its creator writes.
class Tensor {
 public:
  Tensor();

  static absl::StatusOr<Tensor> Allocate(DType dtype, Ints dims);  // Uninitialized.
  static absl::StatusOr<Tensor> Zeros(DType dtype, Ints dims);
  static absl::StatusOr<Tensor> Share(DType dtype, Ints dims, SharedBytes bytes);

  // Stands in for weights whose values do not matter, as to a price. It takes no memory.
  static absl::StatusOr<Tensor> Stripped(DType dtype, Ints dims);

  // `values` has one number per element. Reals truncate toward zero into integer types.
  static Tensor FromReals(DType dtype, Ints dims, const std::vector<double>& values);
  static Tensor FromInts(DType dtype, Ints dims, const Ints& values);
  static Tensor Scalar(DType dtype, double value) { return FromReals(dtype, {}, {value}); }
  static Tensor Indices(const Ints& values) {
    return FromInts(DType::kI32, {std::ssize(values)}, values);
  }

  DType dtype() const { return dtype_; }
  const Ints& dims() const { return sizes_->dims; }
  Type type() const { return {dtype_, sizes_->shape}; }
  int64_t elements() const { return Product(dims()); }

  bool stripped() const;

  // The same elements, kept only in packed form. Whoever reads them after all gets a plain copy,
  // which then stays.
  Tensor Packed(Packing packing) const;
  const Packing* packing() const;  // Null for any other tensor.
  // These two unpack nothing. Tensors with one address start with the same bytes.
  const void* address() const;
  size_t HashOfFirstBytes() const;

  // The bytes where they lie, which inside a mapped file may be misaligned.
  const SharedBytes& bytes() const;
  // The elements, copied on first use if they are misaligned.
  template <typename T = void>
  const T* data() const {
    return static_cast<const T*>(AlignedData());
  }
  template <typename T = void>
  T* mutable_data() {
    return const_cast<T*>(data<T>());
  }

  std::vector<double> ToReals() const;
  Ints ToInts() const;
  Tensor Reshaped(Ints dims) const;
  // Whether there are elements, and all have the same bits.
  bool IsUniform() const;
  double FirstReal() const;

 private:
  struct Buffer;
  struct Sizes {
    Ints dims;
    Shape shape = dims;
  };
  Tensor(DType dtype, Ints dims, SharedBytes bytes);
  const void* AlignedData() const;

  DType dtype_ = DType::kF32;
  std::shared_ptr<const Sizes> sizes_;
  std::shared_ptr<Buffer> buffer_;
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_TENSOR_H_
