// Fourier transforms, and the windows and filters that go with them.
#include <numbers>

#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

// A last axis of size 1 holds a real number.
Expr AsComplex(Expr x) { return x.Pad(-1, 0, x.build().Index(2) - x.Size(-1)); }

// The spectrum of reals is its own mirror image, conjugated, so half of it is enough.
Expr HalfOf(Expr spectrum) { return spectrum.Slice(-2, 0, spectrum.Size(-2) / 2 + 1); }
Expr WholeOf(Expr half, Expr length) {
  const Expr bin = half.build().Iota(length), is_mirrored = bin * 2 > length;
  const Expr sign =
      is_mirrored.ExpandDims(1).And(half.build().Iota(2).Equals(1)).Choose(half.Number(-1), 1);
  return half.Gather(is_mirrored.Choose(length - bin, bin), -2) * sign;
}

// Cut, or filled with zeros.
Expr WithLength(Expr x, Expr length) {
  return x.Slice(-2, 0, length).Pad(-2, 0, (length - x.Size(-2)).AtLeast(0));
}

// (x, [length], [axis])
Results Dft(Call& call) {
  const bool inverse = call.Int("inverse", 0) != 0, is_onesided = call.Int("onesided", 0) != 0;
  ASSIGN_OR_RETURN(const std::optional<Ints> given, call.List("axes", 2));
  const int64_t axis =
      given && given->size() == 1 ? given->front() : call.Int("axis", call.opset() < 20 ? 1 : -2);
  Expr x = AsComplex(call.In(0)).MoveAxis(axis, -2);
  const bool gives_reals = inverse && is_onesided;
  const Expr length = call[1] != nullptr ? call.In(1).As(DType::kI64).Reshape({})
                      : gives_reals      ? (x.Size(-2) - 1) * 2
                                         : x.Size(-2);
  if (gives_reals && call[1] != nullptr) call.DisputeValues();
  if (gives_reals) x = WholeOf(WithLength(x, length / 2 + 1), length);
  if (!gives_reals && call[1] != nullptr) x = WithLength(x, length);
  Expr y = x.Then(op::Fourier{inverse});
  if (is_onesided) y = inverse ? y.Slice(-1, 0, 1) : HalfOf(y);
  return call.Give(y.MoveAxis(-2, axis));
}

// (signal [batch, time, 1 or 2], step, [window], [a frame's length]) -> [batch, frames, bins, 2]
Results Stft(Call& call) {
  Expr x = call.In(0);
  if (x.Rank() == 2) x = x.ExpandDims(2);
  const Expr step = call.In(1).As(DType::kI64).Reshape({});
  const Expr length = call[2] != nullptr   ? call.In(2).Size(0)
                      : call[3] != nullptr ? call.In(3).As(DType::kI64).Reshape({})
                                           : x.Size(1);
  const Expr starts = call.Iota((x.Size(1) - length) / step + 1) * step;
  Expr frames = x.Gather(starts.ExpandDims(1) + call.Iota(length), 1);
  if (call[2] != nullptr) frames = frames * call.In(2).ExpandDims(1);
  const Expr spectra = AsComplex(frames).Then(op::Fourier{});
  return call.Give(call.Int("onesided", 1) != 0 ? HalfOf(spectra) : spectra);
}

DType OutputType(Call& call) {
  return ReadDType(call.Int("output_datatype", WriteDType(DType::kF32)));
}

// a - b cos(t) + c cos(2 t), as t goes once round the circle.
Row CosineWindow(double a, double b, double c) {
  return {1, [=](Call& call) {
            const Expr size = call.In(0).As(DType::kI64).Reshape({});
            const Expr period = (size - (call.Int("periodic", 1) == 0 ? 1 : 0)).As(DType::kF32);
            const Expr t = call.Iota(size).As(DType::kF32) * (2 * std::numbers::pi) / period;
            return call.Give((t.Map(UnaryKind::kCos) * -b + a + (t * 2).Map(UnaryKind::kCos) * c)
                                 .As(OutputType(call)));
          }};
}

// Triangles over the bins of a spectrum, whose corners are evenly spaced in mels and rounded down.
Results MelWeights(Call& call) {
  enum { kMels, kLength, kRate, kLowest, kHighest };
  const auto number = [&](int operand, DType dtype) {
    return call.In(operand).As(dtype).Reshape({});
  };
  const auto real = [&](int operand) { return number(operand, DType::kF64); };
  const auto log_of = [&](int hertz) { return (real(hertz) / 700).Map(UnaryKind::kLog1p); };
  const Expr count = number(kMels, DType::kI64),
             step = (log_of(kHighest) - log_of(kLowest)) / (real(kMels) + 2);
  const Expr hertz =
      (call.Iota(count + 2).As(DType::kF64) * step + log_of(kLowest)).Map(UnaryKind::kExpm1) * 700;
  const Expr corners = ((real(kLength) + 1) * hertz / real(kRate)).Map(UnaryKind::kFloor);
  const Expr left = corners.Slice(0, 0, count), top = corners.Slice(0, 1, count + 1),
             right = corners.Slice(0, 2, count + 2);
  const Expr bin = call.Iota(number(kLength, DType::kI64) / 2 + 1).As(DType::kF64).ExpandDims(1);
  const Expr slope = (bin < top).Choose((bin - left) / (top - left), (right - bin) / (right - top));
  return call.Give(bin.Equals(top).Choose(1, slope.AtLeast(0)).As(OutputType(call)));
}

}  // namespace

void AddSignalRows(Rows& rows) {
  rows.insert({{"DFT", {1, Dft}},
               {"STFT", {2, Stft}},
               {"HannWindow", CosineWindow(0.5, 0.5, 0)},
               {"HammingWindow", CosineWindow(25.0 / 46, 21.0 / 46, 0)},
               {"BlackmanWindow", CosineWindow(0.42, 0.5, 0.08)},
               {"MelWeightMatrix", {5, MelWeights}}});
}

}  // namespace grapnel::onnx
