#include "costs/scheduling/resizing/choice_guards.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "graph/attributes.h"
#include "graph/infer.h"

namespace grapnel {
namespace {

bool AreOneChoice(const PricedChoice& a, const PricedChoice& b) {
  const auto are_alike = [](const Facts& x, const Facts& y) {
    return x.type.is_static() && y.type.is_static() && x.shape().rank() == y.shape().rank();
  };
  return a.taken == b.taken &&
         std::ranges::equal(a.terms, b.terms, [&](const auto& ours, const auto& theirs) {
           return ours.option == theirs.option && ours.op.index() == theirs.op.index() &&
                  std::ranges::equal(ours.operands, theirs.operands, are_alike);
         });
}

}  // namespace

class ChoiceGuards::Builder {
 public:
  Builder(const MatchedSamples& matched, const NumberTable& table)
      : matched_(matched), table_(table) {}

  absl::StatusOr<ChoiceGuards> Build() && {
    const ChoiceLog& log = matched_.anchor().choices;
    for (const SizeSample& sample : matched_.samples) {
      if (!std::ranges::equal(log.made, sample.choices.made, AreOneChoice))
        return Unsupported("the samples met different choices");
    }
    if (log.device) made_.estimator_.emplace(*log.device, Estimator::kLeaveUnpriced);
    for (size_t index = 0; index < log.made.size(); ++index) {
      const PricedChoice& choice = log.made[index];
      Guard guard{.taken = choice.taken};
      for (size_t term = 0; term < choice.terms.size(); ++term) {
        ASSIGN_OR_RETURN(const int call, CallOf(index, term));
        guard.terms.emplace_back(choice.terms[term].option, choice.terms[term].weight, call);
      }
      const auto [entry, is_new] = guards_.try_emplace({guard.terms, guard.taken}, guards_.size());
      if (is_new) made_.guards_.push_back(std::move(guard));
      made_.guards_[entry->second].places.push_back(choice.place);
    }
    return std::move(made_);
  }

 private:
  absl::StatusOr<int> CallOf(size_t choice, size_t term) {
    const auto in = [&](int sample) -> const PricedChoice::Term& {
      return matched_.samples[sample].choices.made[choice].terms[term];
    };
    Call call{in(0).op};
    for (size_t operand = 0; operand < in(0).operands.size(); ++operand) {
      std::array<const Facts*, kSizeSamples> facts{};
      for (int i = 0; i < kSizeSamples; ++i) facts[i] = &in(i).operands[operand];
      const auto [entry, is_new] = operands_.try_emplace(SampledFacts::Of(facts), operands_.size());
      if (is_new) {
        ASSIGN_OR_RETURN(made_.operands_.emplace_back(),
                         FactsFormula::Of(entry->first, *facts[0], table_));
      }
      call.operands.push_back(entry->second);
    }
    const auto [entry, is_new] = calls_.try_emplace(
        {call.op.index(), ToText(call.op).attributes, call.operands}, calls_.size());
    if (is_new) made_.calls_.push_back(std::move(call));
    return entry->second;
  }

  const MatchedSamples& matched_;
  const NumberTable& table_;
  ChoiceGuards made_;
  absl::flat_hash_map<SampledFacts, int> operands_;
  absl::flat_hash_map<std::tuple<size_t, Attributes, std::vector<int>>, int> calls_;
  absl::flat_hash_map<std::pair<decltype(Guard::terms), size_t>, int> guards_;
};

// Prices each call at one point, when it is first needed.
class ChoiceGuards::Scales {
 public:
  Scales(const ChoiceGuards& guards, const Ints& numbers)
      : guards_(guards), numbers_(numbers), times_(guards.calls_.size()) {}

  struct Weighing {
    size_t cheapest = 0;
    double lead = INFINITY;  // Over the next option, as a share of an option's typical time.
  };
  absl::StatusOr<Weighing> Weigh(const Guard& guard) {
    std::vector<double> sums;
    double all_us = 0;
    for (const auto& [option, weight, call] : guard.terms) {
      if (!times_[call]) {
        ASSIGN_OR_RETURN(times_[call], TimeOf(guards_.calls_[call]));
      }
      sums.resize(std::max(sums.size(), option + 1));
      sums[option] += weight * *times_[call];
      all_us += std::max(weight, 0.0) * *times_[call];
    }
    Weighing weighing{static_cast<size_t>(std::ranges::min_element(sums) - sums.begin())};
    std::ranges::sort(sums);
    if (sums.size() > 1 && all_us > 0)
      weighing.lead = (sums[1] - sums[0]) / all_us * static_cast<double>(sums.size());
    return weighing;
  }

 private:
  absl::StatusOr<double> TimeOf(const Call& call) const {
    std::vector<Facts> in;
    for (const int operand : call.operands) {
      ASSIGN_OR_RETURN(in.emplace_back(), guards_.operands_[operand].At(numbers_));
    }
    ASSIGN_OR_RETURN(const std::vector<Facts> inferred, Infer(call.op, Operands(in)));
    const std::vector<Type> out = TypesOf(inferred);
    if (!std::ranges::all_of(out, &Type::is_static)) return Unsupported("a size is unknown");
    return guards_.estimator_->Price({call.op, in, out}).time_us;
  }

  const ChoiceGuards& guards_;
  const Ints& numbers_;
  std::vector<std::optional<double>> times_;
};

absl::StatusOr<ChoiceGuards> ChoiceGuards::Of(const MatchedSamples& matched,
                                              const NumberTable& table) {
  return Builder(matched, table).Build();
}

absl::StatusOr<Ints> ChoiceGuards::Flips(const Ints& numbers) const {
  Scales scales(*this, numbers);
  Ints flips;
  for (int64_t index = 0; index < std::ssize(guards_); ++index) {
    if (!guards_[index].is_watched) continue;
    ASSIGN_OR_RETURN(const Scales::Weighing weighing, scales.Weigh(guards_[index]));
    if (weighing.cheapest != guards_[index].taken)
      flips.insert(flips.end(), {index, static_cast<int64_t>(weighing.cheapest)});
  }
  return flips;
}

ForcedChoices ChoiceGuards::After(const Ints& flips) const {
  ForcedChoices forced;
  const auto take = [&](const Guard& guard, size_t option) {
    for (const std::string& place : guard.places) forced[place] = option;
  };
  for (const Guard& guard : guards_) take(guard, guard.taken);
  for (size_t i = 0; i < flips.size(); i += 2) take(guards_[flips[i]], flips[i + 1]);
  return forced;
}

void ChoiceGuards::WatchOnlyCloseOnes(const std::vector<Ints>& points) {
  std::vector<Scales> scales;
  scales.reserve(points.size());
  for (const Ints& numbers : points) scales.emplace_back(*this, numbers);
  for (Guard& guard : guards_) {
    double least = INFINITY;
    for (Scales& point : scales) {
      const absl::StatusOr<Scales::Weighing> weighing = point.Weigh(guard);
      const double lead = weighing.ok() && weighing->cheapest == guard.taken ? weighing->lead : 0;
      least = std::min(least, lead);
    }
    // Counts of instructions change smoothly between the points, while a fit's trees have steps.
    constexpr double kSafeLead = 0.1;
    guard.is_watched = least <= (estimator_->device().profile ? kSafeLead : 0);
  }
}

}  // namespace grapnel
