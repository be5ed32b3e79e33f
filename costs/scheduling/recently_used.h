#ifndef GRAPNEL_COSTS_SCHEDULING_RECENTLY_USED_H_
#define GRAPNEL_COSTS_SCHEDULING_RECENTLY_USED_H_

#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace grapnel {

// Keeps at most `capacity` values, among them the half that were used last. Threads may share it.
template <typename Key, typename T>
class RecentlyUsed {
 public:
  explicit RecentlyUsed(size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const T> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = newer_.find(key); found != newer_.end()) return found->second;
    const auto older = older_.extract(key);
    return older ? Keep(key, older.mapped()) : nullptr;
  }

  // `make` runs without the lock, so two threads may both run it. It must give both the same.
  std::shared_ptr<const T> Get(const Key& key, const auto& make) {
    if (std::shared_ptr<const T> found = Find(key)) return found;
    const std::shared_ptr<const T> made(new const T(make()));
    const std::lock_guard lock(mutex_);
    return Keep(key, made);
  }

  // The more recent half first.
  std::vector<std::shared_ptr<const T>> All() {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<const T>> all;
    for (const auto* half : {&newer_, &older_}) {
      for (const auto& [key, value] : *half) all.push_back(value);
    }
    return all;
  }

 private:
  std::shared_ptr<const T> Keep(const Key& key, const std::shared_ptr<const T>& value) {
    if (newer_.size() >= capacity_ / 2) older_ = std::exchange(newer_, {});
    return newer_.try_emplace(key, value).first->second;
  }

  size_t capacity_;
  std::mutex mutex_;
  absl::flat_hash_map<Key, std::shared_ptr<const T>> newer_, older_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RECENTLY_USED_H_
