#include "graph/types/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>

#include "absl/hash/hash.h"
#include "base/memory.h"
#include "base/status.h"
#include "graph/types/cast_element.h"

namespace grapnel {
namespace {

template <typename From>
SharedBytes Encode(DType dtype, const std::vector<From>& values) {
  return VisitStorage(dtype, [&]<typename To>(To) {
    auto stored = std::make_shared<std::vector<To>>(values.size() + 1);  // Never a null pointer.
    for (size_t i = 0; i < values.size(); ++i) {
      (*stored)[i] = dtype == DType::kBool ? To(values[i] != 0) : CastElement<To>(values[i]);
    }
    return SharedBytes{{reinterpret_cast<const char*>(stored->data()), values.size() * sizeof(To)},
                       stored};
  });
}

template <typename To>
std::vector<To> Decode(DType dtype, std::string_view bytes) {
  return VisitStorage(dtype, [&]<typename From>(From element) {
    std::vector<To> values(bytes.size() / sizeof(From));
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, bytes.data() + i * sizeof(From), sizeof(From));
      values[i] = CastElement<To>(element);
    }
    return values;
  });
}

}  // namespace

struct Tensor::Buffer {
  SharedBytes bytes;
  std::once_flag copied;
  std::vector<double> aligned_copy;
  bool stripped = false;
  std::optional<Packing> packing;
  std::atomic<size_t> hash = 0;  // Until it is first asked for.

  ~Buffer() { ForgetPages(bytes.view); }
};

Tensor::Tensor() : Tensor(DType::kF32, {0}, {}) {}

Tensor::Tensor(DType dtype, Ints dims, SharedBytes bytes)
    : dtype_(dtype),
      sizes_(std::make_shared<Sizes>(Sizes{std::move(dims)})),
      buffer_(std::make_shared<Buffer>()) {
  buffer_->bytes = std::move(bytes);
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, Ints dims) {
  RETURN_IF_ERROR(Shape(dims).Validate());
  const size_t size = Product(dims) * SizeOf(dtype);
  ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> memory, AllocateBytes(size));
  return Tensor(dtype, std::move(dims), {{reinterpret_cast<char*>(memory.get()), size}, memory});
}

absl::StatusOr<Tensor> Tensor::Zeros(DType dtype, Ints dims) {
  ASSIGN_OR_RETURN(Tensor tensor, Allocate(dtype, std::move(dims)));
  std::fill_n(tensor.mutable_data<char>(), tensor.type().bytes(), 0);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Share(DType dtype, Ints dims, SharedBytes bytes) {
  const Type type{dtype, dims};
  RETURN_IF_ERROR(type.shape.Validate());
  if (bytes.view.size() != type.bytes()) {
    return Invalid(type.ToString(), " takes ", type.bytes(), " bytes, but has ", bytes.view.size());
  }
  return Tensor(dtype, std::move(dims), std::move(bytes));
}

absl::StatusOr<Tensor> Tensor::Stripped(DType dtype, Ints dims) {
  RETURN_IF_ERROR(Shape(dims).Validate());
  const size_t size = Product(dims) * SizeOf(dtype);
  void* zeros = mmap(nullptr, size + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (zeros == MAP_FAILED)
    return absl::ResourceExhaustedError(absl::StrCat("cannot address ", size, " bytes"));
  const std::shared_ptr<void> owner(zeros, [size](void* start) { munmap(start, size + 1); });
  Tensor tensor(dtype, std::move(dims), {{static_cast<const char*>(zeros), size}, owner});
  tensor.buffer_->stripped = true;
  return tensor;
}

bool Tensor::stripped() const { return buffer_->stripped; }

Tensor Tensor::FromReals(DType dtype, Ints dims, const std::vector<double>& values) {
  return {dtype, std::move(dims), Encode(dtype, values)};
}

Tensor Tensor::FromInts(DType dtype, Ints dims, const Ints& values) {
  return {dtype, std::move(dims), Encode(dtype, values)};
}

Tensor Tensor::Packed(Packing packing) const {
  Tensor packed(dtype_, dims(), {});
  packed.buffer_->packing = std::move(packing);
  packed.buffer_->hash = HashOfFirstBytes();
  return packed;
}

const Packing* Tensor::packing() const { return buffer_->packing ? &*buffer_->packing : nullptr; }

const void* Tensor::address() const {
  if (packing() != nullptr) return packing()->memory.get();
  return bytes().view.data();
}

size_t Tensor::HashOfFirstBytes() const {
  constexpr size_t kSampledBytes = 4096;
  if (buffer_->hash == 0) buffer_->hash = absl::HashOf(bytes().view.substr(0, kSampledBytes)) | 1;
  return buffer_->hash;
}

const SharedBytes& Tensor::bytes() const {
  if (packing() == nullptr) return buffer_->bytes;
  std::call_once(buffer_->copied, [&] {
    const auto plain = std::make_shared<std::vector<char>>(type().bytes());
    packing()->unpack(packing()->memory.get(), plain->data());
    buffer_->bytes = {{plain->data(), plain->size()}, plain};
  });
  return buffer_->bytes;
}

const void* Tensor::AlignedData() const {
  const std::string_view view = bytes().view;
  if (!view.empty() && reinterpret_cast<uintptr_t>(view.data()) % SizeOf(dtype_) == 0) {
    return view.data();
  }
  std::call_once(buffer_->copied, [&] {
    buffer_->aligned_copy.resize(view.size() / sizeof(double) + 1);
    std::ranges::copy(view, reinterpret_cast<char*>(buffer_->aligned_copy.data()));
    ForgetPages(view);
  });
  return buffer_->aligned_copy.data();
}

std::vector<double> Tensor::ToReals() const { return Decode<double>(dtype_, bytes().view); }

Ints Tensor::ToInts() const { return Decode<int64_t>(dtype_, bytes().view); }

Tensor Tensor::Reshaped(Ints dims) const {
  Tensor reshaped = *this;
  reshaped.sizes_ = std::make_shared<Sizes>(Sizes{std::move(dims)});
  return reshaped;
}

bool Tensor::IsUniform() const {
  const std::string_view view = bytes().view;
  const size_t step = SizeOf(dtype_);
  return !view.empty() && !stripped() && view.substr(step) == view.substr(0, view.size() - step);
}

double Tensor::FirstReal() const {
  return Decode<double>(dtype_, bytes().view.substr(0, SizeOf(dtype_))).front();
}

}  // namespace grapnel
