#ifndef GRAPNEL_FORMATS_SPELLING_SPELLINGS_H_
#define GRAPNEL_FORMATS_SPELLING_SPELLINGS_H_

#include <string_view>

#include "graph/editing/expression.h"

// Ops that more than one format has, written in ours.

namespace grapnel::spelling {

absl::StatusOr<Value*> Einsum(ArrayBuilder& build, std::string_view text, const Values& operands);

// True where the new axis has the index. An index outside the depth gives all false.
Expr OneHot(Expr indices, Expr depth, int64_t axis);

// Reverses the first `lengths[b]` steps of each series.
Expr ReverseSequences(Expr x, Expr lengths, int64_t batch_axis, int64_t time_axis);

// For each element of the last two axes, its column less its row.
Expr Diagonals(Expr matrices);

// The seed of a node that states none, which follows from its name.
int64_t SeedFor(std::string_view name);

}  // namespace grapnel::spelling

#endif  // GRAPNEL_FORMATS_SPELLING_SPELLINGS_H_
