#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/attributes.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

namespace grapnel::passes {
namespace {

// Large constants are told apart by their first bytes, so that most weights are never read.
constexpr size_t kMaxLookAlikes = 8;

struct Key {
  std::string op;
  std::vector<std::pair<std::string, std::string>> attributes;
  std::vector<const Value*> inputs;
  std::string device;
  size_t sample = 0;

  bool operator==(const Key&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Key& key) {
    return Hash::combine(std::move(hash), key.op, key.attributes, key.inputs, key.device,
                         key.sample);
  }
};

Key KeyOf(const Node& node) {
  if (const auto* constant = node.As<op::Constant>()) {
    return {.op = constant->value.type().ToString(),
            .device = node.notes.device,
            .sample = constant->value.HashOfFirstBytes()};
  }
  OpText text = ToText(node.op());
  Key key{std::move(text.name),
          std::move(text.attributes),
          {node.inputs().begin(), node.inputs().end()},
          node.notes.device};
  const auto* binary = node.As<op::Binary>();
  if (binary != nullptr && (binary->kind == BinaryKind::kAdd || binary->kind == BinaryKind::kMul))
    std::ranges::sort(key.inputs);
  return key;
}

bool HaveSameBytes(const Node& a, const Node& b) {
  if (!a.Is<op::Constant>()) return a.output_count() == b.output_count();
  const Tensor &first = a.As<op::Constant>()->value, &second = b.As<op::Constant>()->value;
  if (first.address() == second.address()) return true;
  if (first.stripped() || second.stripped() || first.packing() || second.packing()) return false;
  const bool same = first.bytes().view == second.bytes().view;
  ForgetPages(first.bytes().view);
  ForgetPages(second.bytes().view);
  return same;
}

// Exporters work out the same sizes again in every layer, each time from another tensor. Those are
// equal by what they hold, however they were computed.
std::optional<Key> KeyOfSizes(const Node& node) {
  if (node.output_count() != 1 || node.Is<op::Constant>()) return std::nullopt;
  const Facts& facts = node.output()->facts;
  if (!facts.tracked || std::ranges::any_of(*facts.tracked, &Dim::anonymous)) return std::nullopt;
  Key key{.op = absl::StrCat("sizes ", facts.type.ToString()), .device = node.notes.device};
  for (const Dim size : *facts.tracked)
    absl::StrAppend(&key.op, " ", size.value(), "*", size.symbol());
  return key;
}

class DuplicateMerger {
 public:
  explicit DuplicateMerger(Rewriter& rewriter)
      : rewriter_(rewriter), unlisted_(rewriter.graph().id_limit()) {}

  void Visit(Node* node) {
    if (node->pinned() || node->output_count() == 0 || node->Is<op::Input>() ||
        MayHaveEffects(node->op()))
      return;
    std::optional<Key> key = rewriter_.FollowsOpaque(node) ? std::nullopt : KeyOfSizes(*node);
    // A twin would read the same operands. Most nodes are the only reader of one, and need no key.
    if (!key && std::ranges::any_of(node->inputs(),
                                    [](const Value* value) { return value->uses().size() == 1; })) {
      unlisted_[node->id()] = true;
      return;
    }
    std::vector<Node*>& alike = seen_[key ? *std::move(key) : KeyOf(*node)];
    const auto twin = std::ranges::find_if(alike, [&](const Node* other) {
      return !other->removed() && HaveSameBytes(*node, *other);
    });
    if (twin != alike.end()) return Merge(node, **twin);
    if (alike.size() < kMaxLookAlikes) alike.push_back(node);
  }

 private:
  void Merge(Node* node, const Node& twin) {
    std::vector<Value*> values(node->output_count());
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = twin.output(i);
      // Its only reader is about to have company.
      Node* reader = values[i]->uses().size() == 1 ? values[i]->uses()[0].node : nullptr;
      if (reader == nullptr || !unlisted_[reader->id()]) continue;
      unlisted_[reader->id()] = false;
      seen_[KeyOf(*reader)].push_back(reader);
    }
    rewriter_.Replace(node, values);
  }

  Rewriter& rewriter_;
  absl::flat_hash_map<Key, std::vector<Node*>> seen_;
  std::vector<bool> unlisted_;  // By id: visited, but not in `seen_`.
};

}  // namespace

absl::Status MergeDuplicates(Rewriter& rewriter) {
  DuplicateMerger merger(rewriter);
  return rewriter.ForEachNode([&](Node* node) {
    merger.Visit(node);
    return absl::OkStatus();
  });
}

}  // namespace grapnel::passes
