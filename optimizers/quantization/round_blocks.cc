// Rounds a matmul's weights in blocks along its depth, each with a scale of its own.
//
// What matters is the error of the product. For one column with errors e = w - q, that is e' H e,
// where H is the sum of x' x over the inputs. Write H as U D U', with U unit upper triangular and D
// diagonal. The error is then
//
//   sum over k of D[k] * (e[k] + sum over j < k of U[j][k] e[j])^2
//
// So the weights are rounded in order, each toward w[k] + that inner sum, which the earlier ones
// have fixed. This gives the integers of GPTQ (arXiv 2210.17323) without inverting H, as QuIP shows
// (arXiv 2307.13304). D also says which weights a block's scale should suit best. Without inputs, H
// is the identity, and each weight goes to the nearest step.

#include "optimizers/quantization/round_blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/status.h"

namespace grapnel {
namespace {

// So many columns go through each loop together, which lets the compiler use vectors.
constexpr int kColumns = 16;
using Columns = std::array<float, kColumns>;

// U and D for one part of the depth.
class Feedback {
 public:
  Feedback() = default;
  // A few thousand rows leave H nearly singular, so it gains a hundredth of its mean diagonal.
  Feedback(const float* moments, int64_t size, int64_t samples)
      : size_(size), rows_(moments, moments + size * size) {
    double trace = 0;
    for (int64_t k = 0; k < size; ++k) trace += At(k, k);
    if (!(trace > 0 && std::isfinite(trace))) {
      rows_.clear();
      return;
    }
    constexpr float kDamping = 0.01F;
    for (float& moment : rows_)
      moment = static_cast<float>(moment / trace * static_cast<double>(size));
    for (int64_t k = 0; k < size; ++k) At(k, k) += kDamping;
    DiscountChance(samples);
    // Row k becomes column k of U, from the last to the first.
    for (int64_t k = size - 1; k >= 0; --k) {
      const float pivot = At(k, k) = std::max(At(k, k), kDamping);
      for (int64_t i = 0; i < k; ++i) Subtract(At(k, i) / pivot, &At(k, 0), &At(i, 0), i + 1);
      for (int64_t j = 0; j < k; ++j) At(k, j) /= pivot;
    }
  }

  float Importance(int64_t k) const { return rows_.empty() ? 1 : rows_[k * size_ + k]; }
  // Adds what the errors from `first` on ask of weight k.
  void Add(int64_t k, int64_t first, std::span<const Columns> errors, Columns& target) const {
    if (rows_.empty()) return;
    Columns sum = target;
    for (const float* factor = &rows_[k * size_ + first]; const Columns& error : errors) {
#pragma GCC unroll 16
      for (int i = 0; i < kColumns; ++i) sum[i] += *factor * error[i];
      ++factor;
    }
    target = sum;
  }

 private:
  float& At(int64_t row, int64_t column) { return rows_[row * size_ + column]; }
  // Between unrelated inputs, n samples show a squared correlation of 1 / n by chance. Making up
  // for errors along those would raise the error on all other data. So the products of different
  // inputs keep only the share that chance does not explain, after Schäfer and Strimmer (2005).
  void DiscountChance(int64_t samples) {
    double found = 0, by_chance = 0;
    for (int64_t k = 0; k < size_; ++k) {
      for (int64_t j = 0; j < k; ++j) found += At(k, j) * At(k, j) / (At(k, k) * At(j, j));
      by_chance += static_cast<double>(k) / static_cast<double>(samples);
    }
    const float kept = found > by_chance ? static_cast<float>(1 - by_chance / found) : 0;
    for (int64_t k = 0; k < size_; ++k) {
      for (int64_t j = 0; j < k; ++j) At(k, j) *= kept;
    }
  }
  static void Subtract(float factor, const float* __restrict x, float* __restrict y, int64_t n) {
    int64_t j = 0;
    for (; j + kColumns <= n; j += kColumns) {
      for (int i = 0; i < kColumns; ++i) y[j + i] -= factor * x[j + i];
    }
    for (; j < n; ++j) y[j] -= factor * x[j];
  }

  int64_t size_ = 0;
  std::vector<float> rows_;
};

class BlockRounder {
 public:
  BlockRounder(const Tensor& weights, int depth_axis, int64_t block, RoundedWeights& result)
      : weights_(weights.data<float>()),
        integers_(result.integers.mutable_data<int8_t>()),
        scales_(result.scales.mutable_data<float>()),
        block_(block),
        columns_(weights.dims()[1 - depth_axis]),
        is_deep_first_(depth_axis == 0),
        depth_(weights.dims()[depth_axis]),
        greatest_(result.integers.dtype() == DType::kI4 ? 7 : 127),
        least_(greatest_ == 7 ? -8 : -127) {
    // Kernels and files hold scales in 16 bits if that loses nothing, which makes 4-bit weights a
    // tenth smaller. The integers are chosen afterwards, so they make up for this rounding.
    float largest = 0;
    for (const float weight : std::span(weights_, weights.elements()))
      largest = std::max(largest, std::abs(weight));
    has_half_scales_ = largest / greatest_ > 0x1p-13F && largest / greatest_ < 0x1p12F;
  }

  void RoundPart(int64_t first, int64_t size, const Feedback& feedback) {
    std::vector<Columns> errors(size), targets(std::min(block_, size));
    for (int64_t column = 0; column < columns_; column += kColumns) {
      const int64_t width = std::min<int64_t>(kColumns, columns_ - column);
      for (int64_t k = 0; k < size; ++k) {
        errors[k] = {};  // It holds the weights until they are rounded.
        for (int i = 0; i < width; ++i) errors[k][i] = weights_[At(first + k, column + i, depth_)];
      }
      for (int64_t start = 0; start < size; start += block_) {
        const int64_t count = std::min(block_, size - start);
        for (int64_t k = 0; k < count; ++k)
          feedback.Add(start + k, 0, std::span(errors).first(start),
                       targets[k] = errors[start + k]);
        const Columns scales = BestScales(std::span(targets).first(count), feedback, start);
        for (int i = 0; i < width; ++i)
          scales_[At((first + start) / block_, column + i, CeilDiv(depth_, block_))] = scales[i];
        for (int64_t k = 0; k < count; ++k) {
          feedback.Add(start + k, start, std::span(errors).subspan(start, k), targets[k]);
          Columns steps;
          for (int i = 0; i < kColumns; ++i) steps[i] = Nearest(targets[k][i] / scales[i]);
          for (int i = 0; i < kColumns; ++i) errors[start + k][i] -= steps[i] * scales[i];
          for (int i = 0; i < width; ++i)
            integers_[At(first + start + k, column + i, depth_)] = static_cast<int8_t>(steps[i]);
        }
      }
    }
  }

 private:
  int64_t At(int64_t k, int64_t column, int64_t depth) const {
    return is_deep_first_ ? k * columns_ + column : column * depth + k;
  }

  float Nearest(float steps) const {
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves no fraction.
    const float above = steps > least_ ? steps : least_;
    return ((above < greatest_ ? above : greatest_) + kRounder) - kRounder;
  }

  // Four bits reach further below zero than above, so a scale takes the sign that puts the block's
  // largest weight there. Each trial rounds with that weight at so many steps. For those integers
  // q, the best scale is sum(d t q) / sum(d q q), and it takes sum(d t q) times itself off the
  // squared error.
  Columns BestScales(std::span<const Columns> targets, const Feedback& feedback,
                     int64_t start) const {
    static constexpr std::array kNibbleTrials = {-8.0F, -8.4F, -7.6F, -8.8F, -7.2F,
                                                 -9.3F, -6.8F, 7.0F,  7.4F};
    Columns largest{}, best{}, best_gain{};
    for (const Columns& target : targets) {
      for (int i = 0; i < kColumns; ++i)
        largest[i] = std::abs(target[i]) > std::abs(largest[i]) ? target[i] : largest[i];
    }
    for (int i = 0; i < kColumns; ++i) best[i] = std::abs(largest[i]) / greatest_;
    for (const float trial :
         std::span(kNibbleTrials).first(greatest_ == 7 ? kNibbleTrials.size() : 0)) {
      // In units of the largest weight, no square overflows.
      Columns inverse, products{}, squares{};
      for (int i = 0; i < kColumns; ++i)
        inverse[i] = std::abs(largest[i]) > 1e-30F ? 1 / largest[i] : 0;
      for (int64_t k = 0; k < std::ssize(targets); ++k) {
        const float importance = feedback.Importance(start + k);
        for (int i = 0; i < kColumns; ++i) {
          const float share = targets[k][i] * inverse[i], steps = Nearest(share * trial);
          products[i] += importance * share * steps, squares[i] += importance * steps * steps;
        }
      }
      for (int i = 0; i < kColumns; ++i) {
        const float scale = products[i] / std::max(squares[i], 1e-30F), gain = scale * products[i];
        if (gain > best_gain[i]) best_gain[i] = gain, best[i] = scale * largest[i];
      }
    }
    for (float& scale : best) {
      scale = std::copysign(std::max(std::abs(scale), has_half_scales_ ? 0x1p-24F : 1e-30F), scale);
      if (has_half_scales_) scale = static_cast<_Float16>(std::clamp(scale, -0x1p15F, 0x1p15F));
    }
    return best;
  }

  const float* weights_;
  int8_t* integers_;
  float* scales_;
  int64_t block_, columns_;
  bool is_deep_first_;
  int64_t depth_;
  float greatest_, least_;
  bool has_half_scales_ = false;
};

}  // namespace

std::optional<SecondMoments::Probe> SecondMoments::AddProbe(Builder& build, Value* x, int64_t depth,
                                                            int64_t block) {
  constexpr int64_t kLargestPart = 1024;
  int64_t parts = CeilDiv(depth, kLargestPart);
  while (parts > 1 && parts * block <= depth && depth % (parts * block) != 0) ++parts;
  if (parts == 0 || (parts > 1 && parts * block > depth)) return std::nullopt;
  Value* by_part = build.Add(op::Transpose{}, {build.Reshape(x, {-1, parts, depth / parts}),
                                               build.Constant("axes", Tensor::Indices({1, 0, 2}))});
  return Probe{build.Add(op::MatMul{.transpose_a = true}, {by_part, by_part}),
               build.Add(op::ShapeOf{}, {by_part})};
}

void SecondMoments::Add(const Tensor& sums, const Tensor& sizes) {
  rows_ += sizes.ToInts()[1];
  part_size_ = sums.dims().back();
  sums_.resize(sums.elements());
  std::ranges::transform(sums_, std::span(sums.data<float>(), sums_.size()), sums_.begin(),
                         std::plus());
}

absl::StatusOr<RoundedWeights> RoundInBlocks(const Tensor& weights, int depth_axis, DType dtype,
                                             int64_t block, const SecondMoments* inputs) {
  const int64_t depth = weights.dims()[depth_axis];
  Ints scale_dims = weights.dims();
  scale_dims[depth_axis] = CeilDiv(depth, block);
  RoundedWeights result;
  ASSIGN_OR_RETURN(result.integers, Tensor::Allocate(dtype, weights.dims()));
  ASSIGN_OR_RETURN(result.scales, Tensor::Allocate(DType::kF32, scale_dims));
  BlockRounder rounder(weights, depth_axis, block, result);
  const int64_t part = inputs != nullptr ? inputs->part_size() : depth;
  for (int64_t first = 0; first < depth; first += part)
    rounder.RoundPart(first, part,
                      inputs != nullptr
                          ? Feedback(inputs->OfPart(first / part), part, inputs->rows())
                          : Feedback());
  return result;
}

}  // namespace grapnel
