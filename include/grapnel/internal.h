// Conversions between the C++ and the C interface. Nothing here is public.

#ifndef GRAPNEL_INTERNAL_H_
#define GRAPNEL_INTERNAL_H_

#include <algorithm>
#include <exception>
#include <memory>

#include "grapnel/types.h"

namespace grapnel {
inline namespace v1 {
namespace internal {

inline Status Take(grapnel_error* error) {
  if (error == nullptr) return {};
  const std::unique_ptr<grapnel_error, void (*)(grapnel_error*)> owner(error, grapnel_error_free);
  return {grapnel_error_code(error), grapnel_error_message(error)};
}

template <typename T>
Result<T> Take(grapnel_error* error, const T& value) {
  return error != nullptr ? Result<T>(Take(error)) : Result<T>(value);
}

// Calls `make` with the place for a new handle, and gives that to a Wrapper.
template <typename Wrapper, typename Handle, typename Maker>
Result<Wrapper> Make(void (*release)(Handle*), const Maker& make) {
  Handle* handle = nullptr;
  if (grapnel_error* error = make(&handle)) return Take(error);
  return Wrapper(std::shared_ptr<Handle>(handle, release));
}

// Text that the library allocates, which ends up in `destination` unless that is null.
class Text {
 public:
  explicit Text(std::string* destination) : destination_(destination) {}
  Text(const Text&) = delete;
  Text& operator=(const Text&) = delete;
  ~Text() { grapnel_free(text_); }

  char** place() { return destination_ != nullptr ? &text_ : nullptr; }
  void Deliver(size_t size = std::string::npos) const {
    if (text_ != nullptr)
      *destination_ = size == std::string::npos ? std::string(text_) : std::string(text_, size);
  }

 private:
  std::string* destination_;
  char* text_ = nullptr;
};

template <typename Call>
Result<std::string> Reported(const Call& call) {
  std::string report;
  Text text(&report);
  if (grapnel_error* error = call(text.place())) return Take(error);
  text.Deliver();
  return report;
}

// No exception may pass through the library.
template <typename Callback>
grapnel_error* CallBack(const Callback& callback) noexcept {
#if __cpp_exceptions
  try {
#endif
    const Status status = callback();
    return status.ok() ? nullptr : grapnel_error_new(status.code(), status.message().c_str());
#if __cpp_exceptions
  } catch (const std::exception& error) {
    return grapnel_error_new(GRAPNEL_FAILED, error.what());
  } catch (...) {
    return grapnel_error_new(GRAPNEL_FAILED, "a callback threw an exception");
  }
#endif
}

template <typename T>
void Delete(void* object) {
  delete static_cast<T*>(object);
}

template <typename Pointer>
grapnel_tensor ToC(const BasicTensor<Pointer>& tensor) {
  grapnel_tensor c{tensor.name.c_str(),
                   tensor.dtype,
                   tensor.ranked ? static_cast<int32_t>(tensor.shape.size()) : -1,
                   {},
                   const_cast<void*>(static_cast<const void*>(tensor.data))};
  std::copy_n(tensor.shape.begin(), std::min<size_t>(tensor.shape.size(), GRAPNEL_MAX_RANK),
              c.sizes);
  return c;
}

inline const char* ToC(const std::string& text) { return text.c_str(); }

template <typename T>
const T* ToC(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

template <typename T>
auto ToC(const std::vector<T>& items) {
  std::vector<decltype(ToC(items[0]))> list;
  list.reserve(items.size());
  for (const T& item : items) list.push_back(ToC(item));
  return list;
}

template <typename To = Tensor>
std::vector<To> FromC(const grapnel_tensor* tensors, size_t count) {
  std::vector<To> list;
  for (const grapnel_tensor* c = tensors; c != tensors + count; ++c)
    list.push_back(
        {c->name, c->dtype, {c->sizes, c->sizes + std::max(c->rank, 0)}, c->data, c->rank >= 0});
  return list;
}

inline Node FromC(const grapnel_node& c) {
  Node node{
      c.name, c.op, c.form, {}, FromC(c.inputs, c.input_count), FromC(c.outputs, c.output_count)};
  for (size_t i = 0; i < c.attribute_count; ++i)
    node.attributes[c.attributes[i].name] = c.attributes[i].value;
  return node;
}

// Calls `call` with the C form of its arguments.
template <typename Call>
grapnel_error* WithNode(const std::string& name, const std::string& op,
                        const Attributes& attributes, const std::vector<Tensor>& inputs,
                        const Call& call) {
  std::vector<grapnel_attribute> pairs;
  pairs.reserve(attributes.size());
  for (const auto& [key, value] : attributes) pairs.push_back({key.c_str(), value.c_str()});
  const auto operands = ToC(inputs);
  const grapnel_node node{name.c_str(),    op.c_str(),      pairs.data(), pairs.size(),
                          operands.data(), operands.size(), nullptr,      0,
                          nullptr};
  return call(&node);
}

template <typename Call>
grapnel_error* WithOptions(const Options& options, const Call& call) {
  const auto passes = ToC(options.disabled_passes);
  const grapnel_options c{
      sizeof(c), options.device.c_str(), options.precision.c_str(), passes.data(), passes.size(),
      options.threads, !options.optimize, !options.winograd, !options.verify, options.fix_shapes,
      options.target.c_str(),
      // To C, zero means the default.
      options.tolerance == 0 ? 1e-300 : options.tolerance, options.require_verify,
      options.runtime.c_str(), options.opset, options.fp16_cache};
  return call(&c);
}

}  // namespace internal
}  // namespace v1
}  // namespace grapnel

#endif  // GRAPNEL_INTERNAL_H_
