// Every kernel finishes its sum before it adds a bias or a side input, and adds those in the
// epilogue's order. Adding 1.5 * 2^23 to a float rounds it to a whole number, which shows the
// order.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/kernels/one_kernel.h"

namespace grapnel::testing {
namespace {

using OrderOfSums = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Targets, OrderOfSums, ::testing::ValuesIn(PerInstructionSet::All()));

// A sum that lies within rounding of a half may go either way, so a few may differ.
void ExpectTheReferencesWholeNumbers(const std::string& text, KernelId id, int threads) {
  const OneKernel kernel(text, id, threads);
  const std::vector<double> got = kernel.Run(kernel.feeds()),
                            wanted = kernel.Reference(kernel.feeds());
  size_t differing = 0;
  for (size_t i = 0; i < got.size(); ++i) differing += got[i] != wanted[i];
  EXPECT_LE(differing, 1 + got.size() / 500) << text << " on " << KernelChoice{id}.Name();
}

TEST_P(OrderOfSums, BiasAndSideInputComeAfterTheProducts) {
  using enum KernelId;
  struct Product {
    const char *text, *result;
    std::vector<KernelId> kernels;
  };
  const std::vector<Product> products = {
      {"matmul{EPILOGUE}(f32[13,40], #f32[40,37]", "13,37", {kDirect, kOneDnn}},
      {"matmul{EPILOGUE}(f32[13,1700], #f32[1700,37]", "13,37", {kDirect, kOneDnn}},
      {"matmul{EPILOGUE}(f32[1,1700], #f32[1700,37]", "1,37", {kDirect, kOneDnn}},
      {"matmul{EPILOGUE transpose_a}(f32[2,40,13], f32[2,40,37]", "2,13,37", {kOneDnn}},
      {"conv{EPILOGUE padding=same}(f32[1,9,9,16], #f32[3,3,16,37]",
       "1,9,9,37",
       {kDirect, kWinograd, kOneDnn}},
      {"conv{EPILOGUE padding=same}(f32[1,9,9,37], #f32[3,3,1,37]", "1,9,9,37", {kOneDnn}},
      {"conv_backprop_input{EPILOGUE padding=same}(<1,9,9,37>, #f32[3,3,37,16], f32[1,9,9,16]",
       "1,9,9,37",
       {kWinograd, kOneDnn}}};
  // The negated side input is computed, so the result overwrites it.
  const std::vector<std::pair<const char*, const char*>> epilogues = {
      {"bias", ", f32[37]{12582912})"},
      {"side", ", neg(f32[RESULT]{-12582912}))"},
      {"bias side", ", f32[37]{12582912}, neg(f32[RESULT]{12582912}))"},
      {"bias side", ", f32[37]{0.3}, f32[RESULT]{12582912})"},
      {"bias side bias_last", ", f32[37]{-12582912}, neg(f32[RESULT]{-12582912}))"},
      {"bias side bias_last", ", f32[37]{0.3}, neg(f32[RESULT]{-12582912}))"}};
  int count = 0;
  for (const Product& product : products) {
    for (const auto& [attributes, operands] : epilogues) {
      const std::string text =
          absl::StrReplaceAll(absl::StrCat(product.text, operands),
                              {{"EPILOGUE", attributes}, {"RESULT", product.result}});
      for (const KernelId id : product.kernels)
        ExpectTheReferencesWholeNumbers(text, id, 1 + ++count % 3);
    }
  }
}

TEST_P(OrderOfSums, ADepthwiseBiasComesAfterTheTaps) {
  ExpectTheReferencesWholeNumbers(
      "conv{bias filter=depthwise padding=same}(f32[1,9,9,37], #f32[3,3,37,1], f32[37]{12582912})",
      KernelId::kDepthwise, 2);
}

TEST(OrderOfSumsInTheReference, RoundsEachStepAsItsOwnOpWould) {
  EXPECT_THAT(ValuesOf("matmul{bias side}(f32[1,1]{1.25}, f32[1,1]{1}, f32[1]{12582912}, "
                       "f32[1,1]{-12582912})",
                       BackendKind::kReference),
              ElementsAre(1));
}

}  // namespace
}  // namespace grapnel::testing
