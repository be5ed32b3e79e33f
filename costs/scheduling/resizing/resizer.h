#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZER_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZER_H_

#include <vector>

#include "costs/scheduling/resizing/facts_formula.h"
#include "costs/scheduling/resizing/size_samples.h"

namespace grapnel {

// Gives the facts of an optimized graph's values at other sizes, without a pass over the graph.
//
// Values with the same type and sizes in every sample share a *form*, and nodes with the same op
// and forms are *alike*. A decoder of any depth has a few dozen of each. The forms of inputs and
// constants come from formulas. All others are inferred, once for each set of alike nodes. That
// checks the formulas, and also that sizes which were equal in the samples still are.
class Resizer {
 public:
  // Unimplemented if the shape of an input or a constant follows no formula.
  static absl::StatusOr<Resizer> Of(const MatchedSamples& matched);

  // These take the anchor's values and nodes.
  int FormOf(const Value& value) const { return form_of_[value.node()->id()][value.index()]; }
  int KindOf(const Node& node) const { return kind_of_[node.id()]; }  // Equal for alike nodes.
  int form_count() const { return static_cast<int>(forms_.size()); }
  bool Varies(int form) const { return forms_[form].varies; }
  const NumberTable& table() const { return table_; }

  struct Resized {
    std::vector<Facts> facts;  // By form.
    Ints numbers;              // Those of the table.
  };
  // It fails where the graph does not suit the sizes.
  absl::StatusOr<Resized> At(const Ints& sizes) const;

 private:
  class Builder;
  // A number of an inferred form. The first to be inferred gives its value, and others must agree.
  struct Mention {
    int number = 0;
    bool is_first = false;
  };
  struct Form {
    Facts facts;  // In the anchor.
    bool varies = false;
  };
  struct Result {
    int form = 0;
    bool is_first = false;
    std::vector<Mention> sizes, elements;
  };
  // Makes the form of an input or a constant, or else infers a node's results.
  struct Step {
    std::optional<FactsFormula> source;
    Op op;
    std::vector<int> operands;
    std::vector<Result> results;
  };

  static absl::Status InferResults(const Step& step, Resized& resized);

  NumberTable table_;
  std::vector<int> given_;  // The number that each open size is.
  std::vector<Form> forms_;
  std::vector<Step> steps_;
  std::vector<std::vector<int>> form_of_;
  std::vector<int> kind_of_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZER_H_
