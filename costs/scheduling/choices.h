#ifndef GRAPNEL_COSTS_SCHEDULING_CHOICES_H_
#define GRAPNEL_COSTS_SCHEDULING_CHOICES_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "costs/estimator.h"

// Where the optimizer asks the prices which way to go. A record of those choices shows at which
// other sizes it would come to the same graph.

namespace grapnel {

struct PricedChoice {
  struct Term {
    size_t option;
    double weight;
    Op op;
    std::vector<Facts> operands;
  };

  std::string place;  // The same at any sizes.
  std::vector<Term> terms;
  size_t taken = 0;
};

// The option to take at each place, whatever the prices say.
using ForcedChoices = absl::flat_hash_map<std::string, size_t>;

struct ChoiceLog {
  ForcedChoices forced;
  std::vector<PricedChoice> made;
  std::optional<Device> device;  // The one that priced them.
  absl::flat_hash_map<std::string, int> visits;

  ForcedChoices Taken() const;
};

// Some ways to compute one thing, each priced as a sum over nodes. Its arguments must outlive it.
class PricedOptions {
 public:
  // `log` may be null.
  PricedOptions(const Estimator& estimator, ChoiceLog* log) : estimator_(estimator), log_(log) {}

  // Options are numbered from 0. A negative weight is for a node that the option does away with.
  void Add(size_t option, const Node& node, double time_us, double weight = 1);
  void Add(size_t option, const Node& node) { Add(option, node, estimator_.Price(node).time_us); }
  double time_us(size_t option) const { return option < sums_.size() ? sums_[option] : 0; }

  // The first of the cheapest, once the time of option 0 is multiplied by `first_factor`.
  size_t Pick(const Node& node, std::string_view rewrite, double first_factor = 1);

 private:
  const Estimator& estimator_;
  ChoiceLog* log_;
  absl::InlinedVector<double, 3> sums_;
  std::vector<PricedChoice::Term> terms_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_CHOICES_H_
