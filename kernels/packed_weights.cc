#include "kernels/packed_weights.h"

#include "base/memory.h"
#include "base/status.h"

namespace grapnel {

absl::StatusOr<std::shared_ptr<std::byte>> PackedWeights::Get(
    std::vector<Tensor> sources, std::string form, int64_t bytes,
    absl::FunctionRef<void(std::byte*)> pack) {
  return Get(std::move(sources), std::move(form), [&] {
    absl::StatusOr<std::shared_ptr<std::byte>> memory = AllocateBytes(bytes);
    if (memory.ok()) pack(memory->get());
    return memory;
  });
}

absl::StatusOr<std::shared_ptr<std::byte>> PackedWeights::Get(
    std::vector<Tensor> sources, std::string form,
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<std::byte>>()> make) {
  Key key;
  key.second = std::move(form);
  for (const Tensor& source : sources)
    key.first.emplace_back(source.address(), source.type().bytes());
  const std::scoped_lock lock(mutex_);
  if (copies_.size() >= sweep_at_) {
    std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = (2 * copies_.size()) + 1;
  }
  std::shared_ptr<Copy> copy = copies_[key].lock();
  if (copy == nullptr) {
    ASSIGN_OR_RETURN(std::shared_ptr<std::byte> memory, make());
    copies_[key] = copy = std::make_shared<Copy>(Copy{std::move(sources), std::move(memory)});
  }
  return std::shared_ptr<std::byte>(copy, copy->memory.get());
}

}  // namespace grapnel
