#include <algorithm>

#include "absl/strings/match.h"
#include "kernels/cpu/onednn/onednn.h"
#include "plan/ops/op_geometry.h"

namespace grapnel::cpu {
namespace {

using Desc = dnnl::memory::desc;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;

// oneDNN 3.12's brgemm convolution may crash where a window holds only padding, and with a stride
// across may give wrong sums for a single column of outputs.
bool TripsBrgemm(const Geometry::Axis& width) {
  const auto is_empty = [&](int64_t x) { return width.FirstTap(x) >= width.LastTap(x); };
  return is_empty(0) || is_empty(width.output - 1) || (width.stride > 1 && width.output == 1);
}

// Its pointwise filter gradient is wrong for a strided input with less than a vector of channels.
bool TripsPointwiseGradient(const Geometry& geometry) {
  return geometry.in_channels / geometry.groups < 16 &&
         geometry.input_pixels() != geometry.output_pixels();
}

// Moves on to oneDNN's next choice while `faulty` is in its name. One implementation may wrap
// another, as in "jit_uni_ncsp:conv+brg_conv_fwd".
template <typename Description>
Description Avoiding(std::string_view faulty, bool applies, Description description) {
  while (applies && absl::StrContains(description.impl_info_str(), faulty)) {
    if (!description.next_impl()) throw dnnl::error(dnnl_unimplemented, "no sound implementation");
  }
  return description;
}

// A convolution on channels-last images and an HWIO filter, in oneDNN's terms.
struct Layouts {
  Desc x, w, y, bias;
  Desc transposed_w;  // The same memory, as a deconvolution from y to x reads it.
  Ints strides, gaps, before, after;
  bool trips_brgemm, trips_pointwise_gradient;

  explicit Layouts(const Geometry& geometry)
      : trips_brgemm(TripsBrgemm(geometry.axes[2])),
        trips_pointwise_gradient(TripsPointwiseGradient(geometry)) {
    Ints inputs, outputs, taps;
    for (size_t i = 3 - geometry.rank; i < 3; ++i) {
      const Geometry::Axis& axis = geometry.axes[i];
      inputs.push_back(axis.input);
      outputs.push_back(axis.output);
      taps.push_back(axis.size);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);  // oneDNN counts the gaps between taps.
      before.push_back(axis.before);
      after.push_back(axis.after);
    }
    x = Image(geometry.batch, geometry.in_channels, inputs);
    y = Image(geometry.batch, geometry.out_channels, outputs);
    bias = Strided({geometry.out_channels}, {1});
    w = Filter(geometry, taps, false);
    transposed_w = Filter(geometry, taps, true);
  }

  static Desc Image(int64_t batch, int64_t channels, Ints dims) {
    using enum dnnl::memory::format_tag;
    const std::array tags = {nwc, nhwc, ndhwc};
    dims.insert(dims.begin(), {batch, channels});
    return {dims, dnnl::memory::data_type::f32, tags[dims.size() - 3]};
  }

  static Desc Filter(const Geometry& geometry, Ints dims, bool transposed) {
    const int64_t inputs = geometry.in_channels / geometry.groups,
                  outputs = geometry.out_channels / geometry.groups;
    Ints strides = StridesOf(dims);
    for (int64_t& stride : strides) stride *= inputs * geometry.out_channels;
    dims.insert(dims.begin(), {outputs, inputs});
    strides.insert(strides.begin(), {1, geometry.out_channels});
    if (transposed) {
      std::swap(dims[0], dims[1]);
      std::swap(strides[0], strides[1]);
    }
    if (geometry.groups > 1) {
      dims.insert(dims.begin(), geometry.groups);
      strides.insert(strides.begin(), outputs);
    }
    return Strided(dims, strides);
  }

  dnnl::convolution_forward::primitive_desc Forward(dnnl::prop_kind kind,
                                                    const dnnl::primitive_attr& attributes,
                                                    bool biased) const {
    const dnnl::convolution_forward::primitive_desc first_choice(
        Engine(), kind, kDirect, x, AnyLayout(w.get_dims()), biased ? bias : Desc(), y, strides,
        gaps, before, after, attributes);
    // Before AVX2, its depthwise kernel may crash in its post-ops.
    return Avoiding("jit_dw:sse41", attributes.get_post_ops().len() > 0,
                    Avoiding("brg", trips_brgemm, first_choice));
  }
  dnnl::convolution_forward::primitive_desc Hint() const {
    return Forward(dnnl::prop_kind::forward_training, BaseAttributes(), false);
  }
};

struct ConvolutionKernels {
  const Task& task;

  Prepared operator()(const op::Conv&) const {
    const Layouts layouts(GeometryOf(task.op, task.in, task.out));
    const auto forward = [&](const dnnl::primitive_attr& attributes,
                             int bias) -> absl::StatusOr<Primitive> {
      Primitive primitive(
          layouts.Forward(dnnl::prop_kind::forward_inference, attributes, bias >= 0));
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_SRC, task, 0, layouts.x));
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_WEIGHTS, task, 1, layouts.w));
      if (bias >= 0) RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_BIAS, task, bias, layouts.bias));
      primitive.Writes(DNNL_ARG_DST, 0, layouts.y);
      return primitive;
    };
    return WithEpilogue(task, forward, forward);
  }

  Prepared operator()(const op::ConvBackpropInput&) const {
    const Layouts layouts(GeometryOf(task.op, task.in, task.out));
    const auto backward = [&](const dnnl::primitive_attr& attributes,
                              int) -> absl::StatusOr<Primitive> {
      Primitive primitive(dnnl::convolution_backward_data::primitive_desc(
          Engine(), kDirect, layouts.x, AnyLayout(layouts.w.get_dims()), layouts.y, layouts.strides,
          layouts.gaps, layouts.before, layouts.after, layouts.Hint(), attributes));
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_DIFF_DST, task, 2, layouts.y));
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_WEIGHTS, task, 1, layouts.w));
      primitive.Writes(DNNL_ARG_DIFF_SRC, 0, layouts.x);
      return primitive;
    };
    // The backward primitive takes no post-ops, but deconvolution is the same sum and does.
    const auto deconvolution = [&](const dnnl::primitive_attr& attributes,
                                   int bias) -> absl::StatusOr<Primitive> {
      const Desc bias_layout = bias >= 0 ? Strided({task.Channels()}, {1}) : Desc();
      const dnnl::deconvolution_forward::primitive_desc description(
          Engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::deconvolution_direct,
          layouts.y, AnyLayout(layouts.transposed_w.get_dims()), bias_layout, layouts.x,
          layouts.strides, layouts.gaps, layouts.before, layouts.after, attributes);
      if (!std::string_view(description.impl_info_str()).starts_with("brg"))
        return Unsupported("its post-ops are scalar loops");
      Primitive primitive(description);
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_SRC, task, 2, layouts.y));
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_WEIGHTS, task, 1, layouts.transposed_w));
      if (bias >= 0) RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_BIAS, task, bias, bias_layout));
      primitive.Writes(DNNL_ARG_DST, 0, layouts.x);
      return primitive;
    };
    return WithEpilogue(task, deconvolution, backward);
  }

  Prepared operator()(const op::ConvBackpropFilter& conv) const {
    const Layouts layouts(GeometryOf(task.op, task.in, task.out));
    const auto backward = [&](const dnnl::primitive_attr& attributes,
                              int) -> absl::StatusOr<Primitive> {
      Primitive primitive(
          Avoiding("jit_1x1", layouts.trips_pointwise_gradient,
                   dnnl::convolution_backward_weights::primitive_desc(
                       Engine(), kDirect, layouts.x, AnyLayout(layouts.w.get_dims()),
                       conv.bias_grad ? layouts.bias : Desc(), layouts.y, layouts.strides,
                       layouts.gaps, layouts.before, layouts.after, layouts.Hint(), attributes)));
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_SRC, task, 0, layouts.x));
      RETURN_IF_ERROR(primitive.Reads(DNNL_ARG_DIFF_DST, task, 2, layouts.y));
      primitive.Writes(DNNL_ARG_DIFF_WEIGHTS, 0, layouts.w);
      if (conv.bias_grad) primitive.Writes(DNNL_ARG_DIFF_BIAS, 1, layouts.bias);
      return primitive;
    };
    return WithEpilogue(task, backward, backward);
  }
};

}  // namespace

std::optional<Prepared> Convolutions(const Task& task) {
  try {
    return VisitIfHandled<Prepared>(ConvolutionKernels{task}, task.op);
  } catch (const dnnl::error& error) {
    return Unsupported("oneDNN: ", error.what());
  }
}

}  // namespace grapnel::cpu
