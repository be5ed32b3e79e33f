#ifndef GRAPNEL_KERNELS_CPU_PRODUCTS_WINDOW_READER_H_
#define GRAPNEL_KERNELS_CPU_PRODUCTS_WINDOW_READER_H_

#include <bit>
#include <vector>

#include "kernels/cpu/families.h"
#include "kernels/cpu/products/product.h"
#include "kernels/cpu/products/staging.h"
#include "kernels/cpu/threads/parallel.h"

namespace grapnel::cpu {

// The windows of a block of pixels, as the rows of a product.
struct BlockWindows {
  WordRows rows;
  Span live_words;  // In each row, the words outside this are all padding.
};

// A word of an integer dot step that is all padding.
inline float PaddingWord(uint8_t zero_point, bool is_signed, Dot dot) {
  const uint32_t byte = zero_point ^ (is_signed ? 0x80U : 0U);
  return std::bit_cast<float>(byte * (ElementsInWord(dot) == 4 ? 0x01010101 : 0x00010001));
}

inline void FillWords(float* begin, const float* end, float word) {
#pragma omp simd
  for (float* at = begin; at < end; ++at) *at = word;
}

// Finds the windows of an image as its WindowLayout says, and stages them if need be.
class WindowReader {
 public:
  struct Image {
    const void* data;  // Floats or bf16, or bytes for the integer dot steps.
    bool is_signed = false;
    uint8_t zero = 0;  // The byte that stands for padding.
    bool in_bf16 = false;
  };

  // The image's pixels are `pitch` elements apart. `work` is one thread's scratch memory.
  WindowReader(const WindowLayout& layout, int64_t pitch, ScratchLayout& work);

  const WindowLayout& layout() const { return layout_; }
  // Where each word of the depth lies within a window.
  const std::vector<int32_t>& offsets() const { return offsets_; }
  // For at most the layout's block of pixels. The result lies in `work`.
  BlockWindows Read(const Image& image, Span pixels, std::byte* work) const;

 private:
  // Output pixels of one plane: all of some lines but perhaps their ends, or part of one line.
  struct Stretch {
    int64_t image, plane;
    Span lines, columns;
  };

  void StageStretch(const Image& image, const Stretch& stretch, float* stage) const;
  void StageLine(const Image& image, int64_t input_line, Span columns, float* to) const;
  void Convert(const Image& image, int64_t first_pixel, int64_t pixels, OutRows to) const;
  int64_t LinesOf(const Stretch& stretch) const;

  WindowLayout layout_;
  StagingLoops loops_;
  int64_t pitch_, starts_at_, stage_at_ = 0;
  std::vector<int32_t> offsets_;
  std::vector<LanePicks> picks_;  // One for each vector of output channels.
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_PRODUCTS_WINDOW_READER_H_
