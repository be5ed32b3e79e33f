#include "distributed/prices/stages.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "costs/products.h"

namespace grapnel {

double PlacedStep::DataFactor() const {
  const int64_t nodes = CeilDiv(layout.gpus() / layout.pp, device.card->links.cards_in_node);
  return fit[StepTerm::kDataExchanges] * (1 + fit[StepTerm::kDataScaling] * std::log2(Real(nodes)));
}

absl::StatusOr<std::vector<StageBlocks>> CutStages(const std::vector<PlacedBlock>& blocks,
                                                   int64_t count, bool balances_work) {
  const int64_t size = std::ssize(blocks), layers = std::max<int64_t>(size - 2, 0);
  if (count > size)
    return Invalid("its ", layers, " layers are too few for ", count, " stages of a pipeline");
  std::vector<StageBlocks> stages(count);
  double all_work = 0, work = 0;
  for (const PlacedBlock& block : blocks) all_work += block.price->weight_macs;
  for (int64_t i = 0, stage = 0; i < size; ++i) {
    if (!balances_work) {
      stage = layers > 0 && layers % count == 0
                  ? std::clamp<int64_t>(i - 1, 0, layers - 1) / (layers / count)
                  : i * count / size;
    }
    stages[stage].push_back(blocks[i]);
    // A stage ends with the block that completes its share, or where the others need the rest.
    work += blocks[i].price->weight_macs;
    const bool is_full =
        work * static_cast<double>(count) >= all_work * static_cast<double>(stage + 1);
    if (stage + 1 < count && (is_full || size - i == count - stage)) ++stage;
  }
  return stages;
}

}  // namespace grapnel
