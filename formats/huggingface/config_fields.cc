#include "formats/huggingface/config_fields.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel::huggingface {
namespace {

// Copying and printing a value recurse, so its depth is bounded before it is parsed.
bool NestsTooDeeply(std::string_view text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kDeepest; ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      i += c == '\\';
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      depth = std::max(depth - 1, 0);
    }
  }
  return depth > kDeepest;
}

std::string Shortened(std::string text, size_t most) {
  if (text.size() > most) text.replace(most, std::string::npos, "...");
  return text;
}

}  // namespace

absl::StatusOr<Json> ParseJsonObject(std::string_view text) {
  if (NestsTooDeeply(text)) return Invalid("its JSON is nested too deeply");
  try {
    Json json = Json::parse(text);
    if (!json.is_object()) return Invalid("it is not a JSON object");
    return json;
  } catch (const Json::exception& error) {
    std::string_view why = error.what();
    why.remove_prefix(why.find(' ') + 1);  // The library's number for the error.
    return Invalid("it is not valid JSON: ",
                   Printable(Shortened(std::string(why.substr(0, why.find("; last read"))), 200)));
  }
}

const Json* ConfigFields::Find(const std::string& name) {
  read_.insert(name);
  const auto found = object_->find(name);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

const Json* ConfigFields::Find(const std::string& name, bool (Json::*has_type)() const noexcept,
                               std::string_view type, bool is_required) {
  const Json* value = Find(name);
  if (value != nullptr && (value->*has_type)()) return value;
  if (value != nullptr || is_required) Refuse(name, absl::StrCat("but must be ", type));
  return nullptr;
}

std::string ConfigFields::Either(const std::string& name, const std::string& other) {
  const Json *first = Find(name), *second = Find(other);
  if (first != nullptr && second != nullptr && *first != *second)
    Refuse(other, absl::StrCat("which contradicts ", Quoted(name)));
  return first == nullptr && second != nullptr ? other : name;
}

int64_t ConfigFields::Size(const std::string& name, std::optional<int64_t> otherwise, int64_t least,
                           int64_t most) {
  const std::string type = absl::StrCat("a whole number from ", least, " to ", most);
  const Json* value = Find(name, &Json::is_number, type, !otherwise);
  if (value == nullptr) return otherwise.value_or(least);
  const double size = value->get<double>();
  if (size >= static_cast<double>(least) && size <= static_cast<double>(most) &&
      size == std::floor(size))
    return static_cast<int64_t>(size);
  Refuse(name, absl::StrCat("but must be ", type));
  return least;
}

double ConfigFields::Number(const std::string& name, std::optional<double> otherwise) {
  constexpr double kLargest = 1e30;  // It stays finite as a float.
  const Json* value = Find(name, &Json::is_number, "a number", !otherwise);
  if (value == nullptr) return otherwise.value_or(1);
  const double number = value->get<double>();
  if (number >= 0 && number <= kLargest) return number;
  Refuse(name, "which is out of range");
  return 1;
}

double ConfigFields::Positive(const std::string& name, std::optional<double> otherwise) {
  const double number = Number(name, otherwise);
  if (number > 0) return number;
  Refuse(name, "but must be above 0");
  return 1;
}

bool ConfigFields::Flag(const std::string& name, bool otherwise) {
  const Json* value = Find(name, &Json::is_boolean, "true or false", false);
  return value != nullptr ? value->get<bool>() : otherwise;
}

std::string ConfigFields::Text(const std::string& name, std::optional<std::string> otherwise) {
  const Json* value = Find(name, &Json::is_string, "a string", !otherwise);
  return value != nullptr ? value->get<std::string>() : std::move(otherwise).value_or("");
}

template <typename T>
std::vector<T> ConfigFields::List(const std::string& name, bool (Json::*has_type)() const noexcept,
                                  std::string_view type) {
  const Json* list = Find(name, &Json::is_array, type, false);
  if (list == nullptr) return {};
  if (std::all_of(list->begin(), list->end(), std::mem_fn(has_type)))
    return list->get<std::vector<T>>();
  Refuse(name, absl::StrCat("but must be ", type));
  return {};
}

std::vector<std::string> ConfigFields::Texts(const std::string& name) {
  return List<std::string>(name, &Json::is_string, "a list of strings");
}

Ints ConfigFields::Integers(const std::string& name) {
  return List<int64_t>(name, &Json::is_number_integer, "a list of whole numbers");
}

ConfigFields ConfigFields::Nested(const std::string& name) {
  static const Json* const nothing = new Json(Json::value_t::object);
  const Json* object = Find(name, &Json::is_object, "an object", false);
  return {object != nullptr ? *object : *nothing, *status_, absl::StrCat(path_, name, ".")};
}

void ConfigFields::Expect(const std::string& name, const Json& value) {
  if (const Json* given = Find(name); given != nullptr && *given != value)
    Refuse(name, absl::StrCat("and Grapnel knows only ", value.dump()));
}

void ConfigFields::Refuse(const std::string& name, std::string_view why) {
  const auto found = object_->find(name);
  const std::string value = found == object_->end()
                                ? "missing"
                                : Shortened(found->dump(-1, ' ', /*ensure_ascii=*/true), 60);
  status_->Update(Invalid("the field ", Quoted(path_ + name), " is ", value, ", ", why));
}

std::vector<std::string> ConfigFields::Names() const {
  std::vector<std::string> names;
  for (const auto& field : object_->items()) names.push_back(field.key());
  return names;
}

std::vector<std::string> ConfigFields::UnreadNames() const {
  std::vector<std::string> names = Names();
  std::erase_if(names, [&](const std::string& name) {
    const Json& value = object_->at(name);
    return read_.contains(name) || value.empty() || value == false || value == 0;
  });
  return names;
}

}  // namespace grapnel::huggingface
