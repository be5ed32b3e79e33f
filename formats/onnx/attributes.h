#ifndef GRAPNEL_FORMATS_ONNX_ATTRIBUTES_H_
#define GRAPNEL_FORMATS_ONNX_ATTRIBUTES_H_

#include <algorithm>
#include <optional>
#include <string_view>

#include "formats/onnx/tensors.h"

// Edits to a node's attributes.

namespace grapnel::onnx {

inline ox::AttributeProto& AddAttribute(ox::NodeProto& node, std::string_view name,
                                        AttributeType type) {
  ox::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}
inline void SetInt(ox::NodeProto& node, std::string_view name, int64_t value) {
  AddAttribute(node, name, kInt).set_i(value);
}
inline void SetFloat(ox::NodeProto& node, std::string_view name, double value) {
  AddAttribute(node, name, kFloat).set_f(static_cast<float>(value));
}
inline void SetText(ox::NodeProto& node, std::string_view name, std::string_view value) {
  AddAttribute(node, name, kString).set_s(value);
}
inline void SetList(ox::NodeProto& node, std::string_view name, const Ints& values) {
  AddAttribute(node, name, kInts).mutable_ints()->Assign(values.begin(), values.end());
}

// Removes it from the node.
inline std::optional<ox::AttributeProto> TakeAttribute(ox::NodeProto& node, std::string_view name) {
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, name, &ox::AttributeProto::name);
  if (found == attributes.end()) return std::nullopt;
  ox::AttributeProto taken = *found;
  attributes.erase(found);
  return taken;
}

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_ATTRIBUTES_H_
