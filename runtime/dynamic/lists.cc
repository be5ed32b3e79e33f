#include <algorithm>

#include "base/status.h"
#include "kernels/reference/reference.h"
#include "runtime/dynamic/datum.h"

namespace grapnel {
namespace {

constexpr int64_t kLongestList = 1 << 24;

class ListRunner {
 public:
  ListRunner(const Node& node, Data& in) : node_(node), op_(*node.As<op::List>()), in_(in) {}

  absl::StatusOr<Datum> Run() {
    using enum ListKind;
    const bool takes_list =
        op_.kind != kReserve && op_.kind != kOf && op_.kind != kUnstack && op_.kind != kSplit;
    for (size_t i = 0; i < in_.size(); ++i) {
      if ((in_[i].list != nullptr) != (takes_list && i == 0))
        return Invalid("operand ", i, in_[i].list ? " is a list" : " is not a list");
    }
    switch (op_.kind) {
      case kReserve: {
        ASSIGN_OR_RETURN(const int64_t length, Number(0));
        RETURN_IF_ERROR(CheckLength(length));
        return Datum{.list = std::make_shared<Datum::List>(length)};
      }
      case kOf: {
        auto list = std::make_shared<Datum::List>();
        for (const Datum& datum : in_) list->push_back(datum.tensor);
        return Datum{.list = list};
      }
      case kUnstack:
        return Unstack();
      case kSplit: {
        const op::Split split{in_[1].tensor->elements(), /*sized=*/true};
        if (split.count == 0) return Datum{.list = std::make_shared<Datum::List>()};
        ASSIGN_OR_RETURN(const std::vector<Tensor> parts,
                         reference::Evaluate(split, {*in_[0].tensor, *in_[1].tensor, Axis()}));
        return Datum{.list = std::make_shared<Datum::List>(parts.begin(), parts.end())};
      }
      case kGet: {
        ASSIGN_OR_RETURN(const int64_t at, Position(1, length()));
        if (!list()[at]) return Invalid("place ", at, " of its list is not set");
        return Datum{list()[at]};
      }
      case kSet: {
        ASSIGN_OR_RETURN(const int64_t at, Position(1, op_.grows ? kLongestList : length()));
        Owned().resize(std::max(length(), at + 1));
        list()[at] = in_[2].tensor;
        return in_[0];
      }
      case kInsert: {
        ASSIGN_OR_RETURN(const int64_t at, in_.size() > 2 ? Position(2, length() + 1) : length());
        RETURN_IF_ERROR(CheckLength(length() + 1));
        Datum::List& owned = Owned();
        owned.insert(owned.begin() + at, in_[1].tensor);
        return in_[0];
      }
      case kErase: {
        ASSIGN_OR_RETURN(const int64_t at, Position(1, length()));
        Datum::List& owned = Owned();
        owned.erase(owned.begin() + at);
        return in_[0];
      }
      case kLength:
        return Datum{Tensor::FromInts(DType::kI64, {}, {length()})};
      case kStack:
      case kConcat:
        break;
    }
    ASSIGN_OR_RETURN(Tensor joined, op_.kind == kStack ? Stack() : Concatenate());
    return Datum{std::move(joined)};
  }

 private:
  Datum::List& list() const { return *in_[0].list; }
  int64_t length() const { return std::ssize(list()); }
  Tensor Axis() const { return Tensor::FromInts(DType::kI64, {}, {op_.axis}); }

  Datum::List& Owned() {
    if (in_[0].list.use_count() > 1) in_[0].list = std::make_shared<Datum::List>(list());
    return list();
  }

  static absl::Status CheckLength(int64_t length) {
    return length >= 0 && length <= kLongestList
               ? absl::OkStatus()
               : Invalid("a list cannot have ", length, " tensors; the limit is ", kLongestList);
  }

  absl::StatusOr<int64_t> Number(int operand) const {
    if (in_[operand].tensor->elements() != 1)
      return Invalid("operand ", operand, " is not one number");
    return in_[operand].tensor->ToInts()[0];
  }

  absl::StatusOr<int64_t> Position(int operand, int64_t end) const {
    ASSIGN_OR_RETURN(const int64_t position, Number(operand));
    if (position < -length() || position >= end)
      return Invalid("position ", position, " is outside a list of ", length());
    return position < 0 ? position + length() : position;
  }

  // Its rows share the tensor's memory.
  absl::StatusOr<Datum> Unstack() const {
    const Tensor& whole = *in_[0].tensor;
    if (whole.dims().empty()) return Invalid("a scalar has no rows");
    RETURN_IF_ERROR(CheckLength(whole.dims()[0]));
    const Ints dims(whole.dims().begin() + 1, whole.dims().end());
    const size_t bytes = Product(dims) * SizeOf(whole.dtype());
    const auto owner = std::make_shared<Tensor>(whole);
    auto rows = std::make_shared<Datum::List>(whole.dims()[0]);
    for (size_t i = 0; i < rows->size(); ++i) {
      ASSIGN_OR_RETURN((*rows)[i], Tensor::Share(whole.dtype(), dims,
                                                 {{whole.data<char>() + i * bytes, bytes}, owner}));
    }
    return Datum{.list = rows};
  }

  absl::StatusOr<Tensor> Stack() const {
    // With no tensor to go by, it has the sizes that were inferred, and 0 for the others.
    Type each = node_.input(0)->facts.type;
    each.list_length.reset();
    if (!each.shape.ranked()) each.shape = Shape::Scalar();
    for (int axis = 0; axis < each.shape.rank(); ++axis)
      each.shape.at(axis) = Refine(0, each.shape[axis]);
    const auto first = std::ranges::find_if(list(), &std::optional<Tensor>::has_value);
    if (first != list().end()) each = (*first)->type();
    if (each.dtype == DType::kUnknown) return Invalid("its list is empty, and has no type");
    Ints dims = each.shape.sizes();
    dims.insert(dims.begin(), length());
    ASSIGN_OR_RETURN(Tensor stacked, Tensor::Allocate(each.dtype, dims));
    char* to = stacked.mutable_data<char>();
    for (const std::optional<Tensor>& row : list()) {
      if (row && row->type() != each)
        return Invalid("it cannot stack ", each.ToString(), " and ", row->type().ToString());
      to = row ? std::ranges::copy(row->bytes().view, to).out : std::fill_n(to, each.bytes(), 0);
    }
    return stacked;
  }

  absl::StatusOr<Tensor> Concatenate() const {
    std::vector<Tensor> parts;
    for (const std::optional<Tensor>& part : list()) {
      if (part) parts.push_back(*part);
    }
    if (parts.empty() || std::ssize(parts) < length())
      return Invalid("its list is empty, or has a place that is not set");
    parts.push_back(Axis());
    ASSIGN_OR_RETURN(const std::vector<Tensor> joined, reference::Evaluate(op::Concat{}, parts));
    return joined[0];
  }

  const Node& node_;
  const op::List& op_;
  Data& in_;
};

}  // namespace

absl::StatusOr<Datum> RunListOp(const Node& node, Data& in) { return ListRunner(node, in).Run(); }

}  // namespace grapnel
