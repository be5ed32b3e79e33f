#include "providers/onnxruntime/options.h"

#include <charconv>
#include <string_view>
#include <utility>

namespace grapnel::provider {

Options::Options(const OrtSessionOptions& session) {
  // ONNX Runtime keeps a provider's options among the session's, behind its name in lower case.
  constexpr std::string_view kPrefix = "ep.grapnelexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(&session, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(kPrefix)) continue;
    const std::string name = key.substr(kPrefix.size());
    const auto refusal = [&](const char* problem) {
      std::string message = "Grapnel: the provider option ";
      message.append(name).append("=").append(value).append(" ").append(problem);
      return Ort::Exception(std::move(message), ORT_INVALID_ARGUMENT);
    };
    if (name == "precision") {
      precision = value;
    } else if (name == "profile") {
      profile = value;
    } else if (name == "report") {
      report = value;
    } else if (name == "threads") {
      const char* end = value.data() + value.size();
      const auto [last, error] = std::from_chars(value.data(), end, threads);
      if (error != std::errc() || last != end) throw refusal("is not a number");
    } else if (name == "claim") {
      if (value != "priced" && value != "supported") throw refusal("is not priced or supported");
      claims_only_what_pays = value == "priced";
    } else {
      throw refusal("is not one of claim, precision, profile, report, threads");
    }
  }
}

}  // namespace grapnel::provider
