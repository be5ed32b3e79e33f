#include "reports/diff/alignment.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <string_view>

#include "absl/container/flat_hash_map.h"

// Names alone cannot pair steps: exporters number them, so one new layer renames all that follow
// it. Nor can order alone, since branches may run in either order. So steps are paired in rounds,
// each of which takes what the earlier ones left:
//
//   1. The same place and form. Nothing has changed there. Then the same place and size.
//   2. The best alignment of the two sequences, as a text diff finds it, where a pair scores more
//      the more its steps have in common. This finds layers that were resized or renumbered.
//   3. The same place and family: a layer that changed, and runs at another point.
//   4. The same form: a layer that was only moved.

namespace grapnel {
namespace {

// A step's keys as numbers, which are equal where the texts are.
struct NumberedKeys {
  int family, label, result, size, form, place;
};

// Zero for steps that cannot be paired. An equal size outweighs an equal place, for the sake of
// names that were renumbered.
int Likeness(const NumberedKeys& a, const NumberedKeys& b) {
  if (a.family != b.family) return 0;
  return 1 + int{a.label == b.label} + int{a.result == b.result} + 3 * int{a.size == b.size} +
         int{a.form == b.form} + 2 * int{a.place == b.place};
}

class StepAligner {
 public:
  StepAligner(const std::vector<StepKeys>& before, const std::vector<StepKeys>& after)
      : before_(Numbered(before)),
        after_(Numbered(after)),
        partner_of_before_(before.size()),
        partner_of_after_(after.size()) {}

  void PairEqual(int NumberedKeys::* first, int NumberedKeys::* second) {
    absl::flat_hash_map<std::pair<int, int>, std::deque<size_t>> waiting;
    for (const size_t i : Unpaired(partner_of_before_))
      waiting[{before_[i].*first, before_[i].*second}].push_back(i);
    for (const size_t j : Unpaired(partner_of_after_)) {
      const auto found = waiting.find({after_[j].*first, after_[j].*second});
      if (found == waiting.end() || found->second.empty()) continue;
      Pair(found->second.front(), j);
      found->second.pop_front();
    }
  }

  // Needleman and Wunsch's dynamic program. For long lists it keeps to a band around the diagonal,
  // which bounds its time and its memory.
  void PairInOrder() {
    constexpr int64_t kMostCells = 1 << 25;
    enum Move : uint8_t { kSkipBefore, kSkipAfter, kPair };
    const std::vector<size_t> a = Unpaired(partner_of_before_), b = Unpaired(partner_of_after_);
    const int64_t rows = std::ssize(a), columns = std::ssize(b);
    if (rows == 0 || columns == 0) return;
    const int64_t band = std::clamp<int64_t>(kMostCells / rows, 1, columns);
    const auto first_column = [&](int64_t row) {
      return std::clamp<int64_t>(row * columns / rows - band / 2, 0, columns - band);
    };
    std::vector<Move> moves(rows * band);
    // The best score of the rows so far against the first j columns, up to the band's end.
    std::vector<int> best(columns + 1);
    for (int64_t i = 0, end = 0; i < rows; ++i) {
      const int64_t first = first_column(i);
      std::fill(best.begin() + end + 1, best.begin() + first + band + 1, best[end]);
      end = first + band;
      int diagonal = best[first];
      for (int64_t j = first; j < end; ++j) {
        const int likeness = Likeness(before_[a[i]], after_[b[j]]);
        const int paired = likeness > 0 ? diagonal + likeness : -1, above = best[j + 1];
        const int score = std::max({paired, above, best[j]});
        // The way back starts at the end, so a tie leaves the later of two equal steps unpaired.
        moves[i * band + j - first] = score == above     ? kSkipBefore
                                      : score == best[j] ? kSkipAfter
                                                         : kPair;
        diagonal = above, best[j + 1] = score;
      }
    }
    for (int64_t i = rows - 1, j = columns - 1; i >= 0 && j >= 0;) {
      const int64_t offset = j - first_column(i);
      const Move move = offset < 0       ? kSkipBefore
                        : offset >= band ? kSkipAfter
                                         : moves[i * band + offset];
      if (move == kPair) Pair(a[i], b[j]);
      if (move != kSkipAfter) --i;
      if (move != kSkipBefore) --j;
    }
  }

  std::vector<StepPair> Pairs() const {
    std::vector<StepPair> pairs;
    const auto add_removed_from = [&](size_t i) {
      for (; i < before_.size() && !partner_of_before_[i]; ++i) pairs.push_back({i, std::nullopt});
    };
    add_removed_from(0);
    for (size_t j = 0; j < after_.size(); ++j) {
      pairs.push_back({partner_of_after_[j], j});
      if (partner_of_after_[j]) add_removed_from(*partner_of_after_[j] + 1);
    }
    return pairs;
  }

 private:
  using Partners = std::vector<std::optional<size_t>>;

  static std::vector<size_t> Unpaired(const Partners& partners) {
    std::vector<size_t> found;
    for (size_t i = 0; i < partners.size(); ++i) {
      if (!partners[i]) found.push_back(i);
    }
    return found;
  }

  std::vector<NumberedKeys> Numbered(const std::vector<StepKeys>& steps) {
    const auto number = [&](std::string_view text) {
      return numbers_.try_emplace(text, numbers_.size()).first->second;
    };
    std::vector<NumberedKeys> numbered;
    numbered.reserve(steps.size());
    for (const StepKeys& step : steps) {
      numbered.push_back({number(step.family), number(step.label), number(step.result),
                          number(step.size), number(step.form), number(step.place)});
    }
    return numbered;
  }

  void Pair(size_t i, size_t j) { partner_of_before_[i] = j, partner_of_after_[j] = i; }

  absl::flat_hash_map<std::string_view, int> numbers_;
  std::vector<NumberedKeys> before_, after_;
  Partners partner_of_before_, partner_of_after_;
};

}  // namespace

std::vector<StepPair> AlignSteps(const std::vector<StepKeys>& before,
                                 const std::vector<StepKeys>& after) {
  StepAligner aligner(before, after);
  aligner.PairEqual(&NumberedKeys::place, &NumberedKeys::form);
  aligner.PairEqual(&NumberedKeys::place, &NumberedKeys::size);
  aligner.PairInOrder();
  aligner.PairEqual(&NumberedKeys::place, &NumberedKeys::family);
  aligner.PairEqual(&NumberedKeys::family, &NumberedKeys::form);
  return aligner.Pairs();
}

}  // namespace grapnel
