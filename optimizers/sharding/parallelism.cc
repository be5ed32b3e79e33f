#include "optimizers/sharding/parallelism.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel {
namespace {

constexpr int64_t kMostCards = int64_t{1} << 24;

struct Degree {
  std::string_view key;
  int64_t Parallelism::* field;
};
constexpr std::array<Degree, 7> kDegrees = {{{"tp", &Parallelism::tp},
                                             {"cp", &Parallelism::cp},
                                             {"pp", &Parallelism::pp},
                                             {"vp", &Parallelism::interleave},
                                             {"ep", &Parallelism::ep},
                                             {"etp", &Parallelism::etp},
                                             {"dp", &Parallelism::dp}}};

absl::Status SetDegree(Parallelism& layout, std::string_view key, std::string_view value) {
  if (key == "sp") {
    layout.sp = true;
    if (value.empty() || absl::SimpleAtob(value, &layout.sp)) return absl::OkStatus();
    return Invalid("sp is 1 or 0, not ", Quoted(value), ", since it uses the cards of tp");
  }
  const auto degree = std::ranges::find(kDegrees, key, &Degree::key);
  if (degree == kDegrees.end())
    return Invalid(Quoted(key), " is none of tp, sp, cp, pp, vp, ep, etp and dp");
  int64_t& count = layout.*degree->field;
  if (!absl::SimpleAtoi(value, &count) || count < 1 || count > kMostCards)
    return Invalid(key, " takes a whole number from 1 to ", kMostCards, ", not ", Quoted(value));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Parallelism> Parallelism::Parse(std::string_view text) {
  Parallelism layout;
  std::set<std::string_view> keys;
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::pair<std::string_view, std::string_view> sides =
        absl::StrSplit(item, absl::MaxSplits('=', 1));
    const std::string_view key = absl::StripAsciiWhitespace(sides.first);
    RETURN_IF_ERROR(Within(SetDegree(layout, key, absl::StripAsciiWhitespace(sides.second)),
                           "the layout ", Quoted(text)));
    if (!keys.insert(key).second)
      return Invalid("the layout ", Quoted(text), " has ", key, " twice");
  }
  if (!keys.contains("dp")) {
    const int64_t for_experts = layout.ep * layout.expert_tp();
    layout.dp = for_experts / std::gcd(for_experts, layout.tp * layout.cp);
  }
  RETURN_IF_ERROR(Within(layout.Validate(), "the layout ", Quoted(text)));
  return layout;
}

std::string Parallelism::ToString() const {
  std::vector<std::string> items;
  for (const auto& [key, field] : kDegrees) {
    if (this->*field != Parallelism().*field) items.push_back(absl::StrCat(key, "=", this->*field));
    if (key == "tp" && sp) items.emplace_back("sp");
  }
  return items.empty() ? "tp=1" : absl::StrJoin(items, ",");
}

absl::Status Parallelism::Validate() const {
  for (const auto& [key, field] : kDegrees) {
    if (this->*field < Parallelism().*field || this->*field > kMostCards)
      return Invalid(key, " cannot be ", this->*field);
  }
  if (Product({tp, cp, dp, pp}) > kMostCards)
    return Invalid("it is past the limit of ", kMostCards, " cards");
  if (interleave > 1 && pp == 1) return Invalid("vp interleaves a pipeline, and pp is 1");
  const int64_t for_experts = ep * expert_tp();
  if (cards_per_stage() % for_experts != 0) {
    return Invalid("the experts take groups of ep * etp = ", for_experts,
                   " cards, which do not divide tp * cp * dp = ", cards_per_stage());
  }
  if (for_experts % tp != 0 && tp % for_experts != 0)
    return Invalid("of tp = ", tp, " and ep * etp = ", for_experts, ", one must divide the other");
  return absl::OkStatus();
}

int64_t Parallelism::expert_tp() const { return etp > 0 ? etp : tp / std::gcd(tp, ep); }

RankGroup Parallelism::Group(MeshAxis axis) const {
  switch (axis) {
    case MeshAxis::kTensor:
      return {axis, tp, 1};
    case MeshAxis::kContext:
      return {axis, cp, tp};
    case MeshAxis::kExpert:
      return {axis, ep, expert_tp()};
    case MeshAxis::kData:
      return {axis, dp, tp * cp};
    case MeshAxis::kPipeline:
      break;
  }
  return {axis, pp, cards_per_stage()};
}

}  // namespace grapnel
