#ifndef GRAPNEL_KERNELS_CPU_QUANTIZED_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_QUANTIZED_LOOPS_H_

#include <cstdint>
#include <optional>

#include "graph/kinds.h"
#include "kernels/cpu/convolution/direct_loops.h"

// The vector loops of quantized tensors.

namespace grapnel::cpu {

// How one tensor's bytes stand for reals.
struct ByteCode {
  float scale = 1;
  int zero = 0;
  bool is_signed = false;
};

// Exact sums for one panel of columns. Each 32-bit word of x and of the weights holds neighbours
// along the depth: four bytes where the processor multiplies those, and otherwise two 16-bit
// numbers. AVX2's own byte product saturates, and is not used.
struct IntegerPanel {
  RowsOf<const uint8_t> x;
  int64_t rows, words, width;
  const int32_t* weights;  // A row for each word, of `width` rounded up to whole vectors.
  const int32_t* starts;   // What each column's sum starts from.
  // If set, each sum also loses its row's total times its column's zero point.
  const int32_t *row_totals, *zeros;
  OutRows sums;  // Written as integers, in the floats' places.
};

// The same on AMX, for AVX-512's panels. `words` is IntegerPlan::tiled_words().
void MultiplyInTiles(const IntegerPanel& panel);

// One panel of weights of 8 or 4 bits. For each block it has a row of scales, perhaps one of zero
// points, and rows of words that each hold neighbours along the depth, the first lowest.
// A panel of 16-bit floats has only a row of those for each step of the depth.
struct NarrowPanel {
  const float* words;
  int bits;
  int64_t depth, block;
  bool has_zeros;
  float zero;  // Otherwise.
  bool is_bf16 = false;
};

// activation(sums * factors + bias + side), as floats or as bytes. Strides count elements.
struct Finishing {
  OutRows sums;  // They may be overwritten.
  bool sums_are_integers;
  int64_t rows, width;
  const float *factors, *bias;
  bool bias_last;
  std::optional<ByteCode> term_code;  // Rounds what the side input is added to.
  const void* side;                   // May be null.
  bool side_is_bytes;
  ByteCode side_code;
  UnaryKind activation;
  float alpha;
  void* y;
  bool y_is_bytes;
  ByteCode y_code;
  int64_t stride;  // Of the side input and of y.
};

struct QuantizedLoops {
  int64_t lanes, panel;
  int word_elements;  // 4 or 2.
  void (*multiply)(const IntegerPanel& panel);
  // Makes bytes unsigned, by adding 128 to signed ones, and writes them as multiply() reads them.
  void (*to_words)(const uint8_t* x, bool is_signed, uint8_t* words, int64_t n);
  // y = x * the panel
  void (*multiply_row)(const NarrowPanel& panel, const float* x, float* y);
  // Writes rows [first, last) of the panel as floats. Both are multiples of 8.
  void (*widen)(const NarrowPanel& panel, int64_t first, int64_t last, float* y);
  void (*finish)(const Finishing& finishing);
  void (*quantize)(const float* x, ByteCode code, uint8_t* y, int64_t n);
  void (*dequantize)(const uint8_t* x, ByteCode code, float* y, int64_t n);
  // y = max(x, y)
  void (*raise)(const uint8_t* x, bool is_signed, uint8_t* y, int64_t n);
};

// For the widest vectors that this processor has.
const QuantizedLoops& Quantized();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_LOOPS_H_
