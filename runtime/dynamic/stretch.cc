#include "runtime/dynamic/stretch.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// Each stretch keeps its arena, where interpreted nodes share one pool. This bounds what it writes.
constexpr int64_t kMostStretchBytes = 1 << 20;
constexpr size_t kFewestStretchNodes = 4;

bool HasKnownSizes(const Value* value) {
  return value->facts.type.is_static() && !value->facts.type.is_list();
}

// Empty for a node that no stretch may take.
std::optional<int64_t> BytesInAStretch(const Node& node) {
  if (node.verbatim() != nullptr || !node.waits_on().empty() || node.output_count() == 0 ||
      IsSearch(node.op()) || node.Is<op::List, op::Update, op::Constant>() ||
      !std::ranges::all_of(node.inputs(), HasKnownSizes))
    return std::nullopt;
  int64_t bytes = 0;
  for (int i = 0; i < node.output_count(); ++i) {
    if (!HasKnownSizes(node.output(i))) return std::nullopt;
    if (!IsView(node.op())) bytes = SaturatingAdd(bytes, node.output(i)->facts.type.bytes());
  }
  return bytes <= kMostStretchBytes ? std::optional(bytes) : std::nullopt;
}

// Such names sort as their numbers do, so a map of them is in order.
std::string NameAt(size_t position) { return absl::StrFormat("%09d", position); }

}  // namespace

// A node that must be interpreted waits until the open stretch needs it. The stretch's nodes have
// no effects, so they may pass it.
std::vector<std::vector<const Node*>> GroupIntoStretches(const std::vector<const Node*>& order) {
  std::vector<std::vector<const Node*>> groups;
  std::vector<const Node*> stretch, waiting;
  absl::flat_hash_set<const Node*> is_waiting;
  int64_t bytes = 0;
  const auto close = [&] {
    if (stretch.size() >= kFewestStretchNodes) groups.push_back(std::exchange(stretch, {}));
    for (const Node* node : stretch) groups.push_back({node});
    for (const Node* node : waiting) groups.push_back({node});
    stretch.clear(), waiting.clear(), is_waiting.clear(), bytes = 0;
  };
  for (const Node* node : order) {
    const std::optional<int64_t> more = BytesInAStretch(*node);
    if (!more) {
      waiting.push_back(node), is_waiting.insert(node);
      continue;
    }
    if (bytes + *more > kMostStretchBytes ||
        std::ranges::any_of(node->inputs(),
                            [&](const Value* value) { return is_waiting.contains(value->node()); }))
      close();
    stretch.push_back(node), bytes += *more;
  }
  close();
  return groups;
}

std::unique_ptr<Stretch> Stretch::Of(const std::vector<const Node*>& nodes, const Graph& graph,
                                     const SessionOptions& options) {
  auto made = std::make_unique<Stretch>();
  made->graph_ = &graph;
  Graph own;
  own.source.dialect = graph.source.dialect;
  const absl::flat_hash_set<const Node*> members(nodes.begin(), nodes.end());
  absl::flat_hash_map<const Value*, Value*> twins;
  // A node keeps its name, for its errors and its random series. The others' cannot be a node's.
  auto unused_name = [&, count = 0]() mutable {
    std::string name;
    do name = absl::StrCat("stretch ", count++);
    while (graph.Find(name) != nullptr);
    return name;
  };
  for (const Node* node : nodes) {
    std::vector<Value*> operands;
    for (const Value* value : node->inputs()) {
      Value*& twin = twins[value];
      if (twin == nullptr && value->facts.constant)
        twin = own.AddConstant(unused_name(), *value->facts.constant);
      if (twin == nullptr) {
        const std::string name = NameAt(made->operands_.size());
        const absl::StatusOr<Node*> input =
            own.Add(unused_name(), op::Input{name, value->facts.type});
        if (!input.ok()) return nullptr;
        twin = (*input)->output();
        made->operands_.push_back(value);
        made->feeds_[name];
      }
      operands.push_back(twin);
    }
    const absl::StatusOr<Node*> added = own.Add(node->name(), node->op(), operands);
    if (!added.ok() || (*added)->output_count() != node->output_count()) return nullptr;
    for (int i = 0; i < node->output_count(); ++i) {
      const Value* value = node->output(i);
      Value* twin = twins[value] = (*added)->output(i);
      // A size may have followed from what the whole graph knew of an operand's elements.
      if (twin->facts.type != value->facts.type) return nullptr;
      if (std::ranges::all_of(value->uses(),
                              [&](const Use& use) { return members.contains(use.node); }))
        continue;
      const std::string name = NameAt(made->results_.size());
      if (!own.Add(unused_name(), op::Output{name}, {twin}).ok()) return nullptr;
      made->results_.push_back(value);
    }
  }
  absl::StatusOr<std::unique_ptr<Session>> session = Session::Create(std::move(own), options);
  if (!session.ok() || !(*session)->is_static()) return nullptr;
  made->session_ = *std::move(session);
  return made;
}

// The results are copied out of the arena, since a loop may still read the last trip's.
absl::Status Stretch::Run(KernelContext& context, const RunControl& control, Data& in, Data& out) {
  for (size_t i = 0; auto& [name, feed] : feeds_) {
    if (!in[i].tensor) return Invalid(operands_[i]->node()->Label(), " gave no tensor");
    feed = *std::move(in[i++].tensor);
  }
  const absl::StatusOr<TensorMap> results =
      session_->Run(feeds_, {.is_cancelled = control.is_cancelled});
  for (auto& [name, feed] : feeds_) feed = Tensor();
  RETURN_IF_ERROR(results.status());
  for (const auto& [name, result] : *results) {
    ASSIGN_OR_RETURN(out.emplace_back().tensor,
                     context.pool->Allocate(result.dtype(), result.dims()));
    std::ranges::copy(result.bytes().view, out.back().tensor->mutable_data<char>());
  }
  return absl::OkStatus();
}

std::vector<Session::Step> Stretch::ListSteps() const {
  std::vector<Session::Step> steps = session_->steps();
  for (Session::Step& step : steps) step.node = graph_->Find(step.node->name());
  return steps;
}

void Stretch::ReportTimes(std::span<Session::Step> steps) const {
  for (size_t i = 0; i < steps.size(); ++i) steps[i].last_run_us = session_->steps()[i].last_run_us;
}

}  // namespace grapnel
