#include "optimizers/sharding/shares.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace grapnel::sharding {
namespace {

void AppendStretch(std::vector<Stretch>& held, Stretch next) {
  if (!held.empty() && held.back().end == next.begin) {
    held.back().end = next.end;
  } else {
    held.push_back(next);
  }
}

}  // namespace

// With tp=16 and 8 heads of keys, each with 4 of queries, the first leaf has {8 ranks, 2 apart} and
// the second {2 ranks, 1 apart}. So two neighbours have the same keys, and different queries.
RankGroup Shares::GroupOf(int leaf) const {
  const auto found = study_.splits.find(leaf);
  if (found == study_.splits.end()) return {};
  const SplitLeaf& split = found->second;
  if (split.kind == SplitLeaf::kExperts) return layout_.Group(MeshAxis::kExpert);
  if (split.kind == SplitLeaf::kExpertColumns) return layout_.ExpertTensorGroup();
  const int64_t size = study_.extents[leaf].size.value(),
                left = std::max<int64_t>(layout_.tp / split.places_before, 1);
  // A classifier with fewer classes than there are ranks stays whole.
  if (split.kind == SplitLeaf::kVocabulary && size < left) return {};
  const int64_t ranks = std::min(left, size);
  return {MeshAxis::kTensor, ranks, left / ranks};
}

absl::Status Shares::CheckLeaf(int leaf, const SplitLeaf& split) const {
  const int64_t size = study_.extents[leaf].size.value(), places = size * split.places_before;
  const auto divides = [&](std::string_view key, int64_t ranks, int64_t count,
                           std::string_view what) {
    if (count % ranks == 0) return absl::OkStatus();
    return Invalid(key, "=", ranks, " does not divide the ", count, " ", what, " of ",
                   split.node->Label());
  };
  switch (split.kind) {
    case SplitLeaf::kExperts:
      return divides("ep", layout_.ep, size, "experts");
    case SplitLeaf::kExpertColumns:
      return divides(layout_.etp > 0 || layout_.ep > 1 ? "etp" : "tp", layout_.expert_tp(), size,
                     "columns in each expert");
    case SplitLeaf::kColumns: {
      const NodeStudy& product = study_[split.node];
      const int columns = product.ExtentOf(product.rule.columns);
      const bool has_groups = columns != kWhole && study_.extents[columns].joint == Joint::kProduct;
      return divides("tp", layout_.tp, size, has_groups ? "groups of columns" : "columns");
    }
    case SplitLeaf::kVocabulary:
      return absl::OkStatus();
    case SplitLeaf::kHeads:
      break;
  }
  if (!split.ends_chain) return absl::OkStatus();
  RETURN_IF_ERROR(divides("tp", layout_.tp, places, "heads"));
  for (int before = split.previous; before != kWhole; before = study_.splits.at(before).previous) {
    const int64_t shared =
        study_.splits.at(before).places_before * study_.extents[before].size.value();
    if (shared % layout_.tp != 0 && layout_.tp % shared != 0) {
      return Invalid("tp=", layout_.tp, " neither divides nor is a multiple of the ", shared,
                     " heads of keys and values that go with ", split.node->Label());
    }
  }
  return absl::OkStatus();
}

absl::Status Shares::Check() const {
  // The first in the model is reported.
  absl::Status status;
  int first = static_cast<int>(study_.order.size());
  bool has_experts = false;
  for (const auto& [leaf, split] : study_.splits) {
    has_experts |= split.node->Is<op::Experts>();
    if (study_[split.node].place >= first) continue;
    if (absl::Status own = CheckLeaf(leaf, split); !own.ok())
      status = std::move(own), first = study_[split.node].place;
  }
  if (!has_experts && (layout_.ep > 1 || layout_.etp > 1))
    return Invalid("the model has no experts for ", layout_.ep > 1 ? "ep" : "etp", " to split");
  return status;
}

const Share& Shares::Of(int extent) {
  if (const auto found = shares_.find(extent); found != shares_.end()) return found->second;
  if (extent == kWhole) return shares_[extent];
  const Extent& whole = study_.extents[extent];
  Share share{.size = whole.size};
  if (!whole.joint) {
    if (const RankGroup group = GroupOf(extent); group.ranks > 1) {
      const int64_t size = whole.size.value();
      share = {{group}, size / group.ranks + int64_t{group.IndexOf(place_) < size % group.ranks}};
    }
  } else if (whole.obstacle == Obstacle::kNone) {
    const Share &a = Of(whole.first), &b = Of(whole.second);
    const bool is_sum = whole.joint == Joint::kSum;
    share.groups = a.groups;
    for (const RankGroup& group : b.groups) {
      if (std::ranges::count(share.groups, group) == 0) share.groups.push_back(group);
    }
    std::ranges::sort(share.groups, std::greater(), &RankGroup::stride);
    if (!share.groups.empty()) share.size = is_sum ? a.size + b.size : a.size * b.size;
    share.overlaps = a.overlaps || b.overlaps || (is_sum && a.groups != b.groups);
  }
  return shares_[extent] = std::move(share);
}

std::vector<Stretch> Shares::HeldBy(int64_t rank, int extent) {
  const Extent& whole = study_.extents[extent];
  const int64_t size = whole.size.value();
  if (!IsSplit(extent)) return {{0, size}};
  if (!whole.joint) {
    const RankGroup group = GroupOf(extent);
    const auto start = [&](int64_t index) {
      return size / group.ranks * index + std::min(index, size % group.ranks);
    };
    return {{start(group.IndexOf(rank)), start(group.IndexOf(rank) + 1)}};
  }
  const std::vector<Stretch> first = HeldBy(rank, whole.first), second = HeldBy(rank, whole.second);
  std::vector<Stretch> held;
  const auto append_second = [&](int64_t offset) {
    for (const Stretch& part : second)
      AppendStretch(held, {offset + part.begin, offset + part.end});
  };
  if (whole.joint == Joint::kSum) {
    held = first;
    append_second(study_.extents[whole.first].size.value());
    return held;
  }
  const int64_t inner = study_.extents[whole.second].size.value();
  const bool splits_inner = IsSplit(whole.second);
  for (const auto& [begin, end] : first) {
    if (!splits_inner) held.push_back({begin * inner, end * inner});
    for (int64_t i = begin; splits_inner && i < end; ++i) append_second(i * inner);
  }
  return held;
}

}  // namespace grapnel::sharding
