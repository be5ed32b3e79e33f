#include "distributed/prices/pipeline.h"

#include <algorithm>
#include <array>
#include <optional>

#include "costs/gpu/collectives.h"
#include "costs/products.h"
#include "distributed/prices/pass_time.h"

namespace grapnel {
namespace {

class PipelineClock {
 public:
  PipelineClock(const PlacedStep& step, bool with_timelines)
      : step_(step),
        layout_(step.layout),
        with_timelines_(with_timelines),
        ranks_(layout_.pp),
        passes_(step.stages.size()),
        arrivals_(2 * step.stages.size() * layout_.micro_batches, -1) {
    for (int64_t rank = 0; rank < layout_.pp; ++rank)
      ranks_[rank].order = PassesOfRank(layout_, rank);
    // Without sequence parallelism, Megatron has each rank of a group send a part.
    const double parts = step.rules.gathers_again && !layout_.sp ? Real(layout_.tp) : 1;
    double bytes = -1, us = 0;
    for (const StageBlocks& stage : step.stages) {
      if (const double sent = stage.back().price->sent_bytes / parts; sent != bytes) {
        const Transfer send{
            Exchange::kSend, bytes = sent, {layout_.pp, layout_.gpus() / layout_.pp}};
        us = PriceTransfer(*step.device.card, send, step.device.profile.get()).us;
      }
      send_us_.push_back(us * step.fit[StepTerm::kSends]);
    }
  }

  ScheduledStep Run() && {
    // A rank goes on until it needs what a neighbour has yet to send, and is woken when that comes.
    for (int64_t rank = 0; rank < layout_.pp; ++rank) woken_.push_back(rank);
    while (!woken_.empty()) {
      const int64_t rank = woken_.back();
      woken_.pop_back();
      while (TakeNextPass(rank)) continue;
    }
    // Clipping, or the check for overflow, has every rank wait for all gradients.
    double reduced_us = 0, end_us = 0;
    for (Rank& rank : ranks_) {
      rank.time.data_us += std::max(rank.link_free - rank.now, 0.0);
      reduced_us = std::max({reduced_us, rank.now, rank.link_free});
    }
    ScheduledStep scheduled;
    for (int64_t number = 0; number < layout_.pp; ++number) {
      Rank& rank = ranks_[number];
      for (size_t stage = number; stage < step_.stages.size(); stage += layout_.pp) {
        for (const PlacedBlock& block : step_.stages[stage])
          rank.time.update_us += block.states->update_us;
      }
      Record(rank, {Activity::kUpdate, -1, 0, reduced_us, reduced_us + rank.time.update_us});
      end_us = std::max(end_us, reduced_us + rank.time.update_us);
      if (rank.time.compute_us() > ranks_[scheduled.busiest].time.compute_us())
        scheduled.busiest = number;
      scheduled.timelines.push_back(std::move(rank.timeline));
    }
    scheduled.time = ranks_[scheduled.busiest].time;
    scheduled.exchanges_us = ranks_[scheduled.busiest].exchanges_us;
    if (layout_.pp > 1)
      scheduled.time.bubble_us = std::max(end_us - scheduled.time.total_us(), 0.0);
    return scheduled;
  }

 private:
  struct Rank {
    std::vector<ScheduledPass> order;
    size_t done = 0;
    double now = 0, link_free = 0, exchanges_us = 0, gathered_us = 0;
    StepTime time;
    std::vector<TimelineSpan> timeline;
  };

  // When a pass has its input, or -1 if that has not been sent yet.
  double& Arrival(int64_t stage, bool is_backward, int64_t micro_batch) {
    return arrivals_[(2 * stage + int{is_backward}) * layout_.micro_batches + micro_batch];
  }

  const PassTime& TimeOf(int64_t stage, const ScheduledPass& pass) {
    const bool each_time = step_.exchanges_each_micro_batch();
    const bool gathers = each_time && (!pass.is_backward || layout_.shard == ZeroStage::kAll);
    const bool reduces =
        pass.is_backward && (each_time || pass.micro_batch + 1 == layout_.micro_batches);
    std::optional<PassTime>& time = passes_[stage][int{pass.is_backward} + int{reduces}];
    if (!time) time = PassTime::Of(step_, step_.stages[stage], pass.is_backward, gathers, reduces);
    return *time;
  }

  // Weights that are gathered once in a step are all asked for at its start, in the order of their
  // use. This gives the start of a stage's first pass, which can end only after its last block's.
  double AwaitWeights(Rank& rank, int64_t stage, double start, double pass_us) const {
    const StageBlocks& blocks = step_.stages[stage];
    double gather_us = 0;
    for (const PlacedBlock& block : blocks)
      gather_us += block.states->gather_us * step_.DataFactor();
    const double first = rank.gathered_us, last = rank.gathered_us += gather_us,
                 count = Real(std::ssize(blocks));
    Record(rank, {Activity::kGather, -1, stage / layout_.pp, first, last});
    rank.exchanges_us += gather_us;
    rank.link_free = std::max(rank.link_free, last);
    double later = std::max(start, last);
    if (step_.rules.overlaps_data_parallel) {
      const double slowed =
          start + step_.fit[StepTerm::kInterference] * std::clamp(last - start, 0.0, gather_us);
      later = std::max({slowed, first + gather_us / count, last - pass_us * (1 - 1 / count)});
    }
    rank.time.data_us += later - start;
    return later;
  }

  void Record(Rank& rank, const TimelineSpan& span) const {
    if (with_timelines_ && span.end_us > span.start_us) rank.timeline.push_back(span);
  }

  bool TakeNextPass(int64_t number) {
    Rank& rank = ranks_[number];
    if (rank.done == rank.order.size()) return false;
    const ScheduledPass& pass = rank.order[rank.done];
    const auto [is_backward, micro_batch, chunk] = pass;
    const int64_t stage = chunk * layout_.pp + number, last = std::ssize(step_.stages) - 1;
    const bool is_fed = stage == (is_backward ? last : 0);
    const double arrival = is_fed ? 0 : Arrival(stage, is_backward, micro_batch);
    if (arrival < 0) return false;
    ++rank.done;
    const PassTime& time = TimeOf(stage, pass);
    double start = std::max(rank.now, arrival);
    if (!is_backward && micro_batch == 0 && !step_.exchanges_each_micro_batch())
      start = AwaitWeights(rank, stage, start, time.parts.total_us());
    rank.now = start + time.parts.total_us();
    AddTimes(time.parts, rank.time);
    rank.exchanges_us += time.gathers_us + time.reduces_us;
    Record(rank, {is_backward ? Activity::kBackward : Activity::kForward, micro_batch, chunk, start,
                  rank.now});
    Record(rank, {Activity::kGather, micro_batch, chunk, start, start + time.gathers_end_us});
    if (time.reduces_us > 0) {
      const double first = std::max(rank.link_free, start + time.reduces_start_us);
      rank.link_free = std::max(rank.link_free + time.reduces_us, start + time.reduces_end_us);
      Record(rank, {Activity::kReduce, micro_batch, chunk, first, rank.link_free});
      // FSDP's backward pass returns only when its gradients are reduced.
      if (step_.exchanges_each_micro_batch()) {
        rank.time.data_us += std::max(rank.link_free - rank.now, 0.0);
        rank.now = std::max(rank.now, rank.link_free);
      }
    }
    const int64_t next = is_backward ? stage - 1 : stage + 1;
    if (next < 0 || next > last) return true;
    const double send_us = send_us_[std::min(stage, next)];
    Arrival(next, is_backward, micro_batch) = rank.now + send_us;
    woken_.push_back(next % layout_.pp);
    // Only an interleaved schedule has other work to do while it sends.
    const bool overlaps = layout_.vp > 1 && step_.rules.overlaps_data_parallel;
    const double lost_us = send_us * (overlaps ? step_.fit[StepTerm::kInterference] : 1);
    rank.now += lost_us, rank.time.pipeline_us += lost_us;
    return true;
  }

  const PlacedStep& step_;
  const TrainingLayout& layout_;
  bool with_timelines_;
  std::vector<Rank> ranks_;
  std::vector<std::array<std::optional<PassTime>, 3>> passes_;  // By stage.
  std::vector<double> arrivals_, send_us_;
  Ints woken_;
};

}  // namespace

std::vector<ScheduledPass> PassesOfRank(const TrainingLayout& layout, int64_t rank) {
  const int64_t pp = layout.pp, vp = layout.vp, count = layout.micro_batches * vp;
  const int64_t ahead =
      std::min(vp == 1 ? pp - 1 - rank : 2 * (pp - 1 - rank) + (vp - 1) * pp, count);
  std::vector<ScheduledPass> order;
  order.reserve(2 * count);
  const auto add = [&](bool is_backward, int64_t i) {
    const int64_t chunk = i / pp % vp;
    order.push_back(
        {is_backward, i / (pp * vp) * pp + i % pp, is_backward ? vp - 1 - chunk : chunk});
  };
  for (int64_t i = 0; i < count + ahead; ++i) {
    if (i < count) add(false, i);
    if (i >= ahead) add(true, i - ahead);
  }
  return order;
}

ScheduledStep ScheduleStep(const PlacedStep& step, bool with_timelines) {
  return PipelineClock(step, with_timelines).Run();
}

}  // namespace grapnel
