#include "graph/types/shape.h"

#include <algorithm>
#include <functional>

#include "absl/hash/hash.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel {
namespace {

// The inverse of an odd number modulo 2^64, by Newton's iteration.
uint64_t Inverse(uint64_t odd) {
  uint64_t inverse = odd;
  for (int i = 0; i < 5; ++i) inverse *= 2 - odd * inverse;
  return inverse;
}

}  // namespace

Dim Dim::Derived(std::string_view formula, std::initializer_list<Dim> operands) {
  uint64_t symbol = absl::HashOf(formula);
  for (Dim operand : operands) {
    if (operand.anonymous()) return {};
    symbol = absl::HashOf(symbol, operand.factor_, operand.symbol_);
  }
  return {1, symbol | 3};  // Odd, so that it can be divided out, and never kNoSymbol.
}

Dim Dim::Named(std::string_view name, int axis) {
  return name.empty() ? Dim() : Derived(absl::StrCat("named ", name), {axis});
}

Dim operator+(Dim a, Dim b) {
  if (a == 0) return b;
  if (b == 0) return a;
  if (a.symbol_ == b.symbol_) return {SaturatingAdd(a.factor_, b.factor_), a.symbol_};
  return a.symbol_ > b.symbol_ ? Dim::Derived("+", {a, b}) : Dim::Derived("+", {b, a});
}

Dim operator*(Dim a, Dim b) {
  if (a == 0 || b == 0) return 0;
  return {SaturatingMul(a.factor_, b.factor_), a.symbol_ * b.symbol_};
}

Dim ExactQuotient(Dim a, Dim b) {
  if (a.anonymous() || b.anonymous() || b.factor_ <= 0) return {};
  if (a == 0) return 0;
  if (a.factor_ % b.factor_ != 0) return Dim::Derived("/", {a, b});
  return {a.factor_ / b.factor_, a.symbol_ * Inverse(b.symbol_)};
}

std::optional<Ints> KnownValues(const Dims& dims) {
  Ints values;
  for (Dim dim : dims) {
    if (!dim.known()) return std::nullopt;
    values.push_back(dim.value());
  }
  return values;
}

bool Shape::is_static() const { return ranked_ && std::ranges::all_of(dims_, &Dim::known); }

Ints Shape::sizes() const {
  Ints sizes;
  for (Dim dim : dims_) sizes.push_back(dim.value());
  return sizes;
}

std::optional<Ints> Shape::SizesWithOneOpen() const {
  Ints sizes;
  for (const Dim size : dims_) sizes.push_back(size.known() ? size.value() : -1);
  const auto open = std::ranges::count(sizes, -1);
  if (!ranked_ || open > 1 || (open == 1 && std::ranges::count(sizes, 0) > 0)) return std::nullopt;
  return sizes;
}

Dim Shape::elements() const {
  if (!ranked_) return {};
  Dim product = 1;
  for (Dim dim : dims_) product = product * dim;
  return product;
}

bool Shape::Contradicts(const Shape& other) const {
  if (!ranked_ || !other.ranked_) return false;
  return !std::ranges::equal(dims_, other.dims_, [](Dim a, Dim b) { return !a.Contradicts(b); });
}

Shape Shape::KnownPart() const {
  Shape known = *this;
  std::ranges::replace_if(known.dims_, std::not_fn(&Dim::known), Dim());
  return known;
}

absl::Status Shape::Validate() const {
  if (rank() > kMaxRank) return Invalid("rank ", rank(), " is past the limit of ", kMaxRank);
  // An empty tensor's other axes are bounded too, since strides multiply them.
  int64_t extent = 1;
  for (Dim dim : dims_) {
    if (!dim.known()) continue;
    if (dim.value() < 0) return Invalid("shape ", ToString(), " has a negative size");
    extent = SaturatingMul(extent, std::max<int64_t>(dim.value(), 1));
  }
  if (extent > kMaxElements) {
    return Invalid("shape ", ToString(), " is past the limit of 2^48 elements");
  }
  return absl::OkStatus();
}

std::string Shape::ToString() const {
  if (!ranked_) return "[*]";
  const auto append = [](std::string* text, Dim dim) {
    absl::StrAppend(text, dim.known() ? absl::StrCat(dim.value()) : "?");
  };
  return absl::StrCat("[", absl::StrJoin(dims_, ",", append), "]");
}

Shape Refine(const Shape& a, const Shape& b) {
  if (!a.ranked()) return b;
  Shape refined = a;
  for (int axis = 0; axis < a.rank(); ++axis) refined.at(axis) = Refine(a[axis], b[axis]);
  return refined;
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  if (!a.ranked() || !b.ranked()) return Shape();
  Dims dims(std::max(a.rank(), b.rank()));
  for (int back = 1; back <= dims.size(); ++back) {
    const Dim x = back <= a.rank() ? a[a.rank() - back] : 1;
    const Dim y = back <= b.rank() ? b[b.rank() - back] : 1;
    Dim& result = dims[dims.size() - back];
    if (x == 1 || y == 1) {
      result = x == 1 ? y : x;
    } else if (x.Contradicts(y)) {
      return Invalid("shapes ", a.ToString(), " and ", b.ToString(), " do not broadcast");
    } else if (x == y || x.known() || y.known()) {
      result = Refine(x, y);
    } else {
      result = Dim::Derived("broadcast", {x, y});
    }
  }
  return Shape(dims);
}

Shape Common(const Shape& a, const Shape& b) {
  if (a.rank() != b.rank()) return {};
  Shape common = a;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a[axis] != b[axis]) common.at(axis) = Dim();
  }
  return common;
}

Type Common(const Type& a, const Type& b) {
  Type common{a.dtype != DType::kUnknown ? a.dtype : b.dtype, Common(a.shape, b.shape)};
  if (!a.is_list() || !b.is_list()) return common;
  if (a.dtype == DType::kUnknown) common.shape = b.shape;
  if (b.dtype == DType::kUnknown) common.shape = a.shape;
  common.list_length = a.list_length == b.list_length ? a.list_length : Dim();
  return common;
}

Type Type::KnownPart() const {
  return {dtype, shape.KnownPart(), is_list() && !list_length->known() ? Dim() : list_length};
}

std::string Type::ToString() const {
  return absl::StrCat(is_list() ? "list" + Shape::Vector(*list_length).ToString() + " of " : "",
                      NameOf(dtype), shape.ToString());
}

absl::StatusOr<Type> Type::Parse(std::string_view text) {
  const size_t bracket = text.find('[');
  const std::optional<DType> dtype = EnumNamed<DType>(text.substr(0, bracket));
  if (!dtype || bracket == text.npos || !text.ends_with(']')) {
    return Invalid(Quoted(text), " is not a type");
  }
  const std::string_view sizes = text.substr(bracket + 1, text.size() - bracket - 2);
  if (sizes == "*") return Type{*dtype, Shape()};
  Dims dims;
  for (std::string_view word : absl::StrSplit(sizes, ',', absl::SkipEmpty())) {
    int64_t size = 0;
    if (word != "?" && !absl::SimpleAtoi(word, &size))
      return Invalid(Quoted(text), " is not a type");
    dims.push_back(word == "?" ? Dim() : size);
  }
  RETURN_IF_ERROR(Shape(dims).Validate());
  return Type{*dtype, dims};
}

}  // namespace grapnel
