#ifndef GRAPNEL_COSTS_DEMAND_H_
#define GRAPNEL_COSTS_DEMAND_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "costs/cpu/blocking_cost.h"
#include "costs/devices/device.h"
#include "costs/gpu/expert_load.h"
#include "costs/likeness.h"
#include "costs/work.h"

// The physics of one op on one device: what it asks of each resource, in microseconds at typical
// rates. A profile scales each term, and corrects what is left from the features.
//
// Profiles store features, and a card's coefficients, by position. Those may only be added at the
// end.

namespace grapnel {

// All but the last are those of Precision. kFp16Pseudo stores halves and computes in fp32.
enum class Arithmetic { kFp32, kTf32, kFp16, kBf16, kInt8, kFp8, kFp4, kFp16Pseudo };
constexpr std::string_view EnumNames(Arithmetic) {
  return "fp32 tf32 fp16_tensorcore bf16 int8 fp8 fp4 fp16_pseudo";
}
constexpr Arithmetic ArithmeticOf(Precision precision) {
  return precision == Precision::kInt4 ? Arithmetic::kFp16 : static_cast<Arithmetic>(precision);
}

// Ops that share a fit. kDecode is attention from a few queries to a cache.
// clang-format off
enum class KernelClass {
  kConv, kMatMul, kElementwise, kConvBackpropInput, kConvBackpropFilter, kGroupedConv, kDirect,
  kWinograd, kDepthwise, kBlock, kReduction, kWindow, kBatchNorm, kMovement, kReference, kRowNorm,
  kAttention, kDecode, kInteger, kIntegerDepthwise, kNarrow, kDirectGradient, kWinogradGradient,
  kAttentionGradient, kLinear, kExperts, kCollective, kRounded, kRecurrent, kResize, kBytes, kUpdate,
  kDepthwiseGradient, kPhased,
};
// clang-format on
constexpr std::string_view EnumNames(KernelClass) {
  return "conv matmul elementwise conv_backprop_input conv_backprop_filter grouped_conv direct "
         "winograd depthwise "
         "block reduction window batch_norm movement reference row_norm attention decode "
         "integer integer_depthwise narrow direct_gradient winograd_gradient attention_gradient "
         "linear experts collective rounded recurrent resize bytes update depthwise_gradient "
         "phased";
}

// What a reference kernel spends on an element or a multiply-add, on one thread and in doubles. It
// is an order of magnitude, which a calibration corrects.
inline constexpr double kReferenceInstructions = 20;

// How a layer's activations become as narrow as its weights: they are already, they are cast with a
// scale that was found beforehand or within each block, or their largest value must be found first.
enum class InputCast { kNone, kKnownScale, kMeasuredScale };
constexpr std::string_view EnumNames(InputCast) { return "none known_scale measured_scale"; }

// What a plan or a table of timings knows about a kernel on a card, and its op does not say.
struct CardSetting {
  // What it reads and writes, if that is not each operand and result once.
  std::optional<double> bytes;
  double uncached_bytes = 0;  // Of those, the ones that no cache holds, however few they are.
  bool is_causal = false;     // Attention that may skip the keys after each query.
  bool fills_cache = false;   // Attention that first rotates the new keys, and stores them.
  double window = 0;          // Unless it is 0, a query sees only so many keys.

  // Set for a language model's linear layer or experts, whose weights are read cold.
  std::optional<NarrowFormat> weights;
  InputCast cast = InputCast::kKnownScale;
  std::optional<ExpertLoad> load;  // By default, what the device's routing leads one to expect.
  bool in_server = false;          // As in Transfer.
};

// A valid op with static types. Of a constant operand, only that it is one matters.
struct Query {
  const Op& op;
  const std::vector<Facts>& in;
  const std::vector<Type>& out;
  // By default it follows from the types and the device's precision.
  std::optional<Arithmetic> arithmetic;
  // For each operand, the bytes that other work has touched since its last use. Without them, the
  // op is taken to run alone and repeatedly. One more may follow, for the memory that the first
  // result takes. That is 0 if it overwrites an operand.
  absl::Span<const double> reuse_distances;
  CardSetting setting;
};

struct Demand {
  static constexpr int kMaxCoefficients = 64, kMaxFeatures = 32;
  // An algorithm takes its serial terms plus the root of the sum of the squares of the other two
  // totals. Where they overlap closely, it is the fourth root of their fourth powers.
  enum Resource : uint8_t { kSerial, kCompute, kMemory };
  struct Term {
    uint8_t algorithm, coefficient;
    Resource resource;
    float us;
  };

  // Starts another of the algorithms that could run the op. The op takes the fastest.
  void NextAlgorithm(bool is_winograd = false) {
    winograd_algorithms |= uint32_t{is_winograd} << ++algorithm;
  }
  void Add(Resource resource, int coefficient, double us) {
    if (us > 0)
      terms.push_back(
          {algorithm, static_cast<uint8_t>(coefficient), resource, static_cast<float>(us)});
  }
  void Describe(auto... values) { (features.push_back(static_cast<float>(values)), ...); }
  // Marks the features so far as those that must lie within a factor of two of what was measured.
  void EndScope() { scope = features.size(); }

  KernelClass kind = KernelClass::kElementwise;
  Arithmetic arithmetic = Arithmetic::kFp32;
  absl::InlinedVector<Term, 112> terms;
  absl::InlinedVector<float, kMaxFeatures> features;
  size_t scope = 0;
  Likeness likeness;    // On a CPU, as is the next.
  double least_us = 0;  // No fit may go below this.
  bool overlaps_closely = false;
  uint8_t algorithm = 0;
  uint32_t winograd_algorithms = 0;  // A bit for each.
};

Demand GpuDemand(const Query& query, const Work& work, const Device& device);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_DEMAND_H_
