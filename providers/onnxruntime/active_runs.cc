#include "providers/onnxruntime/active_runs.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

namespace grapnel::provider {
namespace {

// The C interface can set the flag but not read it. It is a bool near the start of the options,
// after two ints and a string. So that no release's layout is assumed, this sets the flag in
// options of its own, and sees which byte changes. It gives nothing unless one byte goes from 0
// to 1.
std::optional<size_t> FindTerminateFlag() {
  Ort::RunOptions options;
  const auto first_bytes = [&] {
    std::array<char, 64> bytes{};
    std::memcpy(bytes.data(), static_cast<OrtRunOptions*>(options), bytes.size());
    return bytes;
  };
  auto expected = first_bytes();
  options.SetTerminate();
  const auto changed = first_bytes();
  const size_t offset = std::ranges::mismatch(expected, changed).in1 - expected.begin();
  if (offset == expected.size() || expected[offset] != 0) return std::nullopt;
  expected[offset] = 1;
  return expected == changed ? std::optional(offset) : std::nullopt;
}

}  // namespace

void ActiveRuns::Begin(const OrtRunOptions& options) {
  const std::scoped_lock lock(mutex_);
  by_caller_[std::this_thread::get_id()] = &options;
}

void ActiveRuns::End() {
  const std::scoped_lock lock(mutex_);
  by_caller_.erase(std::this_thread::get_id());
}

const bool* ActiveRuns::TerminateFlag() const {
  static const std::optional<size_t> offset = FindTerminateFlag();
  const std::scoped_lock lock(mutex_);
  const auto run =
      by_caller_.size() == 1 ? by_caller_.begin() : by_caller_.find(std::this_thread::get_id());
  if (!offset || run == by_caller_.end()) return nullptr;
  return reinterpret_cast<const bool*>(run->second) + *offset;
}

}  // namespace grapnel::provider
