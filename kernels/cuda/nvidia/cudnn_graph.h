#ifndef GRAPNEL_KERNELS_CUDA_NVIDIA_CUDNN_GRAPH_H_
#define GRAPNEL_KERNELS_CUDA_NVIDIA_CUDNN_GRAPH_H_

#include <cudnn_frontend.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/library_call.h"

// Only cudnn.cc includes this, since the frontend takes a minute to compile.

namespace grapnel::cuda::nvidia {

namespace fe = cudnn_frontend;

inline fe::DataType_t TypeOf(Element element) {
  if (element == Element::kF16) return fe::DataType_t::HALF;
  if (element == Element::kBF16) return fe::DataType_t::BFLOAT16;
  return element == Element::kI8 ? fe::DataType_t::INT8 : fe::DataType_t::FLOAT;
}

inline fe::graph::Pointwise_attributes Step(fe::PointwiseMode_t mode) {
  return fe::graph::Pointwise_attributes().set_mode(mode).set_compute_data_type(
      fe::DataType_t::FLOAT);
}

inline fe::graph::Pointwise_attributes Activation(const LibraryEpilogue& epilogue) {
  using enum fe::PointwiseMode_t;
  switch (epilogue.activation) {
    case UnaryKind::kRelu6:
      return Step(RELU_FWD).set_relu_upper_clip(6);
    case UnaryKind::kLeakyRelu:
      return Step(RELU_FWD).set_relu_lower_clip_slope(epilogue.alpha);
    case UnaryKind::kElu:
      return Step(ELU_FWD).set_elu_alpha(1);
    case UnaryKind::kSigmoid:
      return Step(SIGMOID_FWD);
    case UnaryKind::kTanh:
      return Step(TANH_FWD);
    case UnaryKind::kGelu:
      return Step(GELU_FWD);
    case UnaryKind::kSwish:
      return Step(SWISH_FWD).set_swish_beta(1);
    default:
      return Step(RELU_FWD);
  }
}

// A call as a cuDNN graph. A tensor's uid is its argument plus one. It is derived, since the
// frontend shows only to derived classes an engine's numerical notes and its serialized plan.
class CallGraph : public fe::graph::Graph {
 public:
  explicit CallGraph(const ConvCall& call) : CallGraph() {
    const TensorLayout& result = call.result();
    Tensor y = Core(call);
    y->set_dim(result.dims).set_stride(result.strides);
    // Side input, bias and activation is the order that the precompiled fused engine matches.
    const LibraryEpilogue& epilogue = call.epilogue;
    const auto add = Step(fe::PointwiseMode_t::ADD);
    if (epilogue.side) y = pointwise(y, Argument(kSide, result), add);
    if (epilogue.bias) y = pointwise(y, Bias(result), add);
    if (epilogue.activation != UnaryKind::kIdentity) y = pointwise(y, Activation(epilogue));
    SetResult(y, result);
  }

  explicit CallGraph(const AttentionCall& call) : CallGraph() {
    set_io_data_type(TypeOf(call.q.element));
    const Tensor q = Argument(kFirst, call.q), k = Argument(kSecond, call.k),
                 v = Argument(kValues, call.v);
    const auto described = [&](auto attributes) {
      attributes.set_name("attention").set_attn_scale(call.scale);
      if (call.bias) attributes.set_bias(Argument(kBias, *call.bias));
      return attributes;
    };
    const Ints& dims = call.q.dims;
    const auto statistics = TensorLayout::RowMajor({dims[0], dims[1], dims[2], 1}, Element::kF32);
    if (call.phase == Phase::kBackward) {
      const auto [dq, dk, dv] = sdpa_backward(
          q, k, v, Argument(kResult, call.result), Argument(kResultGradient, call.result),
          Argument(kStatistics, statistics), described(fe::graph::SDPA_backward_attributes()));
      SetResult(dq, call.q, kFirstGradient);
      SetResult(dk, call.k, kSecondGradient);
      SetResult(dv, call.v, kThirdGradient);
      return;
    }
    const bool trains = call.phase == Phase::kForwardToTrain;
    const auto [y, kept] =
        sdpa(q, k, v, described(fe::graph::SDPA_attributes()).set_generate_stats(trains));
    SetResult(y, call.result);
    if (trains) SetResult(kept, statistics, kStatistics);
  }

  // cuDNN normalizes over the axes on which the scale is not 1.
  explicit CallGraph(const NormCall& call) : CallGraph() {
    const auto matrix = [](int64_t rows, int64_t columns, Element element = Element::kF32) {
      return TensorLayout::ChannelsLast({rows, columns, 1, 1}, element);
    };
    const TensorLayout whole = matrix(call.rows, call.columns, call.element),
                       row = matrix(1, call.columns), column = matrix(call.rows, 1);
    const Tensor x = Argument(kFirst, whole), scale = Argument(kSecond, row);
    if (call.phase == Phase::kBackward) {
      const Tensor dy = Argument(kResultGradient, whole), inverse = Argument(kStatistics, column);
      const auto [dx, dscale, dbias] =
          call.centers
              ? layernorm_backward(
                    dy, x, scale,
                    fe::graph::Layernorm_backward_attributes().set_saved_mean_and_inv_variance(
                        Argument(kMeans, column), inverse))
              : rmsnorm_backward(dy, x, scale, inverse,
                                 fe::graph::Rmsnorm_backward_attributes().has_dbias(true));
      SetResult(dx, whole, kFirstGradient);
      SetResult(dscale, row, kSecondGradient);
      SetResult(dbias, row, kThirdGradient);
      return;
    }
    const bool trains = call.phase == Phase::kForwardToTrain;
    Tensor bias = Argument(kBias, row), y, inverse;
    Tensor epsilon = tensor(fe::graph::Tensor_attributes(call.epsilon)
                                .set_name("epsilon")
                                .set_dim({1, 1, 1, 1})
                                .set_stride({1, 1, 1, 1}));
    const auto described = [&](auto attributes) {
      attributes.set_epsilon(epsilon).set_forward_phase(trains ? fe::NormFwdPhase_t::TRAINING
                                                               : fe::NormFwdPhase_t::INFERENCE);
      return attributes;
    };
    if (call.centers) {
      const auto results = layernorm(x, scale, bias, described(fe::graph::Layernorm_attributes()));
      y = results[0], inverse = results[2];
      if (trains) SetResult(results[1], column, kMeans);
    } else {
      const auto results =
          rmsnorm(x, scale, described(fe::graph::Rmsnorm_attributes()).set_bias(bias));
      y = results[0], inverse = results[1];
    }
    SetResult(y, matrix(call.rows, call.columns, call.result_element));
    if (trains) SetResult(inverse, column, kStatistics);
  }

  const std::vector<int>& arguments() const { return arguments_; }

  bool Has(int64_t engine, fe::NumericalNote_t note) const {
    return std::ranges::count(plans.numeric_notes[engine], note) > 0;
  }
  bool Has(int64_t engine, fe::BehaviorNote_t note) const {
    return std::ranges::count(plans.behavior_notes[engine], note) > 0;
  }
  std::string SerializedPlan(int64_t engine) const {
    return plans.execution_plans[engine]->getJsonRepresentation();
  }
  // It becomes engine 0.
  fe::error_t LoadPlan(cudnnHandle_t handle, const std::string& plan) {
    return plans.build_plans(handle, plan);
  }

 private:
  using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

  CallGraph() {
    set_intermediate_data_type(fe::DataType_t::FLOAT).set_compute_data_type(fe::DataType_t::FLOAT);
  }

  Tensor Argument(int argument, const TensorLayout& layout) {
    arguments_.push_back(argument);
    return tensor(fe::graph::Tensor_attributes()
                      .set_name(absl::StrCat("argument ", argument))
                      .set_uid(argument + 1)
                      .set_dim(layout.dims)
                      .set_stride(layout.strides)
                      .set_data_type(TypeOf(layout.element)));
  }

  void SetResult(const Tensor& y, const TensorLayout& layout, int argument = kResult) {
    arguments_.push_back(argument);
    y->set_output(true).set_uid(argument + 1).set_data_type(TypeOf(layout.element));
    y->set_dim(layout.dims).set_stride(layout.strides);
  }

  // Over the channels of `image`, with strides that name the same layout.
  Tensor Bias(const TensorLayout& image) {
    Ints dims(image.dims.size(), 1);
    dims[1] = image.dims[1];
    return Argument(kBias, image.strides[1] == 1 ? TensorLayout::ChannelsLast(dims, image.element)
                                                 : TensorLayout::RowMajor(dims, image.element));
  }

  template <typename Attributes>
  static Attributes Window(const ConvCall& call) {
    Attributes attributes;
    attributes.set_pre_padding(call.before)
        .set_post_padding(call.after)
        .set_stride(call.strides)
        .set_dilation(call.dilations);
    attributes.set_name("convolution");
    attributes.set_compute_data_type(call.x.element == Element::kI8 ? fe::DataType_t::INT32
                                                                    : fe::DataType_t::FLOAT);
    return attributes;
  }

  // cuDNN takes the number of groups from the channels of x and w.
  Tensor Core(const ConvCall& call) {
    const Tensor first = Argument(kFirst, call.first()), second = Argument(kSecond, call.second());
    if (call.direction == ConvCall::kForward)
      return conv_fprop(first, second, Window<fe::graph::Conv_fprop_attributes>(call));
    if (call.direction == ConvCall::kInputGradient)
      return conv_dgrad(first, second, Window<fe::graph::Conv_dgrad_attributes>(call));
    return conv_wgrad(first, second, Window<fe::graph::Conv_wgrad_attributes>(call));
  }

  std::vector<int> arguments_;
};

}  // namespace grapnel::cuda::nvidia

#endif  // GRAPNEL_KERNELS_CUDA_NVIDIA_CUDNN_GRAPH_H_
