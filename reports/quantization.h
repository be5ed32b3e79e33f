#ifndef GRAPNEL_REPORTS_QUANTIZATION_H_
#define GRAPNEL_REPORTS_QUANTIZATION_H_

#include <string>

#include "reports/format.h"
#include "workflows/quantize.h"

namespace grapnel {

Json QuantizationJson(const QuantizedModel& result);
// With `explain`, a line for each layer comes first.
std::string QuantizationText(const QuantizedModel& result, const std::string& path, bool explain);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_QUANTIZATION_H_
