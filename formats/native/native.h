#ifndef GRAPNEL_FORMATS_NATIVE_NATIVE_H_
#define GRAPNEL_FORMATS_NATIVE_NATIVE_H_

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "base/file.h"
#include "graph/graph.h"

// Grapnel's own model format, which holds fused ops and any amount of weights.

namespace grapnel::native {

bool HasMagic(std::string_view bytes);

// The weights stay in `bytes`.
absl::StatusOr<Graph> Read(const SharedBytes& bytes);
absl::StatusOr<absl::Cord> Write(const Graph& graph);

}  // namespace grapnel::native

#endif  // GRAPNEL_FORMATS_NATIVE_NATIVE_H_
