#ifndef GRAPNEL_COSTS_GPU_COLLECTIVES_H_
#define GRAPNEL_COSTS_GPU_COLLECTIVES_H_

#include <cstdint>
#include <string_view>

#include "costs/devices/device.h"
#include "graph/ops.h"

// The time of an exchange among cards, over the links of their data sheet.

namespace grapnel {

// kSend is one card's message to another.
enum class Exchange { kAllReduce, kAllGather, kReduceScatter, kAllToAll, kSend };
constexpr std::string_view EnumNames(Exchange) {
  return "all_reduce all_gather reduce_scatter all_to_all send";
}

// Cards are numbered node by node. A group takes every `stride`-th of them, so with tensor
// parallelism over 8 neighbours, a data-parallel group has a stride of 8 and one card in each node.
struct CardGroup {
  int64_t cards = 1;
  int64_t stride = 1;
};

struct Transfer {
  Exchange exchange = Exchange::kAllReduce;
  // Of the whole tensor: what an all-gather leaves on each card, what a reduce-scatter takes from
  // each, and what one card holds before an all-to-all.
  double bytes = 0;
  CardGroup group;
  bool in_server = false;  // Servers have an all-reduce of their own, with a lower latency.

  static Transfer Of(const op::Collective& collective, double bytes, bool in_server);
};

struct TransferTime {
  double us = 0;
  double latency_us = 0;  // Of that, what an empty message would take.
  bool crosses_nodes = false;
  bool is_measured = false;  // This exchange was timed on such links.
};

// By the profile's own fit where it has one for such links, and else by the one that cards share.
TransferTime PriceTransfer(const Card& card, const Transfer& transfer,
                           const Profile* profile = nullptr);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_COLLECTIVES_H_
