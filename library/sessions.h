#ifndef GRAPNEL_LIBRARY_SESSIONS_H_
#define GRAPNEL_LIBRARY_SESSIONS_H_

#include <functional>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "graph/types/facts.h"
#include "grapnel/c_api.h"

namespace grapnel::library {

// Gives an output this type, and memory for it.
using OutputPlacer = std::function<absl::Status(const Type&, grapnel_tensor&)>;

// `place` is asked for each output that has no memory. Both functions may be empty.
absl::Status RunSession(grapnel_session& session, const grapnel_tensor* inputs, size_t input_count,
                        absl::Span<grapnel_tensor> outputs, std::function<bool()> is_cancelled,
                        const OutputPlacer& place);

}  // namespace grapnel::library

#endif  // GRAPNEL_LIBRARY_SESSIONS_H_
