#include "workflows/weights.h"

#include <algorithm>
#include <map>

#include "base/status.h"
#include "graph/editing/nesting.h"
#include "plan/memory/schedule.h"

namespace grapnel {
namespace {

// `replace` gives nothing for a tensor that is to stay.
absl::Status ReplaceConstants(
    Graph& graph,
    const std::function<absl::StatusOr<std::optional<Tensor>>(const Tensor&)>& replace) {
  // Several nodes may hold one tensor, and must go on sharing it.
  std::map<std::pair<const char*, std::string>, std::pair<Tensor, Tensor>> replaced;
  return EditAtAnyDepth(graph, [&](Graph& part) -> absl::Status {
    const int64_t revision = part.revision();
    for (Node* node : part.NodesOf<op::Constant>()) {
      const Tensor tensor = node->As<op::Constant>()->value;
      const std::pair key(tensor.bytes().view.data(), tensor.type().ToString());
      if (!replaced.contains(key)) {
        ASSIGN_OR_RETURN(const std::optional<Tensor> other, replace(tensor));
        if (!other) continue;
        replaced[key] = {tensor, *other};  // The old one keeps its address from being used again.
      }
      part.SetOp(node, op::Constant{replaced[key].second});
    }
    // The facts about values hold tensors too, and a call's may come from its body.
    const bool has_changed = part.revision() != revision || !part.NodesOf<op::Call>().empty();
    return has_changed ? part.Reinfer() : absl::OkStatus();
  });
}

absl::StatusOr<std::optional<Tensor>> CopyIfMapped(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes().view;
  if (!IsMapped(bytes)) return std::nullopt;
  ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(tensor.dtype(), tensor.dims()));
  std::ranges::copy(bytes, copy.mutable_data<char>());
  ForgetPages(bytes);
  return copy;
}

}  // namespace

absl::Status StripWeights(Graph& graph) {
  return ReplaceConstants(
      graph, [](const Tensor& weights) -> absl::StatusOr<std::optional<Tensor>> {
        // Indices and small tensors may decide shapes or rewrites.
        constexpr int64_t kLeastBytes = 64 << 10;
        if (IsIndex(weights.dtype()) || weights.type().bytes() < kLeastBytes || weights.stripped())
          return std::nullopt;
        return Tensor::Stripped(weights.dtype(), weights.dims());
      });
}

absl::Status StripWeightsIfLarge(Graph& graph) {
  return WeightBytes(graph) > kLargeModelBytes ? StripWeights(graph) : absl::OkStatus();
}

absl::Status DetachFromFiles(Graph& graph) {
  RETURN_IF_ERROR(ReplaceConstants(graph, CopyIfMapped));
  return EditAtAnyDepth(graph, [](Graph& part) {
    for (absl::Cord* cord : {&part.source.header, &part.source.package}) {
      if (std::any_of(cord->chunk_begin(), cord->chunk_end(), IsMapped)) *cord = std::string(*cord);
    }
    return absl::OkStatus();
  });
}

}  // namespace grapnel
