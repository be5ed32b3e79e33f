#include "costs/gpu/collectives.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/enum_names.h"
#include "costs/devices/cards.h"
#include "costs/gpu/card_fits.h"
#include "costs/gpu/gpu_terms.h"
#include "costs/products.h"

// A library has several algorithms for an exchange, and takes the fastest for its size. Each costs
// a launch, a latency for every step, and its bytes over some share of the links' rate.
//
// In a ring of n cards, each passes (n - 1) / n of the tensor to its neighbour in n - 1 steps, and
// an all-reduce goes round twice. Across nodes there is one ring for each of the group's cards in a
// node, and each leaves through that card's own network port. So 8 cards a node get 8 ports' rate,
// and a group with one card in each node only one's.

namespace grapnel {
namespace {

// clang-format off
enum TransferCoefficient {
  kSmallLaunch, kSmallSteps, kSmallWire, kRingLaunch, kRingSteps, kRingWire, kRingRamp, kRingPair,
  kSwitchLaunch, kSwitchWire, kSwitchRamp, kOneShotLaunch, kOneShotWire, kTwoShotLaunch,
  kTwoShotWire, kPairwiseLaunch, kPairwiseSteps, kPairwiseWire, kPairwiseRamp, kSendLaunch,
  kSendWire, kSendRamp, kNetworkSteps, kNetworkWire, kNetworkSendSteps, kNetworkSendWire,
};
// clang-format on

class TransferTerms {
 public:
  TransferTerms(const Card& card, const Transfer& transfer)
      : card_(card),
        links_(card.links),
        transfer_(transfer),
        cards_(Real(transfer.group.cards)),
        nodes_(Real(NodesOf(card.links, transfer.group))),
        local_(cards_ / nodes_),
        passes_(transfer.exchange == Exchange::kAllReduce ? 2 : 1),
        // On PCIe, more than two cards share the bridges between them.
        link_bytes_per_us_(links_.gigabytes_per_second * 1e3 /
                           (links_.switched || local_ <= 2 ? 1 : 2)),
        port_bytes_per_us_(links_.network_gigabytes_per_second * 1e3) {
    demand_.kind = KernelClass::kCollective, demand_.arithmetic = Arithmetic::kBf16;
  }

  static int64_t NodesOf(const Links& links, const CardGroup& group) {
    const int64_t in_node = links.cards_in_node / std::max<int64_t>(group.stride, 1);
    return CeilDiv(group.cards, std::max<int64_t>(in_node, 1));
  }

  Demand Build() && {
    if (transfer_.exchange == Exchange::kSend) {
      Send();
    } else if (transfer_.exchange == Exchange::kAllToAll) {
      Pairwise();
    } else {
      Rings();
      const bool sums = transfer_.exchange == Exchange::kAllReduce;
      if (nodes_ > 1 && (sums || local_ == 1)) Tree();
      if (nodes_ == 1 && sums) AllReduceInNode();
    }
    demand_.Describe(cards_, nodes_, transfer_.bytes);
    demand_.EndScope();
    return std::move(demand_);
  }

 private:
  // NCCL's large collectives reach about nine tenths of a port's rate.
  static constexpr double kPortShare = 0.9;

  void Add(TransferCoefficient coefficient, double us) {
    demand_.Add(Demand::kSerial, coefficient, us);
  }
  double OverLinks(double bytes) const { return bytes / link_bytes_per_us_; }
  double OverPorts(double bytes, double ports) const { return bytes / ports / port_bytes_per_us_; }
  // What each of so many members sends, in a ring.
  double RingBytes(double members) const {
    return passes_ * (members - 1) / members * transfer_.bytes;
  }
  // Chunks flow through the links and the network at once, so the slower of the two counts.
  void AddSlower(TransferCoefficient link, double link_us, double network_us) {
    if (nodes_ > 1 && network_us > link_us) return Add(kNetworkWire, network_us);
    Add(link, link_us);
  }
  // A pipeline of chunks must fill and drain. With the best size of chunk, that takes as the root
  // of the transfer's time.
  void AddRamp(TransferCoefficient coefficient, double wire_us) {
    Add(coefficient, 2 * std::sqrt(wire_us));
  }

  void Rings() {
    const double link_us = OverLinks(RingBytes(cards_)),
                 network_us = OverPorts(RingBytes(cards_), local_) / kPortShare;
    const double steps_us = passes_ * (cards_ - nodes_) * links_.latency_us,
                 network_steps_us = passes_ * (nodes_ - 1) * links_.network_latency_us;
    // For small tensors, flags travel with the data and take half of the rate.
    Add(kSmallLaunch, 4.5), Add(kSmallSteps, steps_us), Add(kNetworkSteps, network_steps_us);
    AddSlower(kSmallWire, link_us / 0.4, 2 * network_us);
    demand_.NextAlgorithm();
    Add(kRingLaunch, 6), Add(kRingSteps, steps_us), Add(kNetworkSteps, 2 * network_steps_us);
    AddSlower(kRingWire, link_us / 0.85, network_us);
    AddRamp(kRingRamp, link_us);
    Add(kRingPair, link_us / cards_ / 2);  // Few cards use fewer channels.
  }

  // The nodes form a binary tree, which has far fewer steps than a ring, and some idle ports.
  void Tree() {
    demand_.NextAlgorithm();
    Add(kRingLaunch, 6), Add(kRingSteps, passes_ * (local_ - 1) * links_.latency_us);
    Add(kNetworkSteps, 2 * passes_ * std::log2(nodes_) * links_.network_latency_us);
    const double link_us = OverLinks(RingBytes(local_));
    AddSlower(kRingWire, link_us / 0.7, OverPorts(RingBytes(nodes_), local_) / 0.7);
    AddRamp(kRingRamp, link_us);
  }

  void AllReduceInNode() {
    // From Hopper on, the switches can sum, so that each card sends and receives its tensor once.
    if (links_.switched && card_.compute_capability >= 9 && cards_ > 4) {
      demand_.NextAlgorithm();
      Add(kSwitchLaunch, 30 * links_.latency_us);
      Add(kSwitchWire, OverLinks(transfer_.bytes) / 0.55);
      AddRamp(kSwitchRamp, OverLinks(transfer_.bytes));
    }
    if (!transfer_.in_server || (!links_.switched && cards_ > 2)) return;
    // Each card reads all the others' tensors, or first sums its own part and then reads theirs.
    demand_.NextAlgorithm();
    Add(kOneShotLaunch, 4.5 * links_.latency_us);
    Add(kOneShotWire, OverLinks((cards_ - 1) * transfer_.bytes) / 0.6);
    demand_.NextAlgorithm();
    Add(kTwoShotLaunch, 10 * links_.latency_us);
    Add(kTwoShotWire, OverLinks(RingBytes(cards_)) / 0.55);
  }

  // Each card sends every other its own part, through its own port if that is in another node.
  void Pairwise() {
    const double part = transfer_.bytes / cards_, link_us = OverLinks(part * (local_ - 1));
    Add(kPairwiseLaunch, 7), Add(kPairwiseSteps, (cards_ - 1) * links_.latency_us / 3);
    if (nodes_ > 1) Add(kNetworkSteps, 2 * links_.network_latency_us);
    AddSlower(kPairwiseWire, link_us / 0.75, OverPorts(part * (cards_ - local_), 1) / 0.8);
    AddRamp(kPairwiseRamp, link_us);
  }

  // In a group that spans nodes, it is the slowest hop.
  void Send() {
    Add(kSendLaunch, 5);
    if (nodes_ > 1) {
      Add(kNetworkSendSteps, 2 * links_.network_latency_us);
      return Add(kNetworkSendWire, OverPorts(transfer_.bytes, 1) / 0.72);
    }
    Add(kSendWire, OverLinks(transfer_.bytes) / 0.85);
    AddRamp(kSendRamp, OverLinks(transfer_.bytes) / 4);
  }

  const Card& card_;
  const Links& links_;
  const Transfer& transfer_;
  double cards_, nodes_, local_, passes_, link_bytes_per_us_, port_bytes_per_us_;
  Demand demand_;
};

// Timings within a node say nothing of the network, nor those behind switches of a PCIe host.
const Fit& FitOfTransfers(const Card& card, bool crosses_nodes, const Profile* profile) {
  const Profile::Key key = {KernelClass::kCollective, Arithmetic::kBf16};
  if (profile != nullptr && profile->fits.contains(key)) {
    const Fit& own = profile->fits.at(key);
    constexpr size_t kNodesFeature = 1;
    const bool saw_network = own.most.size() > kNodesFeature && own.most[kNodesFeature] > 1;
    if ((!crosses_nodes || saw_network) && (!own.borrowed || card.links.switched)) return own;
  }
  return NearestSharedFit(SharedFits(), key);
}

}  // namespace

Demand TransferDemand(const Card& card, const Transfer& transfer) {
  return TransferTerms(card, transfer).Build();
}

Transfer Transfer::Of(const op::Collective& collective, double bytes, bool in_server) {
  const Exchange exchange = EnumNamed<Exchange>(NameOf(collective.kind)).value_or(Exchange::kSend);
  return {exchange, bytes, {collective.ranks, collective.stride}, in_server};
}

TransferTime PriceTransfer(const Card& card, const Transfer& transfer, const Profile* profile) {
  if (transfer.group.cards <= 1) return {.is_measured = true};
  const bool crosses = TransferTerms::NodesOf(card.links, transfer.group) > 1;
  const Fit& fit = FitOfTransfers(card, crosses, profile);
  Transfer empty = transfer;
  empty.bytes = 0;
  // The timings are of up to eight cards behind NVSwitches, from the A100 on.
  return {
      FastestAlgorithm(fit, TransferDemand(card, transfer)).total_us(),
      FastestAlgorithm(fit, TransferDemand(card, empty)).total_us(), crosses,
      !crosses && card.links.switched && card.compute_capability >= 8 && transfer.group.cards <= 8};
}

}  // namespace grapnel
