#include "plan/memory/memory_plan.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "base/memory.h"
#include "base/status.h"
#include "graph/bf16_product.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "plan/memory/arena_packing.h"
#include "plan/memory/schedule.h"

namespace grapnel {
namespace {

// Hands out the smallest free range that fits, and grows at its end when none does.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t Take(int64_t bytes) {
    if (bytes == 0) return 0;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [available, offset] = *fit;
      Claim(offset);
      Release(offset + bytes, available - bytes);
      return offset;
    }
    int64_t offset = size_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == size_) {
      Claim(offset = by_offset_.rbegin()->first);
    }
    size_ = SaturatingAdd(offset, bytes);
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    if (bytes == 0 || size_ == kSaturated) return;
    if (by_offset_.contains(offset + bytes)) bytes += Claim(offset + bytes);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (--before; before->first + before->second == offset)
        bytes += Claim(offset = before->first);
    }
    by_offset_[offset] = bytes;
    by_size_.insert({bytes, offset});
  }

 private:
  int64_t Claim(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

// The memory behind a value and its views.
struct Buffer {
  MemoryPlan::Place place;
  int64_t bytes = 0;
  size_t reads_left = 0;  // An Output's read never ends.
};

class Planner {
 public:
  Planner(MemoryPlan& plan, const MemoryRules& rules) : plan_(plan), rules_(rules) {
    storage_of_.reserve(plan.order.size());
    if (rules.takes_pitch) nests_ = NestConcats(plan.order, rules.takes_pitch);
  }

  void Place(size_t step) {
    const Node& node = *plan_.order[step_ = step];
    std::optional<CutInPlace> cut =
        rules_.takes_pitch ? AsCutInPlace(node, rules_.takes_pitch) : std::nullopt;
    if (cut && (storage_of_[cut->whole] == nullptr || storage_of_[cut->whole]->place.external))
      cut.reset();
    for (int i = 0; i < node.output_count(); ++i) {
      const Value* value = node.output(i);
      std::optional<Nest> nest;
      if (const auto found = nests_.find(value); found != nests_.end()) nest = found->second;
      if (cut) nest = {cut->whole, cut->first_channels[i], &node};
      Buffer* storage = cut ? storage_of_[cut->whole] : nest ? WholeOf(*nest) : StorageFor(node, i);
      storage->reads_left += value->uses().size() + 1;  // The node holds it while it runs.
      storage_of_[value] = storage;
      MemoryPlan::Place& place = plan_.places[value] = storage->place;
      if (!nest) continue;
      place.offset = SaturatingAdd(place.offset, nest->first_channel * SizeOf(value->dtype()));
      place.nested_in = nest->owner;
      place.pitch = nest->whole->shape().dims().back().value();
    }
    if (node.Is<op::Output>()) return;
    for (const Value* value : node.inputs()) FinishRead(value);
    for (int i = 0; i < node.output_count(); ++i) FinishRead(node.output(i));
    plan_.arena_bytes = arena_.size();
  }

 private:
  // The first part to be written takes the whole's memory, and holds it until the whole is made.
  Buffer* WholeOf(const Nest& nest) {
    Buffer*& storage = begun_[nest.whole];
    if (storage == nullptr) (storage = Allocate(*nest.whole))->reads_left = 1;
    return storage;
  }

  Buffer* StorageFor(const Node& node, int output) {
    if (const auto begun = begun_.extract(node.output(output))) {
      --begun.mapped()->reads_left;
      return begun.mapped();
    }
    const Role role = RoleOf(node.op());
    if (role == Role::kVariable && !node.inputs().empty()) {
      Buffer*& variable = variables_[node.input(0)];
      return variable != nullptr ? variable : variable = Allocate(*node.output(output));
    }
    Buffer* storage = IsView(node.op()) ? storage_of_[node.input(output)] : nullptr;
    if (Routes(role) && role != Role::kMerge && !node.inputs().empty())
      storage = storage_of_[node.input(0)];
    if (storage == nullptr && output == 0 && rules_.overwrites) storage = Overwritable(node);
    return storage != nullptr ? storage : Allocate(*node.output(output));
  }

  Buffer* Overwritable(const Node& node) {
    for (int operand : OverwritableOperands(node.op(), node.inputs().size())) {
      const Value* value = node.input(operand);
      Buffer* storage = storage_of_[value];
      if (storage->place.external == nullptr && storage->reads_left == 1 &&
          plan_.places[value].pitch == 0 && value->facts.type == node.output()->facts.type) {
        return storage;
      }
    }
    return nullptr;
  }

  Buffer* Allocate(const Value& value) {
    if (value.node()->Is<op::Constant, op::Input>() ||
        RoleOf(value.node()->op()) == Role::kVariable) {
      int64_t& total = value.node()->Is<op::Input>() ? plan_.input_bytes : plan_.weight_bytes;
      // A weight that is not fed is its default, which is counted already.
      if (PartOf(*value.node()) != Part::kWeight) total = SaturatingAdd(total, KnownBytes(value));
      return &storages_.emplace_back(
          Buffer{{.external = &value, .block = NewBlock(value, KnownBytes(value))}});
    }
    const int64_t bytes = RoundUp(rules_.bytes_of(value), kAlignment);
    // PlanMemory() places the results of updates.
    const int64_t taken = value.node()->Is<op::Update>() ? 0 : bytes;
    const size_t block = NewBlock(value, bytes);
    plan_.blocks[block].offset = arena_.Take(taken);
    return &storages_.emplace_back(
        Buffer{{.offset = plan_.blocks[block].offset, .block = block}, taken});
  }

  size_t NewBlock(const Value& value, int64_t bytes) {
    plan_.blocks.push_back({&value, bytes, step_, plan_.order.size() - 1});
    return plan_.blocks.size() - 1;
  }

  void FinishRead(const Value* value) {
    Buffer* storage = storage_of_[value];  // Null across an edge that closes a loop.
    if (storage == nullptr || --storage->reads_left > 0 || storage->place.external != nullptr)
      return;
    arena_.Release(storage->place.offset, storage->bytes);
    plan_.blocks[storage->place.block].last_step = step_;
  }

  MemoryPlan& plan_;
  const MemoryRules& rules_;
  size_t step_ = 0;
  Arena arena_;
  std::deque<Buffer> storages_;
  absl::flat_hash_map<const Value*, Buffer*> storage_of_, begun_, variables_;
  absl::flat_hash_map<const Value*, Nest> nests_;
};

}  // namespace

int64_t MemoryPlan::BytesInPlace(const Node& node) const {
  if (!node.Is<op::Concat>()) return 0;
  int64_t bytes = 0;
  for (const Value* part : std::set(node.inputs().begin(), node.inputs().end())) {
    if (const auto place = places.find(part);
        place != places.end() && place->second.nested_in == &node)
      bytes += KnownBytes(*part);
  }
  return bytes;
}

std::vector<int> OverwritableOperands(const Op& op, size_t operand_count) {
  if (const std::optional<Bf16Product> product = Bf16Product::Of(op, operand_count))
    return OverwritableOperands(product->core, operand_count);
  std::vector<int> operands;
  if (const int side = LocateEpilogue(op, operand_count).side; side >= 0) operands.push_back(side);
  if (Holds<op::Unary, op::Binary, op::AddN, op::BiasAdd, op::Affine, op::BatchNorm,
            op::BatchNormGrad, op::ScatterNd>(op)) {
    operands.push_back(0);
  }
  if (Holds<op::Binary, op::AddN>(op) && operand_count > 1) operands.push_back(1);
  return operands;
}

MemoryPlan PlanMemory(std::vector<Node*> order, const MemoryRules& rules) {
  MemoryPlan plan{.order = std::move(order)};
  Planner planner(plan, rules);
  plan.places.reserve(plan.order.size());
  for (size_t step = 0; step < plan.order.size(); ++step) planner.Place(step);
  return plan;
}

absl::StatusOr<MemoryPlan> PlanMemory(const Graph& graph, const MemoryRules& rules) {
  ASSIGN_OR_RETURN(std::vector<Node*> order, Schedule(graph));
  MemoryPlan plan = PlanMemory(std::move(order), rules);
  if (HasFixedOrder(graph)) RepackArena(plan);
  for (MemoryPlan::Block& block : plan.blocks) {
    if (!block.value->node()->Is<op::Update>()) continue;
    plan.places[block.value].offset = block.offset = plan.arena_bytes;
    plan.arena_bytes = SaturatingAdd(plan.arena_bytes, block.bytes);
    plan.updated_bytes = SaturatingAdd(plan.updated_bytes, block.bytes);
  }
  return plan;
}

}  // namespace grapnel
