#include "optimizers/specialization/flow.h"

#include <algorithm>

#include "base/status.h"
#include "graph/editing/nesting.h"
#include "graph/editing/trip_count.h"

namespace grapnel {
namespace {

class FlowSpecializer {
 public:
  FlowSpecializer(Graph& graph, Node* node, BodyCache& cache,
                  const std::function<absl::Status(Graph&)>& specialize)
      : graph_(graph), node_(node), cache_(cache), specialize_(specialize) {
    for (const Value* value : node->inputs()) types_.push_back(value->facts.type.KnownPart());
  }

  absl::Status Branches() {
    Bodies bodies = BodiesOf(*node_);
    std::vector<Type> results;
    for (std::shared_ptr<const Graph>& body : bodies) {
      ASSIGN_OR_RETURN(body, Specialized(body));
      const std::vector<Value*> given = ResultsOf(*body);
      if (std::ssize(given) < node_->output_count()) return Invalid("too few results");
      for (size_t i = 0; i < node_->output_count(); ++i) {
        const Type type = given[i]->facts.type.KnownPart();
        if (i == results.size()) results.push_back(type);
        results[i] = Common(results[i], type);
      }
    }
    Finish(std::move(bodies), results);
    return absl::OkStatus();
  }

  // The variables are first taken to keep the types that they start with. Those are then relaxed
  // until they hold on every trip.
  absl::Status Loop(std::optional<int64_t> assumed_trips) {
    constexpr int kMostRounds = 6;
    Bodies bodies = BodiesOf(*node_);
    const size_t count = ResultsOf(*bodies[1]).size();
    if (count > types_.size() || count < node_->output_count() || ResultsOf(*bodies[0]).empty())
      return Invalid("its bodies do not suit it");
    for (const Node* input : bodies[1]->NodesOf<op::Input>()) {
      const int64_t operand = input->As<op::Input>()->operand;
      const Value* next =
          operand >= 0 && operand < count ? ResultsOf(*bodies[1])[operand] : nullptr;
      while (next != nullptr && next->node()->Is<op::Identity>())
        next = next->node()->input(next->index());
      if (!input->As<op::Input>()->varies || next == input->output()) invariant_.push_back(operand);
    }
    carried_ = count;
    for (int round = 0;; ++round) {
      if (round == kMostRounds) return Unsupported("its types do not settle");
      ASSIGN_OR_RETURN(bodies[1], Specialized(BodiesOf(*node_)[1]));
      if (!Relax(ResultsOf(*bodies[1]))) break;
    }
    ASSIGN_OR_RETURN(bodies[0], Specialized(bodies[0]));
    Finish(std::move(bodies), types_);

    const TripCount trips = CountTrips(*node_);
    if (!trips.is_exact && !assumed_trips) return absl::OkStatus();
    op::While loop = *node_->As<op::While>();
    loop.trips = trips.is_exact ? trips.most : std::min(trips.most, *assumed_trips);
    for (const auto& [operand, counter] : trips.counters) {
      const Dim last = Dim(counter.start) + Dim(counter.step) * loop.trips;
      if (operand < node_->output_count() && types_[operand].shape.elements() == 1 &&
          (types_[operand].dtype == DType::kI64 || std::abs(last.value()) <= INT32_MAX))
        node_->output(operand)->facts.tracked = Dims{last};
    }
    graph_.SetOp(node_, std::move(loop));
    return absl::OkStatus();
  }

 private:
  bool Varies(int64_t operand) const {
    return operand < carried_ && std::ranges::count(invariant_, operand) == 0;
  }

  // True if a type had to change.
  bool Relax(const std::vector<Value*>& results) {
    bool changed = false;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!Varies(i)) continue;
      const Type common = Common(types_[i], results[i]->facts.type.KnownPart());
      // Unlike ==, the text takes two unknown sizes as alike.
      changed |= std::exchange(types_[i], common).ToString() != common.ToString();
    }
    return changed;
  }

  absl::StatusOr<BodyCache::Body> Specialized(const BodyCache::Body& original) const {
    std::vector<BodyCache::Operand> operands;
    for (int i = 0; i < std::ssize(types_); ++i) {
      const Facts& given = node_->input(i)->facts;
      std::optional<Tensor> value = given.constant;
      if (!value && given.type.is_static() && given.tracked && given.KnownInts())
        value = Tensor::FromInts(given.dtype(), given.shape().sizes(), *given.KnownInts());
      operands.push_back({types_[i], Varies(i), Varies(i) ? std::nullopt : value});
    }
    return cache_.Get(original, operands, [&] { return SpecializedTo(*original, operands); });
  }

  absl::StatusOr<BodyCache::Body> SpecializedTo(
      const Graph& original, const std::vector<BodyCache::Operand>& operands) const {
    auto body = std::make_shared<Graph>(original.Clone());
    body->source.dialect = graph_.source.dialect;
    body->source.expand = graph_.source.expand;
    for (Node* node : body->NodesOf<op::Input>()) {
      op::Input input = *node->As<op::Input>();
      if (input.operand < 0 || input.operand >= std::ssize(types_))
        return Invalid("its body reads an operand that it lacks");
      const auto& [type, varies, value] = operands[input.operand];
      const DType stated = input.type.dtype;
      input.type = type, input.varies = varies;
      if (input.type.dtype == DType::kUnknown && !input.type.is_list()) input.type.dtype = stated;
      if (value)
        body->ReplaceAllUses(node->output(), body->AddConstant(node->name() + "/value", *value));
      body->SetOp(node, std::move(input));
      RETURN_IF_ERROR(body->Reinfer(node));
    }
    RETURN_IF_ERROR(specialize_(*body));
    return body;
  }

  // A frozen variable's handle is still passed to the loop that read it, and has no kernel.
  void DropUnreadHandles(const Bodies& bodies) {
    std::vector<bool> is_read(types_.size());
    for (const auto& body : bodies) {
      for (const Node* input : body->NodesOf<op::Input>()) {
        const int64_t operand = input->As<op::Input>()->operand;
        for (const Use& use : input->output()->uses()) {
          const auto* result = use.node->As<op::Output>();
          if (operand >= carried_ || result == nullptr || result->tensor != absl::StrCat(operand))
            is_read[operand] = true;
        }
      }
    }
    for (int i = node_->Is<op::If>(); i < std::ssize(types_); ++i) {
      if (is_read[i] || Varies(i) || types_[i].dtype != DType::kUnknown) continue;
      if (i < std::min<int64_t>(carried_, node_->output_count()))
        graph_.ReplaceAllUses(node_->output(i), node_->input(i));
      graph_.SetInput(node_, i, graph_.AddConstant(node_->name() + "/unread", Tensor()));
    }
  }

  void Finish(Bodies bodies, const std::vector<Type>& results) {
    DropUnreadHandles(bodies);
    Op op = node_->op();
    VerbatimOf(op)->bodies = std::move(bodies);
    VerbatimOf(op)->payload.clear();
    graph_.SetOp(node_, std::move(op));
    for (int i = 0; i < node_->output_count(); ++i) {
      Facts& facts = node_->output(i)->facts;
      if (results[i].dtype != DType::kUnknown || results[i].is_list()) facts = {results[i]};
    }
  }

  Graph& graph_;
  Node* node_;
  BodyCache& cache_;
  const std::function<absl::Status(Graph&)>& specialize_;
  std::vector<Type> types_;  // Of the operands, on every trip.
  int64_t carried_ = 0;
  Ints invariant_;
};

}  // namespace

void SpecializeFlow(Graph& graph, Node* node, std::optional<int64_t> assumed_trips,
                    BodyCache& cache, const std::function<absl::Status(Graph&)>& specialize) {
  FlowSpecializer specializer(graph, node, cache, specialize);
  (node->Is<op::If>() ? specializer.Branches() : specializer.Loop(assumed_trips)).IgnoreError();
}

}  // namespace grapnel
