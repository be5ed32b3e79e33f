#ifndef GRAPNEL_GRAPH_TYPES_SHAPE_H_
#define GRAPNEL_GRAPH_TYPES_SHAPE_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/arithmetic.h"
#include "graph/types/dtype.h"

namespace grapnel {

inline constexpr int kMaxRank = 32;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// An integer that is known, a polynomial in symbols that stand for sizes, or wholly unknown.
//
// A polynomial is kept as its *fingerprint*: its value modulo the prime 2^61 - 1 when each symbol
// is a random number. Sums, products and exact quotients act on fingerprints as on any number, so
// (a + b) * c and c * b + a * c get the same one without being put in a normal form. Two
// polynomials that differ get the same one with a chance of their degree in 2^61.
class Dim {
 public:
  Dim() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a number is a Dim.
  Dim(int64_t value) : factor_(value), fingerprint_(kKnown) {}

  // The result of a formula that Dim cannot hold. Equal formulas on equal operands are equal.
  static Dim Derived(std::string_view formula, std::initializer_list<Dim> operands);

  // A size that a file names. Exporters reuse a name across axes, so only on one axis is it equal.
  static Dim Named(std::string_view name, int axis);

  bool known() const { return fingerprint_ == kKnown; }
  bool anonymous() const { return fingerprint_ == kAnonymous; }
  // A size that is not known is value() times an integer, for which symbol() stands.
  int64_t value() const { return factor_; }
  uint64_t symbol() const;

  // Whether the two are provably equal, or provably not. Often they are neither.
  bool operator==(const Dim& other) const {
    return !anonymous() && fingerprint_ == other.fingerprint_ &&
           (!known() || factor_ == other.factor_);
  }
  bool Contradicts(Dim other) const { return known() && other.known() && factor_ != other.factor_; }

  friend Dim operator+(Dim a, Dim b);
  friend Dim operator*(Dim a, Dim b);
  // For a division known to leave no remainder.
  friend Dim ExactQuotient(Dim a, Dim b);
  // a - b, if that is a number or what is left of a sum. Any other difference is wholly unknown,
  // since it may be negative, and ops read a negative size or index in a way of their own.
  friend Dim Difference(Dim a, Dim b);

 private:
  static constexpr uint64_t kAnonymous = ~uint64_t{0}, kKnown = kAnonymous - 1;
  static Dim WithFingerprint(int64_t factor, uint64_t fingerprint);
  uint64_t fingerprint() const;  // Of a known one too.

  int64_t factor_ = 1;
  uint64_t fingerprint_ = kAnonymous;
  uint64_t term_ = kAnonymous;  // In a sum of two that are not negative: the first's fingerprint.
};

using Dims = std::vector<Dim>;

// The more informative of two descriptions of one size.
inline Dim Refine(Dim a, Dim b) { return a.anonymous() || b.known() ? b : a; }
std::optional<Ints> KnownValues(const Dims& dims);

// Copies share their sizes until one is changed.
class Shape {
 public:
  Shape() = default;  // Of unknown rank.
  // NOLINTBEGIN(google-explicit-constructor): a list of sizes is a Shape.
  Shape(Dims dims);
  Shape(const Ints& dims);
  // NOLINTEND(google-explicit-constructor)
  static Shape Scalar() { return Dims(); }
  static Shape Vector(Dim size) { return Dims{size}; }
  static Shape OfRank(int64_t rank) { return Dims(rank); }

  bool ranked() const { return dims_ != nullptr; }
  int rank() const { return ranked() ? static_cast<int>(dims_->size()) : -1; }
  const Dims& dims() const { return ranked() ? *dims_ : kNoDims; }
  Dim operator[](size_t axis) const { return ranked() ? (*dims_)[axis] : Dim(); }
  Dim& at(size_t axis);  // The reference holds until the shape is copied.

  bool is_static() const;
  Ints sizes() const;  // Of a static shape.
  // As a reshape takes them, with -1 for an unknown one. Empty if that would not tell the shape.
  std::optional<Ints> SizesWithOneOpen() const;
  Dim elements() const;

  bool operator==(const Shape& other) const {
    return ranked() && other.ranked() && *dims_ == *other.dims_;
  }
  bool Contradicts(const Shape& other) const;

  // Without its symbols, which mean nothing in another graph.
  Shape KnownPart() const;

  // Refuses negative sizes, and ranks or element counts past the limits.
  absl::Status Validate() const;
  std::string ToString() const;

 private:
  static const Dims kNoDims;
  std::shared_ptr<Dims> dims_;
};

// For shapes that do not contradict each other.
Shape Refine(const Shape& a, const Shape& b);
absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b);

struct Type {
  DType dtype = DType::kUnknown;
  Shape shape;

  // Set for a list of tensors. The fields above then hold for each of them, and while it has none
  // the dtype is unknown. Only a graph that is specialized has lists.
  std::optional<Dim> list_length;

  bool is_list() const { return list_length.has_value(); }
  bool is_static() const { return dtype != DType::kUnknown && shape.is_static() && !is_list(); }
  Type KnownPart() const;
  int64_t bytes() const { return SizeOf(dtype) * shape.elements().value(); }  // If static.
  bool operator==(const Type& other) const = default;

  // As in "f32[?,224,224,3]", or "f32[*]" for an unknown rank.
  std::string ToString() const;
  static absl::StatusOr<Type> Parse(std::string_view text);
};

// What holds for both, as for a value that may be either.
Shape Common(const Shape& a, const Shape& b);
Type Common(const Type& a, const Type& b);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_SHAPE_H_
