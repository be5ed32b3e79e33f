#ifndef GRAPNEL_LIBRARY_TENSORS_H_
#define GRAPNEL_LIBRARY_TENSORS_H_

#include <list>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/attributes.h"
#include "graph/types/facts.h"
#include "grapnel/c_api.h"

// Tensors and nodes to and from the C interface.

namespace grapnel::library {

absl::StatusOr<std::string> NameOfTensor(const grapnel_tensor& tensor);
absl::StatusOr<Type> TypeOf(const grapnel_tensor& tensor);
// Empty without data, unless it has no elements. It points into the caller's memory unless it
// `copies`.
absl::StatusOr<std::optional<Tensor>> ValueOf(const grapnel_tensor& tensor, bool copies);
absl::StatusOr<std::variant<std::monostate, Shape, Tensor>> FeedOf(const grapnel_tensor& tensor,
                                                                   bool copies = true);
absl::StatusOr<OpText> OpTextOf(const grapnel_node& node);

void SetType(const Type& type, grapnel_tensor& tensor);

// Owns the names of its tensors.
class TensorViews {
 public:
  void Add(std::string name, const Facts& facts);
  const std::vector<grapnel_tensor>& list() const { return list_; }

 private:
  std::list<std::string> names_;
  std::vector<grapnel_tensor> list_;
};

class NodeView {
 public:
  // Its tensors have no names, unless they are added later instead.
  NodeView(std::string name, const Op& op, const Operands& in = {},
           const std::vector<Type>& out = {});
  void SetAttributes(Attributes attributes) { text_.attributes = std::move(attributes); }

  // It lasts as long as the view.
  const grapnel_node* Get();

  TensorViews inputs, outputs;

 private:
  std::string name_, form_;
  OpText text_;
  std::vector<grapnel_attribute> attributes_;
  grapnel_node node_{};
};

}  // namespace grapnel::library

#endif  // GRAPNEL_LIBRARY_TENSORS_H_
