#include "plan/memory/nesting.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "graph/addressing/indexing.h"
#include "graph/op_traits.h"
#include "plan/memory/schedule.h"

namespace grapnel {
namespace {

bool JoinsChannels(const Node& node) {
  if (!node.Is<op::Concat>()) return false;
  const Type& type = node.output()->facts.type;
  const std::optional<double> axis = node.inputs().back()->facts.KnownScalar();
  return type.dtype == DType::kF32 && type.is_static() && type.bytes() > 0 &&
         (axis == -1 || axis == type.shape.rank() - 1);
}

// A value with very many readers is not worth asking them all, once for each Concat among them.
constexpr size_t kMostReaders = 16;

bool ReadersAllowPitch(const Value& part, const TakesPitch& takes_pitch) {
  const auto allows = [&](const Use& use) {
    return JoinsChannels(*use.node) || takes_pitch(*use.node, use.operand);
  };
  return part.uses().size() <= kMostReaders && std::ranges::all_of(part.uses(), allows);
}

bool CanNest(const Value& part, const TakesPitch& takes_pitch) {
  return (JoinsChannels(*part.node()) || takes_pitch(*part.node(), -1)) &&
         ReadersAllowPitch(part, takes_pitch);
}

// A fetched value may be written straight into the caller's memory, and not where it was planned.
bool MayBeFetched(const Value* value) {
  std::vector<const Value*> aliases = {BehindViews(value)};
  for (size_t i = 0; i < aliases.size(); ++i) {
    if (i == kMostReaders || aliases[i]->uses().size() > kMostReaders) return true;
    for (const auto& [reader, operand] : aliases[i]->uses()) {
      if (reader->Is<op::Output>()) return true;
      if (IsView(reader->op()) && operand < reader->output_count())
        aliases.push_back(reader->output(operand));
    }
  }
  return false;
}

bool TakesChannels(const StridedView& view, const Ints& sizes, const Shape& result) {
  Ints kept = sizes;
  kept.back() = result.rank() > 0 ? result.dims().back().value() : 0;
  if (kept.back() == 0 || result.sizes() != kept || view.dims != kept) return false;
  const Ints strides = StridesOf(sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (kept[axis] > 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

}  // namespace

absl::flat_hash_map<const Value*, Nest> NestConcats(const std::vector<Node*>& order,
                                                    const TakesPitch& takes_pitch) {
  absl::flat_hash_map<const Value*, Nest> nests;
  for (const Node* node : std::views::reverse(order)) {
    if (!JoinsChannels(*node)) continue;
    const auto outer = nests.find(node->output());
    Nest next = outer != nests.end() ? outer->second : Nest{node->output(), 0};
    next.owner = node;
    for (const Value* part : std::span(node->inputs()).first(node->inputs().size() - 1)) {
      if (!part->facts.type.is_static()) break;
      if (CanNest(*part, takes_pitch)) nests.try_emplace(part, next);
      next.first_channel += part->shape().dims().back().value();
    }
  }
  return nests;
}

std::optional<CutInPlace> AsCutInPlace(const Node& node, const TakesPitch& takes_pitch) {
  if (!node.Is<op::Split, op::Slice, op::StridedSlice>() || node.conditional()) return std::nullopt;
  const std::vector<Type> out = node.output_types();
  const auto is_sized = [](const Value* value) { return value->facts.type.is_static(); };
  if (!std::ranges::all_of(out, &Type::is_static) || !std::ranges::all_of(node.inputs(), is_sized))
    return std::nullopt;
  const std::optional<Rearrangement> cut = AsRearrangement(node.op(), node.operands(), out);
  if (!cut) return std::nullopt;
  CutInPlace in_place{node.input(cut->source)};
  const Type& type = in_place.whole->facts.type;
  if (type.dtype != DType::kF32 || type.shape.rank() < 1 || type.bytes() == 0 ||
      in_place.whole->facts.constant || MayBeFetched(in_place.whole))
    return std::nullopt;
  for (int i = 0; i < node.output_count(); ++i) {
    if (!TakesChannels(cut->outputs[i], type.shape.sizes(), out[i].shape) ||
        !ReadersAllowPitch(*node.output(i), takes_pitch))
      return std::nullopt;
    in_place.first_channels.push_back(cut->outputs[i].offset);
  }
  return in_place;
}

}  // namespace grapnel
