#include "graph/attributes.h"

#include <algorithm>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/overloaded.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel {
namespace {

template <typename T>
concept Enum = std::is_enum_v<T>;

std::string Format(bool value) { return value ? "true" : "false"; }
std::string Format(int64_t value) { return absl::StrCat(value); }
std::string Format(const Ints& values) { return absl::StrJoin(values, ","); }
std::string Format(const std::string& value) { return value; }
std::string Format(const Type& type) { return type.ToString(); }
std::string Format(Enum auto value) { return std::string(NameOf(value)); }
std::string Format(float value) { return ShortestText(value); }

// As in "unary 0 kind=relu|binary 1,0 kind=mul". What a composite may hold has no free text.
std::string Format(const CompositeSteps& steps) {
  const auto format = [](std::string* out, const CompositeStep& step) {
    const OpText text = ToText(step.op);
    absl::StrAppend(out, text.name, " ", Format(step.operands));
    for (const auto& [name, value] : text.attributes) absl::StrAppend(out, " ", name, "=", value);
  };
  return steps ? absl::StrJoin(*steps, "|", format) : "";
}

bool Parse(std::string_view text, bool& value) { return absl::SimpleAtob(text, &value); }
bool Parse(std::string_view text, int64_t& value) { return absl::SimpleAtoi(text, &value); }
bool Parse(std::string_view text, float& value) { return absl::SimpleAtof(text, &value); }
bool Parse(std::string_view text, std::string& value) {
  value = text;
  return true;
}
bool Parse(std::string_view text, Ints& values) {
  values.clear();
  for (std::string_view word : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (!Parse(word, values.emplace_back())) return false;
  }
  return true;
}
bool Parse(std::string_view text, Type& type) {
  const absl::StatusOr<Type> parsed = Type::Parse(text);
  if (parsed.ok()) type = *parsed;
  return parsed.ok();
}
template <Enum E>
bool Parse(std::string_view text, E& value) {
  const std::optional<E> parsed = EnumNamed<E>(absl::AsciiStrToLower(text));
  value = parsed.value_or(value);
  return parsed.has_value();
}

bool Parse(std::string_view text, CompositeSteps& steps) {
  auto parsed = std::make_shared<std::vector<CompositeStep>>();
  for (std::string_view line : absl::StrSplit(text, '|')) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() < 2) return false;
    OpText step{words[0]};
    for (size_t i = 2; i < words.size(); ++i)
      step.attributes.push_back(absl::StrSplit(words[i], absl::MaxSplits('=', 1)));
    const absl::StatusOr<Op> op = FromText(step);
    if (!op.ok() || !Parse(words[1], parsed->emplace_back(*op).operands)) return false;
  }
  steps = std::move(parsed);
  return true;
}

struct Field {
  std::string_view name;
  std::variant<bool*, int64_t*, float*, Ints*, std::string*, Type*, DType*, Layout*, FilterLayout*,
               Padding*, PadMode*, UnaryKind*, BinaryKind*, ReduceKind*, CompositeKind*,
               CompositeSteps*, Role*, Sampling*, Alignment*, Rounding*, Border*, Combiner*, Cell*,
               ListKind*, Part*, UpdateRule*, CollectiveKind*, MeshAxis*>
      place;

  std::string Get() const {
    return std::visit([](auto* value) { return Format(*value); }, place);
  }
  bool Set(std::string_view text) const {
    return std::visit([&](auto* value) { return Parse(text, *value); }, place);
  }
};

// Flattens nested structs into one list.
struct FieldCollector {
  std::vector<Field> fields;

  void operator()(std::string_view names, auto&... members) {
    [[maybe_unused]] const auto next_name = [&] {
      const std::string_view name = names.substr(0, names.find(','));
      names.remove_prefix(std::min(names.size(), name.size() + 2));
      return name;
    };
    (Add(next_name(), members), ...);
  }
  void Add(std::string_view, OneOf<Window, Epilogue, Granularity> auto& nested) {
    nested.Fields(*this);
  }
  void Add(std::string_view name, auto& member) { fields.push_back({name, &member}); }
};

std::vector<Field> FieldsOf(Op& op) {
  FieldCollector collector;
  std::visit([&](auto& typed) { typed.Fields(collector); }, op);
  return std::move(collector.fields);
}

std::string_view StoredName(const Op& op) {
  return std::visit([](const auto& typed) { return typed.kName; }, op);
}

}  // namespace

const std::vector<Op>& DefaultOps() {
  static const auto* const ops = []<typename... Kinds>(const std::variant<Kinds...>&) {
    return new std::vector<Op>{Kinds()...};
  }(Op());
  return *ops;
}

OpText ToText(const Op& op) {
  Op actual = op;
  Op standard = DefaultOps()[op.index()];
  const std::vector<Field> fields = FieldsOf(actual);
  const std::vector<Field> defaults = FieldsOf(standard);
  OpText text{.name = std::string(StoredName(op))};
  for (size_t i = 0; i < fields.size(); ++i) {
    std::string value = fields[i].Get();
    if (value != defaults[i].Get()) text.attributes.emplace_back(fields[i].name, std::move(value));
  }
  return text;
}

absl::StatusOr<Op> FromText(const OpText& text) {
  const auto found = std::ranges::find(DefaultOps(), text.name, StoredName);
  if (found == DefaultOps().end()) return Invalid("there is no op ", Quoted(text.name));
  Op op = *found;
  const std::vector<Field> fields = FieldsOf(op);
  for (const auto& [name, value] : text.attributes) {
    const auto field = std::ranges::find(fields, name, &Field::name);
    if (field == fields.end()) return Invalid(text.name, " has no attribute ", Quoted(name));
    if (!field->Set(value)) return Invalid("attribute ", name, " cannot be ", Quoted(value));
  }
  return op;
}

OpText ToPublicText(const Op& op) {
  Op actual = op;
  OpText text{.name = std::string(StoredName(op))};
  for (const Field& field : FieldsOf(actual)) {
    if (field.name == "kind" && !Holds<op::Composite, op::List, op::Collective>(op)) {
      text.name = field.Get();
    } else {
      text.attributes.emplace_back(field.name, field.Get());
    }
  }
  return text;
}

absl::StatusOr<Op> FromPublicText(OpText text) {
  const std::string_view family = EnumNamed<UnaryKind>(text.name)    ? op::Unary::kName
                                  : EnumNamed<BinaryKind>(text.name) ? op::Binary::kName
                                  : EnumNamed<ReduceKind>(text.name) ? op::Reduce::kName
                                                                     : "";
  if (!family.empty()) text.attributes.emplace_back("kind", std::exchange(text.name, family));
  return FromText(text);
}

}  // namespace grapnel
