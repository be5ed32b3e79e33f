#include "workflows/planning/single_op.h"

#include "tests/cards/priced.h"

namespace grapnel::testing {
namespace {

absl::StatusOr<Cost> PriceAlone(OpText op, const std::vector<Ints>& shapes, const Device& device,
                                DType dtype = DType::kF32) {
  std::vector<Facts> in;
  in.reserve(shapes.size());
  for (const Ints& dims : shapes) in.push_back({Type{dtype, Dims(dims.begin(), dims.end())}});
  return PriceOp(std::move(op), std::move(in), device);
}

TEST(SingleOps, ATypeAndAPrecisionOfSixteenBitsArePricedAlike) {
  const std::vector<Ints> square = {{4096, 4096}, {4096, 4096}};
  const Cost narrowed = PriceAlone({"matmul"}, square, CardIn("h100", Runtime::kFused)).value(),
             stored = PriceAlone({"matmul"}, square,
                                 CardIn("h100", Runtime::kFused, Precision::kFp32), DType::kBf16)
                          .value();
  EXPECT_EQ(narrowed.work.bytes, 3 * 2 * 4096 * 4096);
  EXPECT_EQ(stored.work.bytes, narrowed.work.bytes);
  EXPECT_DOUBLE_EQ(stored.time_us, narrowed.time_us);
}

TEST(SingleOps, OnlySomeCardsAreQuickInDoubles) {
  const auto slowness = [](const std::string& card) {
    const Device device = CardIn(card, Runtime::kFused, Precision::kFp32);
    const std::vector<Ints> square = {{4096, 4096}, {4096, 4096}};
    return PriceAlone({"matmul"}, square, device, DType::kF64).value().time_us /
           PriceAlone({"matmul"}, square, device).value().time_us;
  };
  EXPECT_LT(slowness("a100"), 1.5);
  EXPECT_GT(slowness("rtx4090"), 30);
}

TEST(SingleOps, AttentionSharesItsKeysAndSkipsWhatIsHidden) {
  const std::vector<Ints> heads = {{2, 32, 4096, 128}, {2, 8, 4096, 128}, {2, 8, 4096, 128}};
  const Device card = CardIn("h100", Runtime::kFused);
  const Cost whole = PriceAlone({"attention"}, heads, card).value(),
             causal = PriceAlone({"attention", {{"causal", "true"}}}, heads, card).value();
  EXPECT_EQ(whole.work.macs, int64_t{2} * 32 * 4096 * 4096 * 256);
  EXPECT_NEAR(whole.work.bytes, 2 * 2 * (32 + 8 + 8 + 32) * 4096 * 128, 100);
  EXPECT_NEAR(causal.time_us / whole.time_us, 0.55, 0.1);
  EXPECT_EQ(PriceAlone({"attention", {{"causal", "true"}}}, heads, HostDevice(1)).value().work.macs,
            whole.work.macs);
}

TEST(SingleOps, ANormReadsAndWritesItsOperandOnce) {
  for (const char* name : {"rms_norm", "layer_norm"}) {
    const Cost cost = PriceAlone({name}, {{16384, 4096}},
                                 CardIn("h100", Runtime::kFused, Precision::kFp32), DType::kBf16)
                          .value();
    EXPECT_NEAR(cost.work.bytes, 2 * 2 * 16385 * 4096, 100) << name;
    EXPECT_GT(cost.time_us, 2.0 * 2 * 16384 * 4096 / 3350e3) << name;
  }
}

TEST(SingleOps, SayWhatIsWrongWithALayer) {
  const auto why = [](OpText op, const std::vector<Ints>& shapes, DType dtype = DType::kF32) {
    return std::string(PriceAlone(std::move(op), shapes, HostDevice(1), dtype).status().message());
  };
  const Ints heads = {1, 4, 8, 16};
  EXPECT_THAT(why({"attention"}, {heads, heads}), HasSubstr("queries, keys and values"));
  EXPECT_THAT(why({"attention"}, {heads, {1, 0, 8, 16}, heads}), HasSubstr("[batch, heads"));
  EXPECT_THAT(why({"attention"}, {heads, {1, 3, 8, 16}, {1, 3, 8, 16}}), HasSubstr("do not fit"));
  EXPECT_THAT(why({"attention", {{"causal", "2"}}}, {heads, heads, heads}), HasSubstr("causal"));
  EXPECT_THAT(why({"rms_norm"}, {Ints()}), HasSubstr("its last axis"));
  EXPECT_THAT(why({"rms_norm"}, {heads}, DType::kI32), HasSubstr("operands are f32"));
}

}  // namespace
}  // namespace grapnel::testing
