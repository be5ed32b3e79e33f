#ifndef GRAPNEL_REPORTS_QUANTIZATION_H_
#define GRAPNEL_REPORTS_QUANTIZATION_H_

#include <string>

#include "reports/format.h"
#include "workflows/execute.h"
#include "workflows/rewriting/quantize.h"

namespace grapnel {

Json QuantizationJson(const QuantizedModel& result);
// It prices the result again, as `model` was fed.
absl::StatusOr<absl::Cord> QuantizationHtml(const Model& model, const QuantizedModel& result,
                                            const Device& device, const ExecutionOptions& execution,
                                            const Notes& notes);
// With `explain`, a line for each layer comes first.
std::string QuantizationText(const QuantizedModel& result, const std::string& path, bool explain);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_QUANTIZATION_H_
