#include <algorithm>
#include <ranges>
#include <utility>

#include "base/enum_names.h"
#include "base/status.h"
#include "optimizers/sharding/stage_writer.h"

// Takes a value from the splits that its maker gives to those that a reader needs.
//
//   terms -> whole      all-reduce          part -> whole     all-gather
//   terms -> part       reduce-scatter      whole -> part     a slice, with no exchange

namespace grapnel::sharding {
namespace {

// Groups that lie directly one within another exchange as one.
std::vector<RankGroup> Merged(const std::vector<RankGroup>& groups) {
  std::vector<RankGroup> merged;
  for (const RankGroup& group : groups) {
    if (!merged.empty() && merged.back().stride == group.stride * group.ranks) {
      merged.back() = {group.over, merged.back().ranks * group.ranks, group.stride};
    } else {
      merged.push_back(group);
    }
  }
  return merged;
}

// x with `count` axes, from `axis` on, replaced by axes of these sizes.
Expr WithAxisAs(Expr x, int axis, int count, const std::vector<Expr::Operand>& sizes) {
  std::vector<Expr::Operand> all;
  for (int i = 0; i < x.shape().rank(); ++i) {
    if (i == axis) all.insert(all.end(), sizes.begin(), sizes.end());
    if (i >= axis && i < axis + count) continue;
    all.push_back(x.shape()[i].known() ? Expr::Operand(x.shape()[i].value()) : x.Size(i));
  }
  return x.Reshape(all);
}

}  // namespace

std::vector<RankGroup> StageWriter::SequenceGroups(SequenceLevel level) const {
  std::vector<RankGroup> groups;
  if (level >= kByContext && layout_.cp > 1) groups.push_back(layout_.Group(MeshAxis::kContext));
  if (level == kByContextAndTensor) groups.push_back(layout_.Group(MeshAxis::kTensor));
  return groups;
}

Expr StageWriter::Exchange(Expr x, const RankGroup& group, CollectiveKind kind, int axis) {
  if (group.ranks == 1) return x;
  return build_.Of(build_.Add(NameOf(kind), group.Exchange(kind, axis), {x}));
}

StageWriter::Held& StageWriter::Summed(const Value& value) {
  if (held_.at(&value).summed_over.empty()) return held_.at(&value);
  Held held = held_.at(&value);
  Enter(value.node()->name());
  Expr x = build_.Of(held.value);
  for (const RankGroup& group : Merged(std::exchange(held.summed_over, {}))) {
    if (layout_.sp && held.level == kByContext && group.ranks == layout_.tp) {
      x = AlongSequence(x, *study_.SequenceOf(value), [&](Expr terms, int axis) {
        return Exchange(terms, group, CollectiveKind::kReduceScatter, axis);
      });
      held.level = kByContextAndTensor;
    } else {
      x = Exchange(x, group, CollectiveKind::kAllReduce);
    }
  }
  if (build_.status().ok()) std::swap(held.value->aliases, static_cast<Value*>(x)->aliases);
  held.value = x;
  return held_[&value] = std::move(held);
}

Value* StageWriter::Moved(const Value& value, const Labels& extents,
                          std::optional<SequenceAxis> sequence, SequenceLevel level) {
  enum How { kGatherExtent, kTakeExtent, kGatherSequence, kTakeSequence, kHowCount };
  Expr x = build_.Of(held_.at(&value).value);
  const auto once = [&](int how, SequenceAxis along, const std::function<Expr(Expr, int)>& move) {
    const int64_t outer = along.outer.known() ? along.outer.value() : -along.outer.value();
    Value*& moved = moves_[{x, how, along.axis, outer}];
    if (moved == nullptr) Enter(value.node()->name()), moved = AlongSequence(x, along, move);
    x = build_.Of(moved);
  };
  const auto group_of = [&](int at) {
    return layout_.Group(at == kByContext ? MeshAxis::kContext : MeshAxis::kTensor);
  };

  // tp splits either the sequence or another axis, so what it gives up goes first.
  const std::optional<SequenceAxis> own_sequence = study_.SequenceOf(value);
  if (!sequence) level = kWholeSequence;
  int at = held_.at(&value).level;
  for (; at > (own_sequence == sequence ? level : kWholeSequence); --at) {
    if (group_of(at).ranks == 1) continue;
    once(kGatherSequence + at * kHowCount, *own_sequence, [&](Expr part, int axis) {
      return Exchange(part, group_of(at), CollectiveKind::kAllGather, axis);
    });
  }
  const Labels own = study_.ExtentsOf(value);
  for (int axis = 0; axis < std::ssize(own); ++axis) {
    if (extents[axis] == kWhole && shares_.IsSplit(own[axis]))
      once(kGatherExtent, {axis},
           [&](Expr part, int) { return GatherExtent(part, axis, own[axis]); });
  }
  for (int axis = 0; axis < std::ssize(own); ++axis) {
    if (own[axis] != kWhole || !shares_.IsSplit(extents[axis])) continue;
    once(kTakeExtent + extents[axis] * kHowCount, {axis},
         [&](Expr whole, int) { return TakeExtent(whole, axis, extents[axis]); });
  }
  while (at++ < level) {
    const RankGroup group = group_of(at);
    if (group.ranks == 1) continue;
    once(kTakeSequence + at * kHowCount, *sequence, [&](Expr whole, int axis) {
      const Values parts = build_.AddAll(op::Split{group.ranks}, {build_.Index(axis), whole},
                                         static_cast<int>(group.ranks));
      return build_.Of(parts[group.IndexOf(shares_.place())]);
    });
  }
  return x;
}

// Several sequences that lie end to end first get an axis of their own, so that each is split.
Expr StageWriter::AlongSequence(Expr x, SequenceAxis sequence,
                                const std::function<Expr(Expr, int)>& move) {
  if (sequence.outer == 1) return move(x, sequence.axis);
  const Expr apart = WithAxisAs(x, sequence.axis, 1, {SizeFromInputs(sequence.outer), -1});
  return WithAxisAs(move(apart, sequence.axis + 1), sequence.axis, 2, {-1});
}

std::vector<Stretch> StageWriter::HeldBy(int64_t rank, int extent) {
  if (study_.extents[extent].size.known()) return shares_.HeldBy(rank, extent);
  build_.Fail(
      Unsupported("a split axis is merged with one of unknown size; give the input shapes"));
  return {};
}

// The ranks' parts arrive one after another, each padded to the longest. Unless that is the order
// of the whole axis, each position is then fetched from where it arrived.
Expr StageWriter::GatherExtent(Expr x, int axis, int extent) {
  const std::vector<RankGroup> groups = Merged(shares_.Of(extent).groups);
  Ints members = {shares_.place()};
  for (const RankGroup& group : groups) {
    for (const int64_t member : std::exchange(members, {})) {
      for (int64_t i = 0; i < group.ranks; ++i) members.push_back(group.Member(member, i));
    }
  }
  std::vector<std::vector<Stretch>> parts;
  for (const int64_t member : members) parts.push_back(HeldBy(member, extent));
  if (!build_.status().ok()) return x;
  const int64_t longest = LengthOf(parts.front()), own = shares_.Of(extent).size.value();
  if (own < longest) x = x.Pad(axis, 0, longest - own);
  for (const RankGroup& group : std::views::reverse(groups))
    x = Exchange(x, group, CollectiveKind::kAllGather, axis);

  bool is_in_order = true;
  for (int64_t i = 0; i < std::ssize(parts); ++i)
    is_in_order &= parts[i] == std::vector{Stretch{i * longest, (i + 1) * longest}};
  if (is_in_order) return x;
  Ints arrivals(study_.extents[extent].size.value());
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    for (int64_t arrival = i * longest; const auto& [begin, end] : parts[i]) {
      for (int64_t position = begin; position < end; ++position) arrivals[position] = arrival++;
    }
  }
  return x.Then(op::Gather{}, {build_.Indices(arrivals), build_.Index(axis)});
}

Expr StageWriter::TakeExtent(Expr x, int axis, int extent) {
  const std::vector<Stretch> held = HeldBy(shares_.place(), extent);
  if (held.size() == 1) return x.Slice(axis, held[0].begin, held[0].end);
  Ints positions;
  for (const auto& [begin, end] : held) {
    for (int64_t position = begin; position < end; ++position) positions.push_back(position);
  }
  return x.Then(op::Gather{}, {build_.Indices(positions), build_.Index(axis)});
}

}  // namespace grapnel::sharding
