#ifndef GRAPNEL_FORMATS_HUGGINGFACE_CONFIG_FIELDS_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_CONFIG_FIELDS_H_

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/arithmetic.h"
#include "nlohmann/json.hpp"

namespace grapnel::huggingface {

using Json = nlohmann::json;

// The text must be one object. An error gives the line and the column.
absl::StatusOr<Json> ParseJsonObject(std::string_view text);

// Reads the fields of one object in a config, and remembers which were read. A null counts as
// absent. A bad field sets the status and gives a harmless value, so a reader can be written
// straight through and checked once.
class ConfigFields {
 public:
  static constexpr int64_t kLargestSize = int64_t{1} << 24;

  ConfigFields(const Json& object, absl::Status& status, std::string path = "")
      : object_(&object), status_(&status), path_(std::move(path)) {}

  bool empty() const { return object_->empty(); }
  bool Has(const std::string& name) { return Find(name) != nullptr; }
  // Whether the field is written at all, even as null.
  bool Lists(const std::string& name) const { return object_->contains(name); }
  // The first of a field's two spellings, unless only the second is there.
  std::string Either(const std::string& name, const std::string& other);

  // Without a default, the field is required.
  int64_t Size(const std::string& name, std::optional<int64_t> otherwise = std::nullopt,
               int64_t least = 1, int64_t most = kLargestSize);
  // Finite, and not negative.
  double Number(const std::string& name, std::optional<double> otherwise = std::nullopt);
  double Positive(const std::string& name, std::optional<double> otherwise = std::nullopt);
  bool Flag(const std::string& name, bool otherwise);
  std::string Text(const std::string& name, std::optional<std::string> otherwise = std::nullopt);
  // These three are empty for a field that is absent.
  std::vector<std::string> Texts(const std::string& name);
  Ints Integers(const std::string& name);
  ConfigFields Nested(const std::string& name);

  // Refuses any other value.
  void Expect(const std::string& name, const Json& value);
  // As in "the field 'hidden_act' is "mish", WHY".
  void Refuse(const std::string& name, std::string_view why);

  std::vector<std::string> Names() const;
  // Those that are set to something other than null, false, zero or nothing.
  std::vector<std::string> UnreadNames() const;

 private:
  const Json* Find(const std::string& name);
  // Null if the field is absent or of another type.
  const Json* Find(const std::string& name, bool (Json::*has_type)() const noexcept,
                   std::string_view type, bool is_required);
  template <typename T>
  std::vector<T> List(const std::string& name, bool (Json::*has_type)() const noexcept,
                      std::string_view type);

  const Json* object_;
  absl::Status* status_;
  std::string path_;  // As in "rope_scaling.".
  std::set<std::string> read_;
};

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_CONFIG_FIELDS_H_
