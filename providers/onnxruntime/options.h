#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_OPTIONS_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_OPTIONS_H_

#include <string>

#include "providers/onnxruntime/interfaces.h"

namespace grapnel::provider {

// The provider options, which docs/guides/onnxruntime.md describes.
struct Options {
  // Throws for a name or a value that is wrong, but for those that Grapnel itself checks.
  explicit Options(const OrtSessionOptions& session);

  std::string precision, profile, report;
  int32_t threads = 0;
  bool claims_only_what_pays = true;
};

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_OPTIONS_H_
