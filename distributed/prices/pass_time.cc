#include "distributed/prices/pass_time.h"

#include <algorithm>
#include <cmath>

#include "costs/products.h"

// A pass has two streams. As a block starts to compute, the other stream gathers the next block's
// weights, and as it ends, that stream is given its gradients to reduce:
//
//   compute          | block 3     | block 2     | block 1     |
//   exchanges  | g3  | g2  |       | r3  | g1  | | r2  |       | r1  |
//
// Compute waits where a gather is late. It is also slower while an exchange runs beside it, whose
// kernels take multiprocessors and memory bandwidth.

namespace grapnel {
namespace {

// The host launches kernels ahead of the card, so the slower of the two sets the pace. Where they
// are close, each waits for the other at times, which a soft maximum stands for.
double WaitForHost(double card_us, double host_us) {
  constexpr double kSharpness = 4;
  return std::pow(std::pow(card_us, kSharpness) + std::pow(host_us, kSharpness), 1 / kSharpness) -
         card_us;
}

StepTime TimeOfBlock(const PlacedStep& step, const PlacedBlock& block, bool is_backward) {
  using enum StepTerm;
  const BlockPrice& price = *block.price;
  StepTime time = TimeOfWork(step, is_backward ? price.backward : price.forward);
  const double bytes = price.logits * step.fit[kLogitTraffic] / 2 +
                       (is_backward ? block.states->trained * step.fit[kWeightTraffic] : 0);
  time.forward_us += bytes / step.device.gigabytes_per_second / 1e3;
  if (!is_backward) return time;
  time.backward_us = std::exchange(time.forward_us, 0);
  StepTime again = TimeOfWork(step, price.repeated);
  again.recompute_us = std::exchange(again.forward_us, 0);
  AddTimes(again, time);
  return time;
}

}  // namespace

void AddTimes(const StepTime& more, StepTime& sum) {
  using T = StepTime;
  for (const auto part : {&T::forward_us, &T::backward_us, &T::update_us, &T::recompute_us,
                          &T::host_us, &T::data_us, &T::tensor_us, &T::context_us, &T::expert_us,
                          &T::pipeline_us, &T::bubble_us, &T::straggler_us})
    sum.*part += more.*part;
}

StepTime TimeOfWork(const PlacedStep& step, const PassWork& work) {
  using enum StepTerm;
  const FrameworkFit& fit = step.fit;
  const bool is_hopper = step.device.card->compute_capability >= 9;
  const double of_products = fit[kProducts] * (is_hopper ? fit[kHopperProducts] : 1);
  const double product_us = work.product_us * of_products *
                            (step.device.precision > Precision::kBf16 ? fit[kNarrowProducts] : 1) *
                            (step.layout.fp8_row_scales ? fit[kRowScales] : 1);
  double tensor_us = work.tensor_us * fit[kTensorExchanges];
  // Only products hide them, and those are slowed in turn.
  if (step.layout.overlaps_tensor_parallel)
    tensor_us -= (1 - std::min(fit[kTensorExposed], 1.0)) * std::min(tensor_us, product_us);
  return {
      .forward_us = product_us + work.experts_us * of_products * fit[kExperts] +
                    work.attention_us * fit[kAttention] * (is_hopper ? fit[kHopperAttention] : 1) +
                    work.other_us * fit[kOtherKernels],
      .tensor_us = tensor_us,
      .context_us = work.context_us * fit[kContextExchanges],
      .expert_us =
          work.expert_exchange_us * fit[kExpertExchanges] *
          (step.layout.ep > step.device.card->links.cards_in_node ? fit[kExpertNetwork] : 1)};
}

PassTime PassTime::Of(const PlacedStep& step, const StageBlocks& stage, bool is_backward,
                      bool gathers, bool reduces) {
  using enum StepTerm;
  StageBlocks blocks = stage;
  if (is_backward) std::ranges::reverse(blocks);
  const double data_factor = step.DataFactor();
  PassTime pass;
  std::vector<double> block_us;
  double launches = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const BlockPrice& price = *blocks[i].price;
    const StepTime time = TimeOfBlock(step, blocks[i], is_backward);
    AddTimes(time, pass.parts);
    block_us.push_back(time.total_us());
    launches +=
        is_backward ? price.backward.launches + price.repeated.launches : price.forward.launches;
  }
  const double card_us = pass.parts.total_us();
  pass.parts.host_us = WaitForHost(card_us, launches * step.fit[kDispatch]) +
                       card_us * step.crowding * step.fit[kCrowding];
  pass.parts.straggler_us = card_us * step.fit[kStragglers] * std::log2(Real(step.layout.gpus()));
  const double busy_us = pass.parts.total_us(), stretch = card_us > 0 ? busy_us / card_us : 1;

  const auto gather_us = [&](size_t i) {
    const double us = gathers && i < blocks.size() ? blocks[i].states->gather_us * data_factor : 0;
    pass.gathers_us += us;
    return us;
  };
  const bool overlaps = step.rules.overlaps_data_parallel || step.layout.shard == ZeroStage::kNone;
  double now = 0, link_free = pass.gathers_end_us = gather_us(0), withheld_us = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    now = std::max(now, pass.gathers_end_us);
    if (const double us = gather_us(i + 1); us > 0)
      pass.gathers_end_us = link_free = std::max(link_free, now) + us;
    const double own_us = block_us[i] * stretch,
                 beside_us = std::clamp(link_free - now, 0.0, own_us);
    now += own_us + beside_us * step.fit[kInterference];
    const double reduce_us = reduces ? blocks[i].states->reduce_us * data_factor : 0;
    if (pass.reduces_us == 0 || !overlaps) pass.reduces_start_us = now;
    pass.reduces_us += reduce_us;
    if (overlaps) link_free = std::max(link_free, now) + reduce_us;
    if (!overlaps) withheld_us += reduce_us;
  }
  pass.reduces_end_us = std::max(link_free, now) + withheld_us;
  pass.parts.data_us = std::max(now - busy_us, 0.0);
  return pass;
}

}  // namespace grapnel
