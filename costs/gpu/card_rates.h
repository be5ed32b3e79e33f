#ifndef GRAPNEL_COSTS_GPU_CARD_RATES_H_
#define GRAPNEL_COSTS_GPU_CARD_RATES_H_

#include "costs/demand.h"

namespace grapnel {

// What a card's data sheet implies for one arithmetic. It must outlive this.
struct CardRates {
  static CardRates Of(const Card& card, Arithmetic arithmetic);
  static CardRates OfDoubles(const Card& card);  // No timing backs these.

  // Whether its sheet says which generation it is. Those of version 1 do not, and their fits expect
  // the terms of that version.
  bool is_described() const { return card.compute_capability > 0; }
  // Whether cuDNN has Winograd and Fourier convolutions that are worth running.
  bool has_transforms() const;

  const Card& card;
  Arithmetic arithmetic;
  bool on_tensor_cores = false;
  double element_bytes = 4;
  // The rate that a tile's efficiency is a share of, the data sheet's, and what the power allows.
  // None exceeds the one before.
  double unit_macs_per_us = 0, peak_macs_per_us = 0, sustained_macs_per_us = 0;
  double bytes_per_us = 0;  // Of a long copy.
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_CARD_RATES_H_
