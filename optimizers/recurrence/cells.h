#ifndef GRAPNEL_OPTIMIZERS_RECURRENCE_CELLS_H_
#define GRAPNEL_OPTIMIZERS_RECURRENCE_CELLS_H_

#include <optional>
#include <vector>

#include "optimizers/recurrence/linear_form.h"

namespace grapnel {

// One step of a recurrent layer, as it was found in a loop's body.
struct FoundCell {
  op::Recurrent op;
  const Value *hidden, *next_hidden;
  const Value *memory = nullptr, *next_memory = nullptr;  // An LSTM's.
  std::vector<LinearForm> gates;                          // In the op's order.
  LinearForm gru_product;  // Of `hidden`. A GRU's last gate has only the other source.
};

// `hidden` is a variable of the loop, and `next` its value for the following trip.
std::optional<FoundCell> FindCell(const Value* hidden, const Value* next);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_RECURRENCE_CELLS_H_
