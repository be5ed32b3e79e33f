#include "costs/gpu/collectives.h"

#include "base/enum_names.h"
#include "tests/cards/priced.h"

namespace grapnel::testing {
namespace {

constexpr double kGigabyte = 1e9;

double TransferUs(const char* card, const Transfer& transfer) {
  return PriceTransfer(KnownCards().at(card), transfer,
                       CardIn(card, Runtime::kServer).profile.get())
      .us;
}

TEST(Transfers, NeverBeatTheWireAndGrowWithTheirBytes) {
  using enum Exchange;
  for (const auto& [name, card] : KnownCards()) {
    for (const Exchange exchange : {kAllReduce, kAllGather, kReduceScatter, kAllToAll, kSend}) {
      for (const CardGroup group : {CardGroup{2}, {8}, {6}, {64}, {16, 8}, {1024}}) {
        double before = 0;
        for (const double bytes : {0.0, 1e3, 1e5, 1e7, 1e9}) {
          const double us = PriceTransfer(card, {exchange, bytes, group, true}).us;
          // Each card must receive at least half of the tensor.
          EXPECT_GT(us, std::max(before, bytes / 2 / card.links.gigabytes_per_second / 1e3))
              << name << " " << NameOf(exchange) << " " << group.cards << " " << bytes;
          before = us;
        }
      }
    }
  }
}

TEST(Transfers, AServersOwnAllReduceIsQuickerOnlyForSmallTensors) {
  const auto gain = [](double bytes) {
    return TransferUs("h100", {Exchange::kAllReduce, bytes, {8}}) /
           TransferUs("h100", {Exchange::kAllReduce, bytes, {8}, true});
  };
  EXPECT_GT(gain(8192), 2.5);
  EXPECT_EQ(gain(kGigabyte), 1);
}

TEST(Transfers, EachCardInANodeBringsItsOwnPort) {
  const double whole_nodes = TransferUs("h100", {Exchange::kAllGather, kGigabyte, {64}}),
               one_in_each = TransferUs("h100", {Exchange::kAllGather, kGigabyte, {64, 8}});
  EXPECT_NEAR(one_in_each / (kGigabyte / 50e3), 1.2, 0.2);
  EXPECT_NEAR(one_in_each / whole_nodes, 7, 1.5);
  EXPECT_TRUE(PriceTransfer(KnownCards().at("b200"), {Exchange::kAllToAll, 1, {64}}).crosses_nodes);
  EXPECT_FALSE(
      PriceTransfer(KnownCards().at("gb200"), {Exchange::kAllToAll, 1, {64}}).crosses_nodes);
}

TEST(Transfers, ACardsOwnFitHoldsOnlyForLinksLikeThoseTimed) {
  const auto is_shared = [](const char* card, int64_t cards) {
    const Transfer transfer{Exchange::kAllGather, 1e7, {cards}};
    return TransferUs(card, transfer) == PriceTransfer(KnownCards().at(card), transfer).us;
  };
  EXPECT_FALSE(is_shared("a100-sxm", 8));
  EXPECT_FALSE(is_shared("a100-sxm-40gb", 8));
  EXPECT_TRUE(is_shared("a100-sxm", 16));
  EXPECT_TRUE(is_shared("a100-pcie-40gb", 8));
}

TEST(Transfers, AGraphsCollectiveMovesItsWholeTensorAtItsWidth) {
  const Device device = CardIn("h100", Runtime::kTrainer);
  const auto us = [&](const std::string& text) { return PriceText(text, device).time_us; };
  EXPECT_DOUBLE_EQ(us("collective{kind=all_gather ranks=4}(f32[1000,1000])"),
                   TransferUs("h100", {Exchange::kAllGather, 8e6, {4}}));
  EXPECT_DOUBLE_EQ(us("collective{kind=reduce_scatter ranks=4 stride=8}(f32[1000,1000])"),
                   TransferUs("h100", {Exchange::kReduceScatter, 2e6, {4, 8}}));
  EXPECT_EQ(us("collective{kind=receive ranks=2}(f32[1000,1000])"), 0);
  EXPECT_EQ(us("collective{ranks=1}(f32[1000,1000])"), 0);
}

}  // namespace
}  // namespace grapnel::testing
