#include "graph/types/shape.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/hash/hash.h"
#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel {
namespace {

constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;

uint64_t ModularSum(uint64_t a, uint64_t b) { return (a + b) % kPrime; }

// 2^61 is 1 modulo the prime, so the high bits are added to the low ones.
uint64_t ModularProduct(uint64_t a, uint64_t b) {
  const absl::uint128 product = absl::uint128(a) * b;
  return ModularSum(static_cast<uint64_t>(product) & kPrime, static_cast<uint64_t>(product >> 61));
}

// By Fermat's little theorem, the inverse of b is b to the power of the prime less two.
uint64_t ModularQuotient(uint64_t a, uint64_t b) {
  for (uint64_t power = kPrime - 2; power > 0 && b != 1; power /= 2, b = ModularProduct(b, b)) {
    if (power % 2 == 1) a = ModularProduct(a, b);
  }
  return a;
}

int64_t CommonFactor(Dim a, Dim b) {
  return std::gcd(std::max(a.value(), -kSaturated), std::max(b.value(), -kSaturated));
}

}  // namespace

// Symbols that cancel leave a number. One that does not cancel is this small once in 2^44 times.
Dim Dim::WithFingerprint(int64_t factor, uint64_t fingerprint) {
  constexpr uint64_t kLargestNumber = 1 << 16;
  if (fingerprint <= kLargestNumber) return static_cast<int64_t>(fingerprint);
  if (kPrime - fingerprint <= kLargestNumber) return -static_cast<int64_t>(kPrime - fingerprint);
  Dim dim;
  dim.factor_ = factor, dim.fingerprint_ = fingerprint;
  return dim;
}

uint64_t Dim::fingerprint() const {
  return known() ? ModularSum(factor_ % static_cast<int64_t>(kPrime), kPrime) : fingerprint_;
}

uint64_t Dim::symbol() const {
  if (known() || anonymous()) return fingerprint_;
  return ModularQuotient(fingerprint_, Dim(factor_).fingerprint());
}

Dim Dim::Derived(std::string_view formula, std::initializer_list<Dim> operands) {
  uint64_t hash = absl::HashOf(formula);
  for (Dim operand : operands) {
    if (operand.anonymous()) return {};
    hash = absl::HashOf(hash, operand.fingerprint_, operand.known() ? operand.factor_ : 0);
  }
  return WithFingerprint(1, hash % kPrime);
}

Dim Dim::Named(std::string_view name, int axis) {
  return name.empty() ? Dim() : Derived(absl::StrCat("named ", name), {axis});
}

Dim operator+(Dim a, Dim b) {
  if (a == 0) return b;
  if (b == 0) return a;
  if (a.known() && b.known()) return SaturatingAdd(a.factor_, b.factor_);
  if (a.anonymous() || b.anonymous()) return {};
  const uint64_t total = ModularSum(a.fingerprint(), b.fingerprint());
  const bool are_alike = ModularProduct(a.fingerprint(), Dim(b.factor_).fingerprint()) ==
                         ModularProduct(b.fingerprint(), Dim(a.factor_).fingerprint());
  Dim sum = Dim::WithFingerprint(
      are_alike ? SaturatingAdd(a.factor_, b.factor_) : CommonFactor(a, b), total);
  if (a.factor_ > 0 && b.factor_ > 0) sum.term_ = a.fingerprint();
  return sum;
}

Dim operator*(Dim a, Dim b) {
  if (a == 0 || b == 0) return 0;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  const int64_t factor = SaturatingMul(a.factor_, b.factor_);
  if (a.known() && b.known()) return factor;
  if (a.anonymous() || b.anonymous()) return {};
  return Dim::WithFingerprint(factor, ModularProduct(a.fingerprint(), b.fingerprint()));
}

Dim ExactQuotient(Dim a, Dim b) {
  if (a.anonymous() || b.anonymous() || b.factor_ <= 0) return {};
  if (a == 0) return 0;
  const bool divides = a.factor_ % b.factor_ == 0;
  const int64_t factor = divides ? a.factor_ / b.factor_ : 1;
  if (divides && b * factor == a) return factor;
  return Dim::WithFingerprint(factor, ModularQuotient(a.fingerprint(), b.fingerprint()));
}

Dim Difference(Dim a, Dim b) {
  if (a.anonymous() || b.anonymous() || b.factor_ < -kSaturated) return {};
  if (b == 0 || (a.known() && b.known())) return a + -b.factor_;
  const Dim rest = Dim::WithFingerprint(CommonFactor(a, b),
                                        ModularSum(a.fingerprint(), kPrime - b.fingerprint()));
  return rest.known() || a.term_ == b.fingerprint() || a.term_ == rest.fingerprint() ? rest : Dim();
}

std::optional<Ints> KnownValues(const Dims& dims) {
  Ints values;
  for (Dim dim : dims) {
    if (!dim.known()) return std::nullopt;
    values.push_back(dim.value());
  }
  return values;
}

const Dims Shape::kNoDims;

Shape::Shape(Dims dims) : dims_(std::make_shared<Dims>(std::move(dims))) {}
Shape::Shape(const Ints& dims) : dims_(std::make_shared<Dims>(dims.begin(), dims.end())) {}

Dim& Shape::at(size_t axis) {
  if (dims_.use_count() > 1) dims_ = std::make_shared<Dims>(*dims_);
  return (*dims_)[axis];
}

bool Shape::is_static() const { return ranked() && std::ranges::all_of(*dims_, &Dim::known); }

Ints Shape::sizes() const {
  Ints sizes;
  sizes.reserve(dims().size());
  for (Dim dim : dims()) sizes.push_back(dim.value());
  return sizes;
}

std::optional<Ints> Shape::SizesWithOneOpen() const {
  Ints sizes;
  for (const Dim size : dims()) sizes.push_back(size.known() ? size.value() : -1);
  const auto open = std::ranges::count(sizes, -1);
  if (!ranked() || open > 1 || (open == 1 && std::ranges::count(sizes, 0) > 0)) return std::nullopt;
  return sizes;
}

Dim Shape::elements() const {
  if (!ranked()) return {};
  Dim product = 1;
  for (const Dim& dim : dims()) {
    // Every run asks this of static shapes, for which it is a plain product.
    product = product.known() && dim.known() ? SaturatingMul(product.value(), dim.value())
                                             : product * dim;
  }
  return product;
}

bool Shape::Contradicts(const Shape& other) const {
  if (!ranked() || !other.ranked()) return false;
  return !std::ranges::equal(dims(), other.dims(), [](Dim a, Dim b) { return !a.Contradicts(b); });
}

Shape Shape::KnownPart() const {
  if (!ranked()) return {};
  Dims known = *dims_;
  std::ranges::replace_if(known, std::not_fn(&Dim::known), Dim());
  return known;
}

absl::Status Shape::Validate() const {
  if (rank() > kMaxRank) return Invalid("rank ", rank(), " is past the limit of ", kMaxRank);
  // An empty tensor's other axes are bounded too, since strides multiply them.
  int64_t extent = 1;
  for (Dim dim : dims()) {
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
  if (!ranked()) return "[*]";
  const auto append = [](std::string* text, Dim dim) {
    absl::StrAppend(text, dim.known() ? absl::StrCat(dim.value()) : "?");
  };
  return absl::StrCat("[", absl::StrJoin(dims(), ",", append), "]");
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
