// Ops that take a whole series or matrix at once.

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

using Complex = std::complex<double>;

// Cooley and Tukey's method for any length. With p the smallest factor of n, the series is p
// interleaved ones of n / p. Their transforms are computed side by side, and then each set of p
// results, n / p apart, is turned and summed. A prime length is so the plain sum of n * n terms.
class FourierTransform {
 public:
  FourierTransform(int64_t length, bool inverse) : turns_(length), parts_(length) {
    for (int64_t i = 0; i < length; ++i)
      turns_[i] = std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi * i / length);
  }

  void Run(const Complex* x, int64_t step, Complex* y) {
    const int64_t length = std::ssize(turns_), n = length / step;
    int64_t factor = std::min<int64_t>(2, n);
    while (n % factor != 0) factor = factor * factor > n ? n : factor + 1;
    const int64_t rest = n / factor;
    for (int64_t part = 0; part < factor; ++part) {
      if (rest == 1) y[part] = x[part * step];
      if (rest > 1) Run(x + part * step, step * factor, y + part * rest);
    }
    for (int64_t k = 0; k < rest; ++k) {
      for (int64_t part = 0; part < factor; ++part) parts_[part] = y[part * rest + k];
      for (int64_t at = k; at < n; at += rest) {
        Complex sum = parts_[0];
        for (int64_t part = 1, turn = 0; part < factor; ++part) {
          turn += at * step - (turn + at * step >= length ? length : 0);
          sum += parts_[part] * turns_[turn];
        }
        y[at] = sum;
      }
    }
  }

 private:
  std::vector<Complex> turns_, parts_;
};

// By elimination with partial pivoting, which overwrites the matrix.
double DeterminantOf(double* matrix, int64_t n) {
  double determinant = 1;
  for (int64_t k = 0; k < n; ++k) {
    double *row = matrix + k * n, *best = row;
    for (double* other = row; other < matrix + n * n; other += n)
      best = std::abs(other[k]) > std::abs(best[k]) ? other : best;
    if (best[k] == 0) return 0;
    if (best != row) std::swap_ranges(row, row + n, best), determinant = -determinant;
    determinant *= row[k];
    for (double* other = row + n; other < matrix + n * n; other += n) {
      for (int64_t j = k + 1; j < n; ++j) other[j] -= other[k] / row[k] * row[j];
    }
  }
  return determinant;
}

// One time step of one series.
struct RecurrentCell {
  const op::Recurrent& op;
  Reals w, gru_w, gru_bias, peepholes;

  double Clipped(double x) const {
    return op.clip > 0 ? std::clamp<double>(x, -op.clip, op.clip) : x;
  }
  double Activation(double x) const { return reference::ApplyUnary(op.activation, 0, x); }
  double Gate(double x) const {
    return op.gate_slope != 0 ? std::clamp(op.gate_slope * Clipped(x) + 0.5, 0.0, 1.0)
                              : reference::ApplyUnary(UnaryKind::kSigmoid, 0, Clipped(x));
  }
  static void AddProduct(const double* h, size_t n, const Reals& matrix, double* sums) {
    for (size_t i = 0, width = matrix.size() / n; i < matrix.size(); ++i)
      sums[i % width] += h[i / width] * matrix[i];
  }

  void Step(Reals sums, size_t n, double* h, double* c) const {
    AddProduct(h, n, w, sums.data());
    if (op.cell == Cell::kGru) return GruStep(sums, n, h);
    for (size_t i = 0; i < n; ++i) {
      if (op.cell == Cell::kRnn) {
        h[i] = Activation(Clipped(sums[i]));
        continue;
      }
      const auto gate = [&](size_t which) {
        return Gate(sums[which * n + i] + (op.peepholes ? peepholes[which * n + i] * c[i] : 0));
      };
      c[i] = (op.couples_gates ? 1 - gate(0) : gate(2)) * c[i] +
             gate(0) * Activation(Clipped(sums[3 * n + i]));
      h[i] = gate(1) * Activation(c[i]);
    }
  }

  void GruStep(const Reals& sums, size_t n, double* h) const {
    Reals read(h, h + n), product = gru_bias;
    for (size_t i = 0; i < n && !op.resets_product; ++i) read[i] *= Gate(sums[n + i]);
    AddProduct(read.data(), n, gru_w, product.data());
    for (size_t i = 0; i < n; ++i) {
      const double reset = op.resets_product ? Gate(sums[n + i]) : 1, update = Gate(sums[i]);
      h[i] =
          update * h[i] + (1 - update) * Activation(Clipped(sums[2 * n + i] + reset * product[i]));
    }
  }
};

struct SignalKernels : Call {
  Evaluated operator()(const op::Fourier& fourier) const {
    const int64_t length = in[0].dims().end()[-2];
    const Reals x = in[0].ToReals();
    Reals y(x.size());
    FourierTransform transform(length, fourier.inverse);
    for (size_t at = 0; at < x.size(); at += 2 * length)
      transform.Run(reinterpret_cast<const Complex*>(&x[at]), 1,
                    reinterpret_cast<Complex*>(&y[at]));
    for (double& part : y) part /= fourier.inverse ? length : 1;
    return Tensors{Make(y)};
  }

  Evaluated operator()(const op::Determinant&) const {
    const int64_t n = in[0].dims().back();
    Reals x = in[0].ToReals(), y(OutElements());
    for (size_t i = 0; i < y.size(); ++i) y[i] = DeterminantOf(x.data() + i * n * n, n);
    return Tensors{Make(y)};
  }

  // Past its length a series gives zeros, and one of no length ends in a state of zeros.
  Evaluated operator()(const op::Recurrent& recurrent) const {
    using enum op::Recurrent::Operand;
    const auto [steps, batch, n] = std::tuple(OutSizes()[0], OutSizes()[1], OutSizes()[2]);
    const auto reals = [&](bool is_there, size_t i) {
      return is_there ? in[i].ToReals() : Reals();
    };
    const bool is_gru = recurrent.cell == Cell::kGru, is_lstm = recurrent.cell == Cell::kLstm;
    const RecurrentCell cell{recurrent, in[kWeights].ToReals(), reals(is_gru, kGruWeights),
                             reals(is_gru, kGruBias), reals(recurrent.peepholes, in.size() - 1)};
    const Reals x = in[kX].ToReals();
    Reals y(OutElements()), h = in[kHidden].ToReals(), c = is_lstm ? in[kMemory].ToReals() : h;
    const Ints lengths =
        recurrent.lengths ? in[recurrent.lengths_operand()].ToInts() : Ints(batch, steps);
    for (int64_t b = 0, width = recurrent.gates() * n; b < batch && n > 0; ++b) {
      if (lengths[b] < 0 || lengths[b] > steps)
        return Invalid("a length of ", lengths[b], " is outside ", steps, " steps");
      for (int64_t i = 0; i < n && lengths[b] == 0; ++i) h[b * n + i] = c[b * n + i] = 0;
      for (int64_t i = 0; i < lengths[b]; ++i) {
        const int64_t row = (recurrent.reverse ? lengths[b] - 1 - i : i) * batch + b;
        cell.Step({x.begin() + row * width, x.begin() + (row + 1) * width}, n, &h[b * n],
                  &c[b * n]);
        std::copy_n(&h[b * n], n, &y[row * n]);
      }
    }
    Tensors results = {Make(y), Make(h, 1)};
    if (is_lstm) results.push_back(Make(c, 2));
    return results;
  }
};

}  // namespace

std::optional<Evaluated> Signals(const Call& call) {
  return VisitIfHandled<Evaluated>(SignalKernels{call}, call.op);
}

}  // namespace grapnel::reference
