#ifndef GRAPNEL_GRAPH_EDITING_COUNTED_LOOP_H_
#define GRAPNEL_GRAPH_EDITING_COUNTED_LOOP_H_

#include <memory>
#include <string>
#include <vector>

#include "graph/editing/expression.h"

namespace grapnel {

// Writes a While that counts its trips from 0. Its body is written through body().
class CountedLoop {
 public:
  // `limit` is an i64 scalar of the outer graph, or null for none.
  CountedLoop(ArrayBuilder& outer, std::string name, Value* limit);

  ArrayBuilder& body() { return build_; }
  Expr counter() { return build_.Of(carried_[0].inside); }
  // These take a value of the outer graph, and give it as the body sees it.
  Expr Read(Value* outside);
  Expr Carry(Value* initial);
  void Update(Value* carried, Value* next);
  void StopUnless(Value* carried_flag) { flag_ = carried_flag; }
  // A carried list that gains `each` on every trip.
  Value* Collect(Value* each);

  // Adds the loop to the outer graph, whose builder takes any failure.
  void Finish();
  // In the outer graph, once it is finished.
  Expr Final(Value* carried);
  Expr Stacked(Value* collected);

 private:
  struct Variable {
    Value *outside, *inside, *next = nullptr;
  };
  absl::StatusOr<std::shared_ptr<const Graph>> Condition() const;
  absl::Status Add();

  ArrayBuilder& outer_;
  std::string name_;
  Value* limit_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  ArrayBuilder build_;
  std::vector<Variable> carried_, read_;
  Value* flag_ = nullptr;
  Node* loop_ = nullptr;
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EDITING_COUNTED_LOOP_H_
