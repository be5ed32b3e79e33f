#ifndef GRAPNEL_REPORTS_DIFF_FORMS_H_
#define GRAPNEL_REPORTS_DIFF_FORMS_H_

#include <string>

#include "reports/diff/difference.h"
#include "reports/format.h"

// A difference as JSON, as tables, and as the data of its page.

namespace grapnel {

Json DifferenceJson(const ModelDifference& difference);
// Each table has the `limit` largest changes, with identical ones in one row. 0 lists each of them.
std::string DifferenceText(const ModelDifference& difference, size_t limit);
Json DifferencePageJson(const ModelDifference& difference);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_DIFF_FORMS_H_
