#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

struct NormalizationKernels : Call {
  Evaluated operator()(const op::Lrn& lrn) const {
    const Reals x = in[0].ToReals();
    const int64_t channels = in[0].dims().back();
    Reals y(x.size());
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t c = i % channels;
      double squares = 0;
      for (int64_t j = std::max<int64_t>(c - lrn.radius, 0);
           j <= std::min(c + lrn.radius, channels - 1); ++j) {
        squares += x[i - c + j] * x[i - c + j];
      }
      y[i] = x[i] / std::pow(lrn.bias + lrn.alpha * squares, lrn.beta);
    }
    return Tensors{Make(y)};
  }

  Evaluated operator()(const op::BatchNorm& norm) const {
    Reals x = in[0].ToReals();
    const Reals scale = in[1].ToReals(), offset = in[2].ToReals();
    const Reals old_mean = in[3].ToReals(), old_variance = in[4].ToReals();
    const size_t channels = scale.size();
    Reals mean = old_mean, variance = old_variance, new_mean = old_mean,
          new_variance = old_variance;
    if (norm.training) {
      const auto count = static_cast<double>(Product(in[0].dims(), 0, in[0].dims().size() - 1));
      std::tie(mean, variance) = ChannelMoments(x, channels);
      new_mean = new_variance = Reals(channels);
      const double factor = norm.average_factor;
      for (size_t c = 0; c < channels; ++c) {
        const auto blend = [&](const Reals& old, double now) {
          return factor == 1 ? now : (1 - factor) * old[c] + factor * now;
        };
        new_mean[c] = blend(old_mean, mean[c]);
        new_variance[c] = blend(old_variance, variance[c] * count / std::max(count - 1, 1.0));
      }
    }
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t c = i % channels;
      x[i] = (x[i] - mean[c]) / std::sqrt(variance[c] + norm.epsilon) * scale[c] + offset[c];
    }
    ASSIGN_OR_RETURN(const Tensor y, ApplyEpilogue(*this, std::move(x)));
    Tensors results = {y, Make(new_mean, 1), Make(new_variance, 2), Make(mean, 3),
                       Make(variance, 4)};
    if (norm.workspace) results.push_back(Make(Reals(), 5));
    return results;
  }

  Evaluated operator()(const op::BatchNormGrad& grad) const {
    Reals dy = in[0].ToReals(), normalized = in[1].ToReals();
    const Reals scale = in[2].ToReals(), mean = in[3].ToReals(), variance = in[4].ToReals();
    const size_t channels = scale.size();
    if (grad.relu) {
      const Reals y = in.back().ToReals();
      for (size_t i = 0; i < dy.size(); ++i) dy[i] = y[i] > 0 ? dy[i] : 0;
    }
    Reals dx(dy.size()), dscale(channels), doffset(channels);
    for (size_t i = 0; i < dy.size(); ++i) {
      const size_t c = i % channels;
      normalized[i] = (normalized[i] - mean[c]) / std::sqrt(variance[c] + grad.epsilon);
      doffset[c] += dy[i];
      dscale[c] += dy[i] * normalized[i];
    }
    for (size_t i = 0; i < dy.size(); ++i) {
      const size_t c = i % channels;
      const double through_statistics =
          grad.training ? (doffset[c] + normalized[i] * dscale[c]) * channels / dy.size() : 0;
      dx[i] = scale[c] / std::sqrt(variance[c] + grad.epsilon) * (dy[i] - through_statistics);
    }
    Tensors results = {Make(dx), Make(dscale, 1), Make(doffset, 2), Make(Reals(), 3),
                       Make(Reals(), 4)};
    if (grad.emits_masked) results.push_back(Make(dy, grad.kMaskedOutput));
    return results;
  }
};

}  // namespace

std::pair<Reals, Reals> ChannelMoments(Reals x, size_t channels) {
  const auto channel_of = [channels](size_t i) { return i % channels; };
  const Reals means = MeansOf(x, channels, channel_of);
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::pow(x[i] - means[channel_of(i)], 2);
  return {means, MeansOf(x, channels, channel_of)};
}

std::optional<Evaluated> Normalization(const Call& call) {
  return VisitIfHandled<Evaluated>(NormalizationKernels{call}, call.op);
}

}  // namespace grapnel::reference
