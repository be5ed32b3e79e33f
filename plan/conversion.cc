#include "plan/conversion.h"

#include <algorithm>
#include <utility>

#include "graph/op_traits.h"

namespace grapnel {

std::optional<Conversion> ConversionOf(const Op& op, const std::vector<Facts>& in,
                                       const std::vector<Type>& out, bool widens) {
  const auto is_widened = [&](DType dtype) {
    return widens && (IsHalf(dtype) || dtype == DType::kQI8);
  };
  std::optional<ChannelsLastForm> form = ToChannelsLast(op, in.size());
  if (!form && std::ranges::none_of(in, is_widened, &Facts::dtype) &&
      std::ranges::none_of(out, is_widened, &Type::dtype))
    return std::nullopt;
  if (!form) form.emplace(op);
  Conversion conversion{.op = form->op, .in = in, .out = out};

  // A packed layout splits its channels over two axes. The permutation puts them side by side, with
  // the inner one `joined_from_end` axes from the end, and the kernel sees them as one.
  const auto convert = [&](int index, Type& type, Ints permutation, int joined_from_end) {
    const StridedView view = StridedView::Dense(type.shape.sizes()).Permuted(permutation);
    Ints sizes = view.dims;
    if (joined_from_end > 0) {
      const auto inner = sizes.end() - joined_from_end;
      inner[-1] *= *inner;
      sizes.erase(inner);
    }
    type = {is_widened(type.dtype) ? DType::kF32 : type.dtype, sizes};
    return Conversion::Copy{index, std::move(permutation), view};
  };
  const auto convert_image = [&](int index, Type& type, bool is_image) {
    const Layout layout = is_image ? LayoutOf(op) : Layout::kChannelsLast;
    return convert(index, type, ChannelsLastPermutation(type.shape.rank(), layout),
                   layout == Layout::kPacked4 ? 1 : 0);
  };

  for (int i = 0; i < std::ssize(in); ++i) {
    Type& type = conversion.in[i].type;
    // A side input of another rank is one that will not be read.
    const bool is_image = std::ranges::count(form->image_operands, i) > 0 &&
                          type.shape.rank() == in[form->image_operands[0]].shape().rank();
    if (i == form->filter_operand) {
      conversion.operands.push_back(convert(i, type,
                                            HwioPermutation(type.shape.rank(), form->filter),
                                            form->filter == FilterLayout::kPacked4 ? 2 : 0));
    } else if (is_image || is_widened(type.dtype)) {
      conversion.operands.push_back(convert_image(i, type, is_image));
    }
  }
  for (int i = 0; i < std::ssize(out); ++i) {
    const bool is_image = std::ranges::count(form->image_outputs, i) > 0;
    if (is_image || is_widened(out[i].dtype))
      conversion.outputs.push_back(convert_image(i, conversion.out[i], is_image));
  }
  return conversion;
}

}  // namespace grapnel
