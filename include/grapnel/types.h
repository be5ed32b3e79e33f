// The values that Grapnel's C++ interface takes and gives.

#ifndef GRAPNEL_TYPES_H_
#define GRAPNEL_TYPES_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grapnel/c_api.h"

namespace grapnel {
inline namespace v1 {

class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(grapnel_code code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == GRAPNEL_OK; }
  grapnel_code code() const { return code_; }
  const std::string& message() const { return message_; }

 private:
  grapnel_code code_ = GRAPNEL_OK;
  std::string message_;
};

// A value, or why there is none. Check ok() before * or ->.
template <typename T>
class [[nodiscard]] Result {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a function returns either as it is.
  Result(T value) : value_(std::move(value)) {}
  Result(Status failure) : status_(std::move(failure)) {}
  // NOLINTEND(google-explicit-constructor)

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }
  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  Status status_;
  std::optional<T> value_;
};

// A description of dense, row-major memory that the caller owns.
template <typename Pointer>
struct BasicTensor {
  std::string name;
  grapnel_dtype dtype = GRAPNEL_F32;
  std::vector<int64_t> shape = {};  // A size of -1 is unknown.
  Pointer data = nullptr;
  bool ranked = true;

  // Of a known shape.
  int64_t elements() const {
    int64_t count = 1;
    for (const int64_t size : shape) count *= size;
    return count;
  }
};
using Tensor = BasicTensor<const void*>;
using Buffer = BasicTensor<void*>;

// As JSON has them, in the order of grapnel_dtype.
inline constexpr std::string_view kDTypeNames[] = {"unknown", "bool", "i8",   "i16", "i32", "i64",
                                                   "u8",      "u16",  "f16",  "f32", "f64", "qi8",
                                                   "u32",     "u64",  "bf16", "i4",  "u4"};

inline grapnel_dtype DTypeNamed(std::string_view name) {
  for (int dtype = GRAPNEL_BOOL; dtype <= GRAPNEL_U4; ++dtype) {
    if (kDTypeNames[dtype] == name) return static_cast<grapnel_dtype>(dtype);
  }
  return GRAPNEL_UNKNOWN;
}

using Attributes = std::map<std::string, std::string>;

struct Node {
  std::string name, op, form;
  Attributes attributes;
  std::vector<Tensor> inputs, outputs;
};

using Cost = grapnel_cost;

// As in grapnel_options.
struct Options {
  std::string device = "cpu";
  std::string precision = "fp32";
  int threads = 0;  // Zero for every core.
  bool optimize = true;
  bool winograd = true;
  std::vector<std::string> disabled_passes = {};
  // Only Optimize() reads the next five.
  std::string target = "standard";
  bool verify = true;
  double tolerance = 1e-4;
  bool fix_shapes = false;
  bool require_verify = false;
  std::string runtime = "fused";  // To price on a card; or "eager" or "compiled".
  int opset = 0;                  // That Optimize() raises an ONNX model to.
  bool fp16_cache = false;  // A session with a state keeps a decoder's f32 keys and values in f16.
};

// See grapnel_training_options.
struct TrainingOptions {
  std::vector<std::string> frozen = {};
  std::string optimizer = {};
  int64_t gpus = 1, gpus_per_node = 0;
  double node_gigabytes_per_second = 0;
  std::vector<std::string> losses = {};
  std::optional<double> weight_decay = {};
  double clip_norm = 0;
  int64_t lora = 0;
  std::string checkpoint = {};
  std::string parallel = {}, shard = {};
  int64_t micro_batches = 1, global_batch = 0;
  std::string framework = {};
  std::optional<bool> overlap_tp = {};
  bool fp8_row_scales = false;
  double tokens = 0;
  std::string prices = {};
};

// See grapnel_quantize_options.
struct QuantizeOptions {
  std::vector<Tensor> data = {};
  std::string weights = "int8";
  int64_t block = 32;
  double max_error = 0;
  bool float_activations = false;
  bool explain = false;
  std::function<void(const std::string& stage, int64_t done, int64_t total)> progress =
      {};  // It must not throw.
  bool full_range = false;
};

// See grapnel_capacity_options.
struct CapacityOptions {
  std::vector<std::string> devices = {};
  std::string precision = {};
  int64_t input_tokens = 0, output_tokens = 0;
  std::string lengths = {};
  int64_t batch = 0, concurrency = 0;
  double rate = 0;
  std::string parallel = {};
  int64_t replicas = 0;
  std::string prefill_parallel = {};
  int64_t prefill_replicas = 0;
  std::string server = "vllm";
  int64_t max_step_tokens = 0, max_sequences = 0;
  double memory_fraction = 0;
  std::optional<bool> fp8_cache = {}, mixed_steps = {};
  double max_first_token_us = 0, max_per_token_us = 0;
  std::string statistic = "mean";
  int64_t max_gpus = 0;
  std::string prices = {};
  bool curve = false;
  int threads = 0;
};

// See grapnel_place_options.
struct PlaceOptions {
  std::vector<std::string> devices = {};
  double link_gigabytes_per_second = 0, link_us = 0;
  int64_t max_bytes = 0;
};

// See grapnel_bench_options.
struct BenchOptions {
  double seconds = 2;
  int runs = 5;
  bool profile = false;
};

// See grapnel_calibrate_options.
struct CalibrateOptions {
  std::string output = {};
  double seconds = 0;
  int threads = 0;
  std::vector<std::string> timings = {}, cards = {};
  std::string credit = {};
};

// See grapnel_compare_options.
struct CompareOptions {
  std::vector<std::string> devices = {};
  std::vector<std::string> precisions = {};
  std::vector<int64_t> batches = {};
  double max_time_us = 0;
  int64_t max_bytes = 0;
  std::string prices = {};
};

}  // namespace v1
}  // namespace grapnel

#endif  // GRAPNEL_TYPES_H_
