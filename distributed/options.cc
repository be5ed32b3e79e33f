#include "distributed/options.h"

#include <cmath>

#include "base/status.h"

namespace grapnel {

absl::Status DistributedOptions::Validate() const {
  const double link = node_gigabytes_per_second.value_or(1);
  if (gpus < 1 || gpus > kMostGpus || gpus_per_node.value_or(1) < 1 || !(link > 0) ||
      !std::isfinite(link))
    return Invalid("the number of GPUs must be from 1 to ", kMostGpus,
                   ", and the link's speed above 0");
  if (micro_batches < 1 || micro_batches > kMostMicroBatches)
    return Invalid("the number of micro-batches must be from 1 to ", kMostMicroBatches);
  if (global_batch.value_or(1) < 1) return Invalid("the global batch must be at least 1");
  if (global_batch && micro_batches != 1)
    return Invalid("give the global batch or the number of micro-batches, and not both");
  return absl::OkStatus();
}

Card DistributedOptions::Linked(Card card) const {
  Links& links = card.links;
  links.cards_in_node = gpus_per_node.value_or(links.cards_in_node);
  if (node_gigabytes_per_second)
    links.network_gigabytes_per_second =
        *node_gigabytes_per_second / static_cast<double>(links.cards_in_node);
  return card;
}

}  // namespace grapnel
