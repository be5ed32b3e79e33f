#include "serving/schedule/scheduler.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <queue>
#include <utility>

#include "base/arithmetic.h"

// The work here grows with the number of requests, and not with their tokens. Between two events (a
// request starts or ends, or the cache runs out) every step decodes the same sequences, each a
// token longer than before. Such a stretch is priced once, at its middle. Nothing is kept for each
// sequence in each step either: a sequence is filed under the count of decoding steps at which it
// will end, and only the sum of their lengths is followed.
//
// The front end runs beside the engine, with a queue on each side: prompts to tokenize, and tokens
// to send. It delays nobody until a small model makes tokens faster than it can send them.

namespace grapnel::serving {
namespace {

// Two workers that run side by side go at the pace of the slower. Where they are close, each also
// waits for the other now and then, which a soft maximum stands for.
double SideBySide(double a_us, double b_us) {
  return b_us > 0 ? std::sqrt(std::sqrt(a_us * a_us * a_us * a_us + b_us * b_us * b_us * b_us))
                  : a_us;
}

class Scheduler {
 public:
  Scheduler(const StepPrices& prices, const ServerSettings& settings, const Overheads& overheads,
            int64_t cache_tokens, Traffic traffic)
      : prices_(prices),
        settings_(settings),
        overheads_(overheads),
        cache_tokens_(cache_tokens),
        traffic_(std::move(traffic)),
        sequences_(traffic_.requests.size()) {}

  Schedule Run() && {
    const auto count = std::ssize(sequences_);
    while (sent_ < (traffic_.clients > 0 ? std::min(traffic_.clients, count) : count))
      Send(traffic_.requests[sent_].sent_us);
    while (!waiting_.empty() || decoding_ > 0) {
      if (decoding_ == 0 && sequences_[waiting_.front()].read == 0)
        chosen_us_ = now_us_ = std::max(now_us_, sequences_[waiting_.front()].ready_us);
      while (settings_.preempts && decoding_ > 0 && held_ + decoding_ > cache_tokens_) Preempt();
      if (!ReadPrompts() && decoding_ > 0) Decode();
    }
    result_.end_us = std::max(now_us_, streamed_us_);
    result_.requests = std::move(traffic_.requests);
    return std::move(result_);
  }

 private:
  struct Sequence {
    double ready_us = 0;    // When the front end has handed it to the engine.
    int64_t generated = 0;  // Before it last began to decode.
    int64_t read = 0;       // Of its prompt, which after a preemption includes what it generated.
    int64_t last_step = 0;  // While it decodes: the count of decoding steps at which it ends.
  };
  using Ending = std::pair<int64_t, int64_t>;  // A last step, and whose.

  const Lengths& LengthsOf(int64_t id) const { return traffic_.requests[id].lengths; }

  // What it holds of the cache once it has generated so many tokens. A sequence that grows has half
  // a page to spare on average.
  int64_t Held(int64_t id, int64_t generated) const {
    const auto [input, output] = LengthsOf(id);
    return settings_.preempts ? input + generated + settings_.page_tokens / 2
                              : RoundUp(input + output, settings_.page_tokens);
  }

  // The front end takes in one request at a time.
  void Send(double us) {
    traffic_.requests[sent_].sent_us = us;
    intake_us_ = std::max(intake_us_, us);
    if (!traffic_.is_prefilled)
      intake_us_ += overheads_.request_us +
                    overheads_.prompt_us * static_cast<double>(LengthsOf(sent_).input_tokens);
    sequences_[sent_].ready_us = intake_us_;
    waiting_.push_back(sent_++);
  }

  void End(int64_t id) {
    Request& request = traffic_.requests[id];
    request.last_token_us = std::max(now_us_, streamed_us_);
    // No token overtakes the first, so a short answer may arrive all at once.
    if (request.lengths.output_tokens == 1 || request.first_token_us > request.last_token_us)
      request.first_token_us = request.last_token_us;
    held_ -= Held(id, LengthsOf(id).output_tokens);
    if (sent_ < std::ssize(sequences_)) Send(request.last_token_us + traffic_.pause_us);
  }

  // Its prompt has been read, which gives one token.
  void BeginDecoding(int64_t id, double lag_us) {
    Sequence& sequence = sequences_[id];
    if (sequence.generated++ == 0) {
      const double unsent_us = std::max(streamed_us_ - now_us_, 0.0);
      traffic_.requests[id].first_token_us =
          now_us_ + lag_us + std::min(overheads_.backlog, 1.0) * unsent_us;
    }
    const int64_t left = LengthsOf(id).output_tokens - sequence.generated;
    if (left == 0) return End(id);
    sequence.last_step = steps_ + left;
    endings_.emplace(sequence.last_step, id);
    if (settings_.preempts) started_.push_back(id);
    ++decoding_;
    context_ += LengthsOf(id).input_tokens + sequence.generated;
  }

  void StopDecoding(int64_t id) {
    Sequence& sequence = sequences_[id];
    sequence.generated = LengthsOf(id).output_tokens - (sequence.last_step - steps_);
    sequence.last_step = sequence.read = 0;
    --decoding_;
    context_ -= LengthsOf(id).input_tokens + sequence.generated;
  }

  // The newest sequence gives up its cache, and will be read again from its start.
  void Preempt() {
    ++result_.preemptions;
    if (!waiting_.empty() && sequences_[waiting_.front()].read > 0) {
      Sequence& half_read = sequences_[waiting_.front()];
      held_ -= Held(waiting_.front(), half_read.generated + 1);
      half_read.read = 0;
      return;
    }
    while (sequences_[started_.back()].last_step == 0) started_.pop_back();
    const int64_t id = started_.back();
    StopDecoding(id);
    held_ -= Held(id, sequences_[id].generated);
    waiting_.push_front(id);
  }

  // Takes a request's place in the batch and the cache, if there is one. So many others have
  // theirs.
  bool Admit(int64_t id, int64_t others) {
    const int64_t needed = Held(id, sequences_[id].generated + 1);
    // Each sequence may grow by a token in this step. One alone always fits.
    const int64_t growth = settings_.preempts && others > 0 ? others + 1 : 0;
    if (others >= settings_.max_sequences || held_ + growth + needed > cache_tokens_) return false;
    held_ += needed;
    return true;
  }

  // Runs one step with as many prompts as it can take. False if none can start.
  bool ReadPrompts() {
    StepWork work{.decoding = settings_.mixes ? decoding_ : 0};
    read_whole_.clear();
    while (!waiting_.empty() && sequences_[waiting_.front()].ready_us <= chosen_us_) {
      const int64_t id = waiting_.front(), others = decoding_ + std::ssize(read_whole_);
      Sequence& sequence = sequences_[id];
      if (traffic_.is_prefilled && sequence.generated == 0) {
        if (!Admit(id, others)) break;
        waiting_.pop_front();
        BeginDecoding(id, /*lag_us=*/0);
        work.decoding = settings_.mixes ? decoding_ : 0;
        continue;
      }
      const int64_t unread = LengthsOf(id).input_tokens + sequence.generated - sequence.read;
      const int64_t room = settings_.max_step_tokens - work.decoding - work.chunk_tokens;
      if (room < (settings_.chunks_prompts ? 1 : unread)) break;
      if (sequence.read == 0 && !Admit(id, others)) break;
      const int64_t tokens = std::min(unread, room);
      ++work.chunks;
      work.chunk_tokens += tokens;
      work.chunk_attention_us += prices_.ChunkAttention(tokens, sequence.read);
      sequence.read += tokens;
      if (tokens < unread) break;
      waiting_.pop_front();
      read_whole_.push_back(id);
    }
    if (work.chunks == 0) return false;
    const double step_us = RunSteps(work, 1);
    for (const int64_t id : read_whole_) BeginDecoding(id, overheads_.lag * step_us);
    return true;
  }

  // Runs steps that only decode, up to the next event.
  void Decode() {
    DropStaleEndings();
    int64_t steps = endings_.top().first - steps_;
    if (settings_.preempts) steps = std::min(steps, (cache_tokens_ - held_) / decoding_);
    const StepWork work{.decoding = decoding_};
    if (!waiting_.empty() && sequences_[waiting_.front()].ready_us > chosen_us_) {
      const double wait_us = sequences_[waiting_.front()].ready_us - now_us_;
      const auto steps_in_wait = [&](double stretch) {
        return std::ceil(wait_us / TimeOf(work, stretch).us) + settings_.looks_ahead;
      };
      // Steps grow longer as they go, so a long wait is measured again at its middle.
      double until_ready = wait_us > 0 ? steps_in_wait(1) : 1;
      if (until_ready > 16) until_ready = steps_in_wait(until_ready);
      if (until_ready < static_cast<double>(steps)) steps = std::llround(until_ready);
    }
    RunSteps(work, std::max<int64_t>(steps, 1));
  }

  // Those of sequences that have been preempted since.
  void DropStaleEndings() {
    while (!endings_.empty() && sequences_[endings_.top().second].last_step != endings_.top().first)
      endings_.pop();
  }

  struct StepTime {
    TimeByPart parts;
    double us = 0;
  };

  // The mean time of the next so many steps.
  StepTime TimeOf(StepWork work, double steps) const {
    if (work.decoding > 0)
      work.context =
          static_cast<double>(context_) / static_cast<double>(decoding_) + (steps - 1) / 2;
    TimeByPart time = prices_.Price(work);
    for (size_t i = 0; i < kStepPartCount; ++i) time.values[i] *= overheads_.factors.values[i];
    const double card_us = time.total();
    const bool is_graph = work.decoding + work.chunk_tokens <= settings_.max_graph_tokens &&
                          (work.chunks == 0 || settings_.graphs_prompts);
    const auto sequences = static_cast<double>(work.decoding + work.chunks);
    const double engine_us =
        SideBySide(card_us, is_graph ? 0 : overheads_.launch_us * prices_.launches) +
        overheads_.step_us + overheads_.sequence_us * sequences;
    const double us =
        SideBySide(engine_us, overheads_.loop_us + overheads_.loop_sequence_us * sequences);
    time[StepPart::kHost] = us - card_us;
    return {time, us};
  }

  // Gives the mean time of a step.
  double RunSteps(const StepWork& work, int64_t steps) {
    const auto times = static_cast<double>(steps);
    const auto [time, step_us] = TimeOf(work, times);
    // The front end sends each step's tokens once it has ended, and once those before have gone.
    const double stream_us =
        overheads_.stream_us * static_cast<double>(work.decoding + work.chunks);
    streamed_us_ = std::max(streamed_us_, now_us_ + step_us) + times * stream_us;
    now_us_ += times * step_us;
    streamed_us_ = std::max(streamed_us_, now_us_ + stream_us);
    chosen_us_ = settings_.looks_ahead ? now_us_ - step_us : now_us_;
    result_.busy_us.Add(time, times);
    result_.sequence_us += times * step_us * static_cast<double>(work.decoding + work.chunks);
    context_ += steps * work.decoding;
    if (settings_.preempts) held_ += steps * work.decoding;
    result_.peak_cache_tokens = std::max(result_.peak_cache_tokens, held_);
    if (work.decoding == 0) return step_us;
    steps_ += steps;
    for (DropStaleEndings(); !endings_.empty() && endings_.top().first == steps_;
         DropStaleEndings()) {
      const int64_t id = endings_.top().second;
      StopDecoding(id);
      End(id);
    }
    return step_us;
  }

  const StepPrices& prices_;
  const ServerSettings& settings_;
  const Overheads& overheads_;
  const int64_t cache_tokens_;
  Traffic traffic_;
  std::vector<Sequence> sequences_;  // One for each request.

  double now_us_ = 0;
  double chosen_us_ = 0;    // When the next step's requests were chosen.
  double intake_us_ = 0;    // When the front end is next free.
  double streamed_us_ = 0;  // When it will have sent all the tokens so far.
  int64_t sent_ = 0;
  std::deque<int64_t> waiting_;  // Only the first can be half read.
  std::vector<int64_t> read_whole_;

  int64_t steps_ = 0;  // That decoded.
  int64_t decoding_ = 0;
  int64_t context_ = 0;  // The sum of those sequences' lengths.
  int64_t held_ = 0;     // Tokens of the cache.
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings_;
  std::vector<int64_t> started_;  // In the order that they began to decode. Some have stopped.
  Schedule result_;
};

}  // namespace

Schedule RunSchedule(const StepPrices& prices, const ServerSettings& settings,
                     const Overheads& overheads, int64_t cache_tokens, Traffic traffic) {
  return Scheduler(prices, settings, overheads, cache_tokens, std::move(traffic)).Run();
}

}  // namespace grapnel::serving
