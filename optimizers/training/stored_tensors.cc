#include "optimizers/training/stored_tensors.h"

#include <utility>

#include "absl/container/flat_hash_map.h"

namespace grapnel {
namespace {

// A tensor that was made an input is that input's default.
std::string NameInFile(const Value& value) {
  const std::vector<Use>& uses = value.uses();
  if (uses.size() == 1 && uses[0].node->Is<op::Input>())
    return uses[0].node->As<op::Input>()->tensor;
  return TensorName::Parse(value.aliases.empty() ? value.name() : value.aliases.front()).ToString();
}

}  // namespace

// Bodies hold copies of small tensors, which are known by the memory that they share.
std::vector<StoredTensor> StoredTensorsOf(const Graph& model, const Graph& step) {
  absl::flat_hash_map<const char*, std::vector<Value*>> constants;
  for (const Node* node : step.NodesOf<op::Constant>())
    constants[node->As<op::Constant>()->value.bytes().view.data()].push_back(node->output());
  std::vector<StoredTensor> stored;
  for (const Node* node : model.NodesOf<op::Constant>()) {
    const op::Constant& constant = *node->As<op::Constant>();
    if (constant.is_literal || constant.value.elements() == 0) continue;
    stored.push_back({NameInFile(*node->output()), node, constant.value});
    std::vector<Value*>& unclaimed = constants[constant.value.bytes().view.data()];
    // Two of a file's tensors may lie in the same place, and are two weights even so.
    for (Value* copy : std::exchange(unclaimed, {})) {
      const std::string& name = copy->node()->name();
      const bool is_anothers = (name != node->name() && model.Find(name) != nullptr) ||
                               copy->facts.type != constant.value.type();
      (is_anothers ? unclaimed : stored.back().copies).push_back(copy);
    }
  }
  return stored;
}

}  // namespace grapnel
