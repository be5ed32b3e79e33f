#ifndef GRAPNEL_GRAPH_EXPERTS_H_
#define GRAPNEL_GRAPH_EXPERTS_H_

#include <cmath>

#include "graph/ops.h"
#include "graph/types/facts.h"

namespace grapnel {

// The sizes of a layer of experts or of its gradient, for valid static operands. Which experts a
// token picks is data, so counts and prices take each pick to be as likely as any other.
struct ExpertsSizes {
  int64_t tokens = 0, picks = 0;  // Each token picks so many experts.
  int64_t hidden = 0, width = 0;
  int64_t held = 0, total = 0;  // The experts whose weights it has, and the whole layer's.

  static ExpertsSizes Of(const ExpertsForm& form, const Operands& in) {
    const Ints ids = in[ExpertsForm::kIds].shape().sizes(),
               gate = in[ExpertsForm::kGate].shape().sizes();
    return {Product(ids, 0, ids.size() - 1),      ids.back(), gate[2], gate[1], gate[0],
            form.total > 0 ? form.total : gate[0]};
  }

  // The pairs of a token and a held expert, each of which is one row of three products.
  int64_t rows() const {
    return total > 0 ? CeilDiv(SaturatingMul(SaturatingMul(tokens, picks), held), total) : 0;
  }
  int64_t macs() const { return SaturatingMul(rows(), SaturatingMul(3 * hidden, width)); }
  // The share of the experts that get at least one token, and whose weights are therefore read.
  double busy_share() const {
    if (picks >= total) return tokens > 0 ? 1 : 0;
    return 1 - std::pow(1 - static_cast<double>(picks) / static_cast<double>(total), tokens);
  }
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EXPERTS_H_
