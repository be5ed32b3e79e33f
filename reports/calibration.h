#ifndef GRAPNEL_REPORTS_CALIBRATION_H_
#define GRAPNEL_REPORTS_CALIBRATION_H_

#include "reports/format.h"
#include "workflows/timing/calibrate.h"

namespace grapnel {

Report CalibrationReport(const StoredProfile& stored);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_CALIBRATION_H_
