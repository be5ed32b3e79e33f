#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_INTERFACES_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_INTERFACES_H_

#include <exception>
#include <memory>
#include <string>

#include "grapnel/hosting.h"
#define ORT_API_MANUAL_INIT  // The table of functions comes from whoever loads this library.
#include "onnxruntime/core/session/onnxruntime_cxx_api.h"

// The two C interfaces that the provider stands between. ONNX Runtime's C++ wrappers throw, so
// errors travel as exceptions inside the provider, and are caught before they reach either side.

namespace grapnel::provider {

inline constexpr const char* kName = "GrapnelExecutionProvider";

using HostHandle = std::unique_ptr<grapnel_host, decltype(&grapnel_host_free)>;
using ModelHandle = std::unique_ptr<grapnel_model, decltype(&grapnel_model_free)>;
using SessionHandle = std::unique_ptr<grapnel_session, decltype(&grapnel_session_free)>;

inline void Check(grapnel_error* error) {
  if (error == nullptr) return;
  const std::unique_ptr<grapnel_error, decltype(&grapnel_error_free)> owned(error,
                                                                            grapnel_error_free);
  throw Ort::Exception(
      std::string("Grapnel: ") + grapnel_error_message(error),
      grapnel_error_code(error) == GRAPNEL_INVALID ? ORT_INVALID_ARGUMENT : ORT_FAIL);
}

// Runs the body of a function that ONNX Runtime calls.
OrtStatus* AsOrtStatus(const auto& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

// The same for a callback of Grapnel's.
grapnel_error* AsGrapnelError(const auto& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return grapnel_error_new(GRAPNEL_FAILED, error.what());
  }
}

inline void Log(const OrtLogger& logger, OrtLoggingLevel level, const char* message) noexcept {
  // A message that cannot be logged is dropped.
  const Ort::Status unread(
      Ort::GetApi().Logger_LogMessage(&logger, level, message, "grapnel", 0, kName));
}

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_INTERFACES_H_
