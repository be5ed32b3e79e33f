#ifndef GRAPNEL_FORMATS_ONNX_ROWS_QUANTIZED_OPERANDS_H_
#define GRAPNEL_FORMATS_ONNX_ROWS_QUANTIZED_OPERANDS_H_

#include "formats/onnx/call.h"

// Each quantized op is spelled as its float op between dequantize and quantize, which the optimizer
// turns into integer kernels. They are never folded in a model that is written back, since runtimes
// look for them to choose their own.

namespace grapnel::onnx {

// One number becomes a scalar, so that it suits any layout.
Expr Parameter(Expr given);
Expr ZeroPoint(Call& call, int operand, DType dtype);

Expr ToReals(Call& call, Expr q, Expr scale, int zero_operand, Granularity granularity = {});
// An operand that its scale and its zero point follow.
Expr RealOperand(Call& call, int operand, Granularity granularity = {});
// Integers as f32. Unlike a cast, this turns constant weights once and not on every run.
Expr WidenedWeights(Call& call, Expr q);

// By the scale at this operand, and the zero point after it.
Expr ToIntegers(Call& call, Expr x, int scale, DType dtype, Granularity granularity = {});
// -> y, its scale, its zero point. The range always holds zero.
Values QuantizeDynamically(Call& call, Expr x);

// The leading operands of QLinearMatMul, QLinearConv, QGemm, QLinearAdd and QLinearMul.
enum QLinear { kA, kAScale, kAZero, kB, kBScale, kBZero, kYScale, kYZero };
// The bias of such an op, which counts in steps of the product of the factors' scales.
Expr RealBias(Call& call, int operand);
// Gives y, plus that operand if it is there.
Results GiveWithBias(Call& call, Expr y, int bias);

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_ROWS_QUANTIZED_OPERANDS_H_
