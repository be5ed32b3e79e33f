#include "optimizers/specialization/body_cache.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "graph/editing/nesting.h"

namespace grapnel {
namespace {

// Small constants are made afresh each time, so they go by their bytes, and weights by address.
std::string KeyOfOperands(const std::vector<BodyCache::Operand>& operands) {
  std::string key;
  for (const auto& [type, varies, value] : operands) {
    absl::StrAppend(&key, varies ? " varying " : " ", type.ToString());
    if (!value) continue;
    if (value->elements() <= kMaxTrackedElements && !value->stripped()) {
      absl::StrAppend(&key, "=", value->bytes().view);
    } else {
      absl::StrAppend(&key, "@", absl::Hex(value->address()));
    }
  }
  return key;
}

}  // namespace

absl::StatusOr<BodyCache::Body> BodyCache::Get(const Body& original,
                                               const std::vector<Operand>& operands,
                                               const std::function<absl::StatusOr<Body>()>& make) {
  const std::string key = KeyOfOperands(operands);
  if (const auto found = entries_.find({original, key}); found != entries_.end())
    return found->second.made;
  CheckLimit();
  RETURN_IF_ERROR(status_);
  const Entry entry{make(), operands};
  entries_.emplace(std::pair(original, key), entry);
  // Doing it over again to the result would change nothing.
  if (entry.made.ok()) entries_.emplace(std::pair(*entry.made, key), entry);
  return entry.made;
}

// The forms still multiply if a loop reads a growing tensor from each of the loops around it.
void BodyCache::CheckLimit() {
  constexpr int64_t kFreeForms = 2048, kFormsOfEachBody = 64;
  if (++forms_ <= kFreeForms) return;
  if (!body_count_) {
    body_count_ = 0;
    for (const Node* node : NodesAtAnyDepth(whole_)) *body_count_ += std::ssize(BodiesOf(*node));
  }
  // Loops that are spelled as switches and merges have no bodies yet.
  const int64_t limit = kFreeForms + kFormsOfEachBody * *body_count_ + whole_.size();
  if (forms_ > limit)
    status_ = Invalid("the sizes in its nested loops combine past the limit of ", limit, " ways");
}

}  // namespace grapnel
