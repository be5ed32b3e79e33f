#include "graph/editing/counted_loop.h"

#include <algorithm>

#include "base/status.h"
#include "graph/editing/nesting.h"

namespace grapnel {

CountedLoop::CountedLoop(ArrayBuilder& outer, std::string name, Value* limit)
    : outer_(outer), name_(std::move(name)), limit_(limit), build_(*graph_, name_) {
  graph_->source.dialect = outer.graph().source.dialect;
  const Expr count = Carry(outer.Index(0));
  Update(count, count + 1);
}

Expr CountedLoop::Read(Value* outside) {
  if (outside == nullptr) return build_.Of(build_.Fail(Invalid("it lacks an operand")));
  const op::Input input{.type = outside->facts.type.KnownPart()};
  return build_.Of(read_.emplace_back(outside, build_.Add(input, {})).inside);
}

Expr CountedLoop::Carry(Value* initial) {
  const Expr inside = Read(initial);
  if (initial != nullptr) read_.pop_back();
  carried_.push_back({initial, inside, inside});
  return inside;
}

void CountedLoop::Update(Value* carried, Value* next) {
  if (build_.status().ok()) std::ranges::find(carried_, carried, &Variable::inside)->next = next;
}

Value* CountedLoop::Collect(Value* each) {
  const Expr list = Carry(outer_.Index(0).Then(op::List{ListKind::kReserve}));
  Update(list, list.Then(op::List{ListKind::kInsert}, {each}));
  return list;
}

absl::StatusOr<std::shared_ptr<const Graph>> CountedLoop::Condition() const {
  auto graph = std::make_shared<Graph>();
  ArrayBuilder build(*graph, "condition");
  const auto operand = [&](int64_t position, const Value* like, bool varies) {
    return build.Of(build.Add(op::Input{"", like->facts.type.KnownPart(), position, varies}, {}));
  };
  Values tests;
  if (limit_ != nullptr) {
    tests.push_back(operand(0, carried_[0].outside, true) <
                    operand(std::ssize(carried_) + std::ssize(read_), limit_, false));
  }
  const auto flag = std::ranges::find(carried_, flag_, &Variable::inside);
  if (flag != carried_.end())
    tests.push_back(operand(flag - carried_.begin(), flag->outside, true).Reshape({}));
  if (tests.empty()) tests.push_back(build.Scalar(DType::kBool, 1));
  Value* all = tests.size() > 1 ? build.Of(tests[0]).And(tests[1]) : tests[0];
  RETURN_IF_ERROR(build.status());
  RETURN_IF_ERROR(AddResults(*graph, {all}));
  return graph;
}

absl::Status CountedLoop::Add() {
  RETURN_IF_ERROR(outer_.status());
  RETURN_IF_ERROR(build_.status());
  Values operands, results;
  for (const std::vector<Variable>* variables : {&carried_, &read_}) {
    for (const auto& [outside, inside, next] : *variables) {
      graph_->SetOp(inside->node(), op::Input{"", outside->facts.type.KnownPart(),
                                              std::ssize(operands), next != nullptr});
      operands.push_back(outside);
      if (next != nullptr) results.push_back(next);
    }
  }
  if (limit_ != nullptr) operands.push_back(limit_);
  RETURN_IF_ERROR(AddResults(*graph_, results));
  ASSIGN_OR_RETURN(std::shared_ptr<const Graph> condition, Condition());
  loop_ =
      outer_.AddNode("loop", op::While{{.name = name_, .bodies = {condition, graph_}}}, operands);
  RETURN_IF_ERROR(outer_.status());
  // The sizes follow when it is specialized.
  for (int i = 0; i < std::ssize(carried_); ++i) {
    ASSIGN_OR_RETURN(Value * final, outer_.graph().OutputOf(loop_, i));
    Type& type = final->facts.type = Common(operands[i]->facts.type, results[i]->facts.type);
    if (type.shape.ranked()) type.shape = Shape::OfRank(type.shape.rank());
    if (type.is_list()) type.list_length = Dim();
  }
  return absl::OkStatus();
}

void CountedLoop::Finish() { outer_.Fail(Add()); }

Expr CountedLoop::Final(Value* carried) {
  const auto found = std::ranges::find(carried_, carried, &Variable::inside);
  return outer_.Of(outer_.status().ok() ? loop_->output(found - carried_.begin()) : nullptr);
}

Expr CountedLoop::Stacked(Value* collected) {
  return Final(collected).Then(op::List{ListKind::kStack}, {Final(counter())});
}

}  // namespace grapnel
