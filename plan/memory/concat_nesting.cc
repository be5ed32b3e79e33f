#include "plan/memory/concat_nesting.h"

#include <algorithm>
#include <ranges>
#include <span>

namespace grapnel {
namespace {

bool JoinsChannels(const Node& node) {
  if (!node.Is<op::Concat>()) return false;
  const Type& type = node.output()->facts.type;
  const std::optional<double> axis = node.inputs().back()->facts.KnownScalar();
  return type.dtype == DType::kF32 && type.is_static() && type.bytes() > 0 &&
         (axis == -1 || axis == type.shape.rank() - 1);
}

bool CanNest(const Value& part, const TakesPitch& takes_pitch) {
  const auto allows = [&](const Node& node, int operand) {
    return JoinsChannels(node) || takes_pitch(node, operand);
  };
  // A value with very many readers is not worth asking them all, once for each Concat among them.
  constexpr size_t kMostReaders = 16;
  return part.uses().size() <= kMostReaders && allows(*part.node(), -1) &&
         std::ranges::all_of(part.uses(),
                             [&](const Use& use) { return allows(*use.node, use.operand); });
}

}  // namespace

absl::flat_hash_map<const Value*, Nest> NestConcats(const std::vector<Node*>& order,
                                                    const TakesPitch& takes_pitch) {
  absl::flat_hash_map<const Value*, Nest> nests;
  for (const Node* node : std::views::reverse(order)) {
    if (!JoinsChannels(*node)) continue;
    const auto outer = nests.find(node->output());
    Nest next = outer != nests.end() ? outer->second : Nest{node->output(), 0};
    next.concat = node;
    for (const Value* part : std::span(node->inputs()).first(node->inputs().size() - 1)) {
      if (!part->facts.type.is_static()) break;
      if (CanNest(*part, takes_pitch)) nests.try_emplace(part, next);
      next.first_channel += part->shape().dims().back().value();
    }
  }
  return nests;
}

}  // namespace grapnel
