#include <algorithm>
#include <bit>
#include <cfloat>
#include <stdexcept>

#include "tests/cuda/emulated_gpu.h"

// cuDNN's convolution, attention and norms, and cuBLASLt's matmul as their manuals define them,
// over sizes and strides.

namespace grapnel::testing {
namespace {

using cuda::ConvCall;
using cuda::TensorLayout;

struct Interpreter {
  const cuda::Arguments& arguments;
  EmulatedGpu::Flaw flaw;

  std::vector<double> Read(int argument, int64_t count, cuda::Element element) const {
    if (arguments[argument].element != element)
      throw std::logic_error("an operand has another type than described");
    std::vector<double> values(count);
    const uint32_t kept_bits = flaw == EmulatedGpu::kRoundsToTf32 ? ~0U << 13 : ~0U;
    for (int i = 0; i < count; ++i)
      values[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(arguments[argument][i]) & kept_bits);
    return values;
  }

  int64_t Finish(const std::vector<double>& sums, const cuda::LibraryEpilogue& epilogue,
                 int64_t channels, cuda::Element element, int64_t channel_stride = 1) const {
    const int64_t count = std::ssize(sums);
    const auto read = [&](bool present, int argument, int64_t size) {
      return present ? Read(argument, size, element) : std::vector{0.0};
    };
    const auto bias = read(epilogue.bias, cuda::kBias, channels),
               side = read(epilogue.side, cuda::kSide, count);
    if (arguments[cuda::kResult].element != element)
      throw std::logic_error("the result has another type than described");
    for (int i = 0; i < count; ++i) {
      double x = static_cast<float>(sums[i] + side[i % side.size()]) +
                 bias[i / channel_stride % bias.size()];
      if (flaw == EmulatedGpu::kWrongSums && i == count - 1) x += 1;
      if (flaw == EmulatedGpu::kDropsNan && std::isnan(x)) x = 0;
      if (flaw == EmulatedGpu::kClipsInfinity && x == INFINITY) x = FLT_MAX;
      if (flaw == EmulatedGpu::kZeroesInfinity && x == INFINITY) x = 0;
      arguments[cuda::kResult].Set(
          i, cuda::Apply(epilogue.activation, epilogue.alpha, static_cast<float>(x)));
    }
    return count;
  }

  // The offsets in x, w and y of each pair of an output position and a tap that is not padding.
  static std::vector<std::array<int64_t, 3>> Pairs(const ConvCall& call) {
    std::vector<std::array<int64_t, 3>> pairs = {{}};
    for (size_t i = 0, axis = 2; axis < call.x.dims.size(); ++i, ++axis) {
      const int64_t span = (call.w.dims[axis] - 1) * call.dilations[i] + 1;
      if (call.y.dims[axis] !=
          (call.x.dims[axis] + call.before[i] + call.after[i] - span) / call.strides[i] + 1)
        throw std::logic_error("the output's size does not follow from the input's");
      std::vector<std::array<int64_t, 3>> longer;
      for (const auto& [x, w, y] : pairs) {
        for (int64_t position = 0; position < call.y.dims[axis]; ++position) {
          for (int64_t tap = 0; tap < call.w.dims[axis]; ++tap) {
            const int64_t source =
                position * call.strides[i] + tap * call.dilations[i] - call.before[i];
            if (source < 0 || source >= call.x.dims[axis]) continue;
            longer.push_back({x + source * call.x.strides[axis], w + tap * call.w.strides[axis],
                              y + position * call.y.strides[axis]});
          }
        }
      }
      pairs = std::move(longer);
    }
    return pairs;
  }

  int64_t operator()(const ConvCall& call) const {
    const auto read = [&](int argument, const TensorLayout& layout) {
      return Read(argument, Product(layout.dims), layout.element);
    };
    const std::vector<double> first = read(cuda::kFirst, call.first()),
                              second = read(cuda::kSecond, call.second());
    std::vector<double> sums(Product(call.result().dims));
    const int64_t inputs = call.w.dims[1], outputs = call.w.dims[0] / (call.x.dims[1] / inputs);
    for (const auto& [x_at, w_at, y_at] : Pairs(call)) {
      for (int64_t n = 0; n < call.x.dims[0]; ++n) {
        for (int64_t k = 0; k < call.w.dims[0]; ++k) {
          const int64_t y = y_at + n * call.y.strides[0] + k * call.y.strides[1];
          int64_t x = x_at + n * call.x.strides[0] + k / outputs * inputs * call.x.strides[1],
                  w = w_at + k * call.w.strides[0];
          for (int64_t c = 0; c < inputs; ++c, x += call.x.strides[1], w += call.w.strides[1]) {
            if (call.direction == ConvCall::kForward) sums[y] += first[x] * second[w];
            if (call.direction == ConvCall::kInputGradient) sums[x] += first[y] * second[w];
            if (call.direction == ConvCall::kFilterGradient) sums[w] += first[y] * second[x];
          }
        }
      }
    }
    return Finish(sums, call.epilogue, call.result().dims[1], call.result().element,
                  call.result().strides[1]);
  }

  int64_t operator()(const cuda::MatMulCall& call) const {
    const std::vector<double> a = Read(cuda::kFirst,
                                       (call.batch - 1) * call.a_stride + call.m * call.k,
                                       call.element),
                              b = Read(cuda::kSecond,
                                       (call.batch - 1) * call.b_stride + call.k * call.n,
                                       call.element);
    std::vector<double> sums(call.batch * call.m * call.n);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const int64_t batch = i / call.n / call.m, m = i / call.n % call.m, n = i % call.n;
      for (int64_t k = 0; k < call.k; ++k) {
        sums[i] += a[batch * call.a_stride + (call.transpose_a ? k * call.m + m : m * call.k + k)] *
                   b[batch * call.b_stride + (call.transpose_b ? n * call.k + k : k * call.n + n)];
      }
    }
    if (call.element != cuda::Element::kI8)
      return Finish(sums, call.epilogue, call.n, call.result_element);
    if (call.transpose_a || !call.transpose_b || call.k % 4 != 0 || call.n % 4 != 0)
      throw std::logic_error("cuBLASLt does not multiply bytes in this layout");
    if (flaw == EmulatedGpu::kWrongSums) sums.back() += 1;
    for (int i = 0; i < std::ssize(sums); ++i)
      arguments[cuda::kResult].SetInteger(i, std::llround(sums[i]));
    return std::ssize(sums);
  }

  int64_t Write(int argument, const std::vector<double>& values, cuda::Element element) const {
    if (arguments[argument].element != element)
      throw std::logic_error("a result has another type than described");
    for (int i = 0; i < std::ssize(values); ++i)
      arguments[argument].Set(i, static_cast<float>(values[i]));
    return std::ssize(values);
  }

  int64_t operator()(const cuda::NormCall& call) const {
    using enum cuda::Element;
    const int64_t n = call.columns;
    const std::vector<double> x = Read(cuda::kFirst, call.rows * n, call.element),
                              scale = Read(cuda::kSecond, n, kF32);
    if (call.phase == cuda::Phase::kBackward) return NormGradient(call, x, scale);
    const std::vector<double> bias = Read(cuda::kBias, n, kF32);
    std::vector<double> means(call.rows), inverses(call.rows), y(x.size());
    for (size_t i = 0; call.centers && i < x.size(); ++i) means[i / n] += x[i] / n;
    for (size_t i = 0; i < x.size(); ++i) inverses[i / n] += std::pow(x[i] - means[i / n], 2) / n;
    for (double& inverse : inverses) inverse = 1 / std::sqrt(inverse + call.epsilon);
    for (size_t i = 0; i < x.size(); ++i)
      y[i] = (x[i] - means[i / n]) * inverses[i / n] * scale[i % n] + bias[i % n];
    if (call.phase == cuda::Phase::kForwardToTrain) {
      if (call.centers) Write(cuda::kMeans, means, kF32);
      Write(cuda::kStatistics, inverses, kF32);
    }
    return Finish(y, {}, n, call.result_element);
  }

  int64_t NormGradient(const cuda::NormCall& call, std::vector<double> unit,
                       const std::vector<double>& scale) const {
    using enum cuda::Element;
    const int64_t n = call.columns;
    const std::vector<double> dy = Read(cuda::kResultGradient, call.rows * n, call.element),
                              inverses = Read(cuda::kStatistics, call.rows, kF32),
                              means = call.centers ? Read(cuda::kMeans, call.rows, kF32)
                                                   : std::vector<double>(call.rows);
    std::vector<double> dx(dy.size()), dscale(n), dbias(n), shifts(call.rows), slopes(call.rows);
    for (size_t i = 0; i < dy.size(); ++i) {
      unit[i] = (unit[i] - means[i / n]) * inverses[i / n];
      dscale[i % n] += dy[i] * unit[i], dbias[i % n] += dy[i];
      if (call.centers) shifts[i / n] += dy[i] * scale[i % n] / n;
      slopes[i / n] += dy[i] * scale[i % n] * unit[i] / n;
    }
    for (size_t i = 0; i < dy.size(); ++i)
      dx[i] = (dy[i] * scale[i % n] - shifts[i / n] - slopes[i / n] * unit[i]) * inverses[i / n];
    Write(cuda::kSecondGradient, dscale, kF32);
    Write(cuda::kThirdGradient, dbias, kF32);
    return Write(cuda::kFirstGradient, dx, call.element);
  }

  // Finds the elements of a tensor of rank 4. One that has fewer heads, or one batch, shares them.
  static int64_t PlaceIn(const TensorLayout& layout, const Ints& like, int64_t batch, int64_t head,
                         int64_t row, int64_t column) {
    const Ints& strides = layout.strides;
    return batch * layout.dims[0] / like[0] * strides[0] +
           head * layout.dims[1] / like[1] * strides[1] + row * strides[2] + column * strides[3];
  }
  auto Indexed(int argument, const TensorLayout& layout, const Ints& like) const {
    int64_t span = 1;
    for (int axis = 0; axis < 4; ++axis) span += (layout.dims[axis] - 1) * layout.strides[axis];
    return [=, values = Read(argument, span, layout.element)](auto... indices) {
      return values.at(PlaceIn(layout, like, indices...));
    };
  }

  // Calls visit(row's position, batch, head, row, scores).
  void ForEachRowOfScores(const cuda::AttentionCall& call, auto visit) const {
    const Ints& dims = call.result.dims;
    const auto q = Indexed(cuda::kFirst, call.q, dims), k = Indexed(cuda::kSecond, call.k, dims),
               bias = call.bias ? Indexed(cuda::kBias, *call.bias, dims) : q;
    std::vector<double> scores(call.k.dims[2]);
    for (int i = 0; i < Product(dims, 0, 3); ++i) {
      const int64_t batch = i / dims[2] / dims[1], head = i / dims[2] % dims[1], row = i % dims[2];
      for (int64_t key = 0; key < std::ssize(scores); ++key) {
        double dot = 0;
        for (int64_t d = 0; d < call.q.dims[3]; ++d)
          dot += q(batch, head, row, d) * k(batch, head, key, d);
        scores[key] =
            static_cast<float>(call.scale * dot + (call.bias ? bias(batch, head, row, key) : 0));
      }
      visit(i, batch, head, row, scores);
    }
  }

  int64_t AttentionGradient(const cuda::AttentionCall& call) const {
    const Ints& dims = call.result.dims;
    const auto q = Indexed(cuda::kFirst, call.q, dims), k = Indexed(cuda::kSecond, call.k, dims),
               v = Indexed(cuda::kValues, call.v, dims),
               y = Indexed(cuda::kResult, call.result, dims),
               dy = Indexed(cuda::kResultGradient, call.result, dims);
    std::vector<double> dq(Product(call.q.dims)), dk(Product(call.k.dims)),
        dv(Product(call.v.dims));
    ForEachRowOfScores(call, [&](int i, int64_t batch, int64_t head, int64_t row,
                                 const std::vector<double>& scores) {
      const double statistic = arguments[cuda::kStatistics][i];
      for (int64_t key = 0; key < std::ssize(scores) && statistic != -INFINITY; ++key) {
        const double weight = std::exp(scores[key] - statistic);
        double dscore = 0;
        for (int64_t d = 0; d < dims[3]; ++d) {
          const double flow = weight * dy(batch, head, row, d);
          dv.at(PlaceIn(call.v, dims, batch, head, key, d)) += flow;
          dscore += flow * (v(batch, head, key, d) - y(batch, head, row, d)) * call.scale;
        }
        for (int64_t d = 0; d < call.q.dims[3]; ++d) {
          dq.at(PlaceIn(call.q, dims, batch, head, row, d)) += dscore * k(batch, head, key, d);
          dk.at(PlaceIn(call.k, dims, batch, head, key, d)) += dscore * q(batch, head, row, d);
        }
      }
    });
    Write(cuda::kSecondGradient, dk, call.k.element);
    Write(cuda::kThirdGradient, dv, call.v.element);
    return Write(cuda::kFirstGradient, dq, call.q.element);
  }

  // A row in which every key is masked by -inf gives zeros.
  int64_t operator()(const cuda::AttentionCall& call) const {
    if (call.phase == cuda::Phase::kBackward) return AttentionGradient(call);
    const Ints& dims = call.result.dims;
    const auto v = Indexed(cuda::kValues, call.v, dims);
    std::vector<double> sums(Product(dims)), statistics(Product(dims, 0, 3), -INFINITY);
    ForEachRowOfScores(
        call, [&](int i, int64_t batch, int64_t head, int64_t row, std::vector<double>& scores) {
          const double largest = std::ranges::max(scores);
          if (largest == -INFINITY) return;
          double total = 0;
          for (double& score : scores) total += score = std::exp(score - largest);
          statistics[i] = largest + std::log(total);
          for (int64_t d = 0; d < dims[3]; ++d) {
            double& sum = sums.at(PlaceIn(call.result, dims, batch, head, row, d));
            for (int64_t key = 0; key < std::ssize(scores); ++key)
              sum += scores[key] / total * v(batch, head, key, d);
          }
        });
    if (call.phase == cuda::Phase::kForwardToTrain)
      Write(cuda::kStatistics, statistics, cuda::Element::kF32);
    return Finish(sums, {}, dims[3], call.result.element);
  }
};

}  // namespace

int64_t Interpret(const cuda::LibraryCall& call, const cuda::Arguments& arguments,
                  EmulatedGpu::Flaw flaw) {
  return std::visit(Interpreter{arguments, flaw}, call);
}

}  // namespace grapnel::testing
