#include "formats/onnx/value_info.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

namespace grapnel::onnx {
namespace {

// Equal sizes get one name: an input's own, or else one that the file does not use.
class SizeNamer {
 public:
  SizeNamer(const Graph& graph, const ox::GraphProto& proto) {
    for (const auto* infos : {&proto.input(), &proto.output(), &proto.value_info()}) {
      for (const ox::ValueInfoProto& info : *infos) {
        for (const auto& dim : info.type().tensor_type().shape().dim())
          taken_.insert(dim.dim_param());
      }
    }
    for (const Node* node : graph.NodesOf<op::Input>()) {
      const std::vector<std::string> names = SizeNames(*node->As<op::Input>());
      for (int axis = 0; axis < node->output()->shape().rank(); ++axis) {
        if (!names[axis].empty() && taken_.contains(names[axis]))
          names_.emplace(KeyOf(node->output()->shape()[axis]), names[axis]);
      }
    }
  }

  const std::string& NameOf(Dim size) {
    std::string& name = names_[KeyOf(size)];
    while (name.empty()) {
      const std::string fresh = absl::StrCat("size_", next_++);
      if (!taken_.contains(fresh)) name = fresh;
    }
    return name;
  }

 private:
  static std::pair<uint64_t, int64_t> KeyOf(Dim size) { return {size.symbol(), size.value()}; }

  std::map<std::pair<uint64_t, int64_t>, std::string> names_;
  absl::flat_hash_set<std::string> taken_;
  int next_ = 0;
};

}  // namespace

void DeclareProvedSizes(const Graph& graph, const std::vector<Node*>& order,
                        const absl::flat_hash_map<const Value*, std::string>& names,
                        ox::GraphProto& proto) {
  // After an op that is not understood, even a rank may only be the file's word for it.
  const std::vector<bool> is_doubted = Downstream(graph, order, [](const Node& node) {
    return node.verbatim() != nullptr && !node.Is<op::Call>();
  });
  absl::flat_hash_set<std::string> declared;
  for (const auto* infos : {&proto.output(), &proto.value_info()}) {
    for (const ox::ValueInfoProto& info : *infos) declared.insert(info.name());
  }
  SizeNamer namer(graph, proto);
  for (const Node* node : order) {
    if (is_doubted[node->id()] || node->Is<op::Input, op::Constant>()) continue;
    for (int i = 0; i < node->output_count(); ++i) {
      const Value* value = node->output(i);
      const Shape& shape = value->shape();
      const auto name = names.find(value);
      // A runtime infers static shapes well enough itself.
      if (name == names.end() || !IsFloat(value->dtype()) || shape.rank() < 3 ||
          shape.is_static() || !declared.insert(name->second).second)
        continue;
      ox::ValueInfoProto& info = *proto.add_value_info();
      info.set_name(name->second);
      WriteType(value->facts.type, *info.mutable_type());
      auto& dims = *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (!shape[axis].known() && !shape[axis].anonymous())
          dims[axis].set_dim_param(namer.NameOf(shape[axis]));
      }
    }
  }
}

}  // namespace grapnel::onnx
