#include "costs/scheduling/batches.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "base/status.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

bool HasBatch(const Node* node) {
  return node->Is<op::Input>() && node->output()->shape().rank() > 0 &&
         !node->output()->shape()[0].known();
}

bool SamePrice(const BatchCost& a, const BatchCost& b) {
  const auto figures = [](const BatchCost& cost) {
    return std::tie(cost.time_us, cost.low_us, cost.high_us, cost.peak_bytes, cost.work.macs,
                    cost.work.flops, cost.work.bytes);
  };
  return figures(a) == figures(b);
}

absl::StatusOr<BatchCost> Bisect(const PriceAtBatch& price, const Budget& budget) {
  BatchCost best;
  for (int64_t too_many = BatchPricer::kMaxBatch + 1; best.batch + 1 < too_many;) {
    const int64_t batch =
        std::min(std::max<int64_t>(2 * best.batch, 1), (best.batch + too_many) / 2);
    ASSIGN_OR_RETURN(const BatchCost cost, price(batch));
    if (!budget.Allows(cost)) {
      too_many = batch;
      continue;
    }
    if (!cost.unknown.empty()) {
      return Unsupported("no batch can be promised to fit the budget, since the work of ",
                         cost.unknown, " is unknown and each price is only a lower bound");
    }
    best = cost;
  }
  return best;
}

}  // namespace

BatchCost BatchCost::Of(int64_t batch, const GraphCost& cost) {
  const NodeCost* unknown = cost.FirstUnknown();
  return {batch,
          cost.time_us,
          cost.low_us,
          cost.high_us,
          cost.peak_bytes(),
          cost.work,
          unknown != nullptr ? unknown->node->Label() : ""};
}

absl::StatusOr<PriceAtBatch> WithoutRewriting(const Graph& graph, Device device) {
  const auto symbolic = std::make_shared<const Graph>(graph.Clone());
  // These would take most of a copy's time. Eager PyTorch's plan asks which values have aliases.
  for (Node* node : symbolic->nodes()) {
    node->notes = {};
    for (int i = 0; i < node->output_count() && device.runtime != Runtime::kEager; ++i)
      node->output(i)->aliases.clear();
  }
  ASSIGN_OR_RETURN(std::vector<Node*> order, TopologicalOrder(*symbolic));
  return [symbolic, order = std::move(order),
          estimator = Estimator(std::move(device), Estimator::kLeaveUnpriced)](
             int64_t batch) -> absl::StatusOr<BatchCost> {
    Graph sized = symbolic->Clone();  // Every copy of a copy has the same ids.
    for (const Node* original : order) {
      Node* node = sized.node(original->id());
      if (HasBatch(node)) {
        op::Input input = *node->As<op::Input>();
        input.type.shape.at(0) = batch;
        sized.SetOp(node, std::move(input));
      }
      if (!node->Is<op::Constant>()) RETURN_IF_ERROR(sized.Reinfer(node));
    }
    ASSIGN_OR_RETURN(const GraphCost cost, estimator.Price(sized));
    return BatchCost::Of(batch, cost);
  };
}

struct BatchPricer::Probes {
  std::mutex mutex;
  std::map<int64_t, Probe> by_batch;
};

BatchPricer::BatchPricer(PriceAtBatch exact, PriceAtBatch quick)
    : exact_(std::move(exact)), quick_(std::move(quick)), probes_(std::make_shared<Probes>()) {}

BatchPricer::Probe BatchPricer::ProbeAt(int64_t batch) const {
  std::unique_lock lock(probes_->mutex);
  if (const auto known = probes_->by_batch.find(batch); known != probes_->by_batch.end())
    return known->second;
  lock.unlock();
  Probe probe{Within(exact_(batch), "at batch ", batch)};
  if (probe.exact.ok() && quick_) {
    const absl::StatusOr<BatchCost> quick = quick_(batch);
    probe.quick_agrees = quick.ok() && SamePrice(*quick, *probe.exact);
  }
  lock.lock();
  constexpr size_t kMaxKept = 4096;
  if (probes_->by_batch.size() >= kMaxKept) probes_->by_batch.clear();
  probes_->by_batch[batch] = probe;
  return probe;
}

absl::StatusOr<BatchCost> BatchPricer::At(int64_t batch) const {
  const auto below = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(batch)));
  if (quick_ && below != batch && ProbeAt(below).quick_agrees && ProbeAt(2 * below).quick_agrees) {
    if (absl::StatusOr<BatchCost> cost = quick_(batch); cost.ok()) return cost;
  }
  return ProbeAt(batch).exact;
}

absl::StatusOr<BatchCost> BatchPricer::Largest(const Budget& budget) const {
  // A guess from the quick prices spares most of the slow ones, if the true ones bear it out.
  const absl::StatusOr<BatchCost> guess = quick_ ? Bisect(quick_, budget) : BatchCost();
  if (guess.ok() && guess->batch > 0) {
    const absl::StatusOr<BatchCost> cost = At(guess->batch);
    if (cost.ok() && cost->unknown.empty() && budget.Allows(*cost)) {
      if (cost->batch == kMaxBatch) return cost;
      if (const auto next = At(cost->batch + 1); next.ok() && !budget.Allows(*next)) return cost;
    }
  }
  return Bisect([this](int64_t batch) { return At(batch); }, budget);
}

}  // namespace grapnel
