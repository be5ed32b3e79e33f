#ifndef GRAPNEL_REPORTS_INSPECTION_H_
#define GRAPNEL_REPORTS_INSPECTION_H_

#include "reports/format.h"
#include "workflows/model.h"

namespace grapnel {

// What a model holds, in its own format's words. With `lists_nodes`, the text has each node as
// Grapnel reads it.
absl::StatusOr<Report> Inspection(Model model, bool lists_nodes);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_INSPECTION_H_
