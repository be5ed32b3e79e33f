#include "runtime/resizing/node_classes.h"

#include <algorithm>
#include <string>
#include <tuple>

#include "graph/attributes.h"

namespace grapnel {
namespace {

// Large constants decide no sizes, unless they are indices.
bool HoldsWeights(const Facts& facts) {
  return facts.constant && !IsIndex(facts.dtype()) &&
         facts.constant->elements() > kMaxTrackedElements;
}

struct FormKey {
  DType dtype;
  std::vector<std::pair<int64_t, uint64_t>> sizes;
  enum Source { kComputed, kIndices, kWeights, kLiteral } source = kComputed;
  std::pair<int, int> producer;  // A class and its result. Indices may come to be known as sizes.
  std::string_view bytes;

  bool operator==(const FormKey&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const FormKey& key) {
    return Hash::combine(std::move(hash), key.dtype, key.sizes, key.source, key.producer,
                         key.bytes);
  }
};

FormKey KeyOfForm(const Value& value, int producer) {
  FormKey key{value.dtype()};
  for (const Dim size : value.shape().dims()) key.sizes.emplace_back(size.value(), size.symbol());
  if (HoldsWeights(value.facts)) {
    key.source = FormKey::kWeights;
    if (const Packing* packing = value.facts.constant->packing()) key.bytes = packing->form;
    // A kernel may take only zero points that are all the same.
    if (!IsFloat(value.dtype()) && value.facts.constant->IsUniform())
      key.bytes = value.facts.constant->bytes().view.substr(0, SizeOf(value.dtype()));
  } else if (value.facts.constant) {
    key.source = FormKey::kLiteral, key.bytes = value.facts.constant->bytes().view;
  } else if (IsIndex(value.dtype())) {
    key.source = FormKey::kIndices, key.producer = {producer, value.index()};
  }
  return key;
}

}  // namespace

NodeClasses::NodeClasses(const std::vector<Node*>& order) {
  absl::flat_hash_map<FormKey, int> known_forms;
  absl::flat_hash_map<std::tuple<std::string, Attributes, std::vector<int>>, int> known_classes;
  const auto add_form = [&](const Value* value, int producer) {
    const auto [entry, is_new] = known_forms.try_emplace(KeyOfForm(*value, producer), forms.size());
    if (is_new) {
      const bool varies =
          !value->facts.type.is_static() ||
          (entry->first.source == FormKey::kIndices && producer >= 0 && classes[producer].varies);
      forms.push_back({value, varies ? varying_forms++ : -1});
    }
    return form_of[value] = entry->second;
  };
  const auto is_varying = [&](int form) { return forms[form].varying >= 0; };
  for (const Node* node : order) {
    if (node->Is<op::Input, op::Constant>()) add_form(node->output(), -1);
    if (node->Is<op::Input, op::Constant, op::Output>()) continue;
    Class made{.members = {}, .shares_kernel = !node->Is<op::Random>()};
    for (const Value* operand : node->inputs()) {
      made.operands.push_back(form_of.at(operand));
      made.shares_kernel &= !HoldsWeights(operand->facts);
    }
    OpText text = ToText(node->op());
    const auto [entry, is_new] = known_classes.try_emplace(
        {std::move(text.name), std::move(text.attributes), made.operands}, classes.size());
    const int index = entry->second;
    made.varies = std::ranges::any_of(made.operands, is_varying);
    if (is_new) classes.push_back(std::move(made));
    for (int i = 0; i < node->output_count(); ++i) {
      // A size that inference cannot explain has a symbol for each node. Those of a class are
      // equal.
      if (!is_new) form_of[node->output(i)] = classes[index].results[i];
      if (is_new) classes[index].results.push_back(add_form(node->output(i), index));
    }
    classes[index].varies |= std::ranges::any_of(classes[index].results, is_varying);
    class_of[node] = {index, static_cast<int>(classes[index].members.size())};
    classes[index].members.push_back(node);
  }
}

}  // namespace grapnel
