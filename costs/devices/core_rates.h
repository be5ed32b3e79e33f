#ifndef GRAPNEL_COSTS_DEVICES_CORE_RATES_H_
#define GRAPNEL_COSTS_DEVICES_CORE_RATES_H_

#include "costs/devices/hardware.h"

namespace grapnel {

// Times a few plain loops on this host, in about a third of a second.
CoreRates MeasureCoreRates();

// For a processor that was not measured: its data sheet's arithmetic, and a server's bandwidths.
CoreRates TypicalRates(const Cpu& cpu);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_DEVICES_CORE_RATES_H_
