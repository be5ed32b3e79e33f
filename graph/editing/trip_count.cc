#include "graph/editing/trip_count.h"

#include <algorithm>

#include "graph/editing/nesting.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// What a value equals, behind views and casts that change nothing.
const Value* Origin(const Value* value) {
  while (true) {
    const Node& node = *value->node();
    if (!IsView(node.op()) && !(node.Is<op::Cast>() && node.input(0)->dtype() == value->dtype()))
      return value;
    value = node.input(value->index());
  }
}

int64_t OperandOf(const Value* value) {
  const auto* input = Origin(value)->node()->As<op::Input>();
  return input != nullptr ? input->operand : -1;
}

// Small enough that a count's arithmetic cannot overflow.
std::optional<int64_t> KnownInteger(const Value* value) {
  const Ints known = value->facts.KnownInts().value_or(Ints());
  if (known.size() != 1 || known[0] > kMaxElements || known[0] < -kMaxElements) return std::nullopt;
  return known[0];
}

class TripCounter {
 public:
  explicit TripCounter(const Node& loop) : loop_(loop), next_(ResultsOf(*BodiesOf(loop)[1])) {}

  TripCount Run() && {
    for (int64_t i = 0; i < std::ssize(next_); ++i) FindCounter(i);
    std::vector<const Value*> terms = {ResultsOf(*BodiesOf(loop_)[0])[0]};
    constexpr int kMostTerms = 64;
    for (int seen = 0; !terms.empty() && seen < kMostTerms; ++seen) {
      const Value* term = Origin(terms.back());
      terms.pop_back();
      const auto* binary = term->node()->As<op::Binary>();
      if (binary != nullptr && binary->kind == BinaryKind::kAnd) {
        terms.insert(terms.end(), {term->node()->input(0), term->node()->input(1)});
      } else if (const std::optional<int64_t> limit = LimitOf(term)) {
        count_.most = std::min(count_.most, *limit);
      } else {
        count_.is_exact = false;
      }
    }
    count_.is_exact &= terms.empty() && count_.most != kSaturated;
    return std::move(count_);
  }

 private:
  void FindCounter(int64_t operand) {
    const Node& update = *Origin(next_[operand])->node();
    const auto* binary = update.As<op::Binary>();
    const std::optional<int64_t> start = KnownInteger(loop_.input(operand));
    if (!start || binary == nullptr || OperandOf(update.input(0)) != operand) return;
    const std::optional<int64_t> step = KnownInteger(update.input(1));
    if (step && binary->kind == BinaryKind::kAdd) count_.counters[operand] = {*start, *step};
    if (step && binary->kind == BinaryKind::kSub) count_.counters[operand] = {*start, -*step};
  }

  bool IsAlwaysTrue(const Value* flag) const {
    const auto is_true = [](const Value* value) {
      return Origin(value)->facts.KnownScalar().value_or(0) != 0;
    };
    const int64_t operand = OperandOf(flag);
    return is_true(flag) ||
           (operand >= 0 && operand < std::ssize(next_) && is_true(loop_.input(operand)) &&
            (is_true(next_[operand]) || OperandOf(next_[operand]) == operand));
  }

  std::optional<int64_t> LimitOf(const Value* term) const {
    using enum BinaryKind;
    if (IsAlwaysTrue(term)) return kSaturated;
    const auto* test = term->node()->As<op::Binary>();
    if (test == nullptr) return std::nullopt;
    const bool is_less = test->kind == kLess || test->kind == kLessEqual;
    if (!is_less && test->kind != kGreater && test->kind != kGreaterEqual) return std::nullopt;
    for (const int side : {0, 1}) {
      const auto counter = count_.counters.find(OperandOf(term->node()->input(side)));
      const std::optional<int64_t> end = KnownInteger(term->node()->input(1 - side));
      if (counter == count_.counters.end() || !end) continue;
      // Both are measured in the direction in which the test comes to fail.
      const int64_t sign = is_less == (side == 0) ? 1 : -1, step = sign * counter->second.step;
      const int64_t room = sign * (*end - counter->second.start) +
                           (test->kind == kLessEqual || test->kind == kGreaterEqual);
      if (room <= 0) return 0;
      if (step > 0) return CeilDiv(room, step);
    }
    return std::nullopt;
  }

  const Node& loop_;
  const std::vector<Value*> next_;
  TripCount count_;
};

}  // namespace

TripCount CountTrips(const Node& loop) { return TripCounter(loop).Run(); }

}  // namespace grapnel
