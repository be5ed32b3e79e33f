#ifndef GRAPNEL_PLAN_PROCESSOR_H_
#define GRAPNEL_PLAN_PROCESSOR_H_

#include <cstdint>
#include <string>

// What the processor that runs this program says of itself. The prices and the kernels both ask
// here, so they agree on which instructions there are.

namespace grapnel {

struct Processor {
  std::string name;
  int family = 0, model = 0;
  int lanes = 4;  // The floats in its widest vector: 16 with AVX-512, and 8 with AVX2.
  bool has_bf16 = false;
  bool has_avx_vnni = false, has_avx512_vnni = false;
  bool has_byte_tiles = false;  // AMX's products of byte matrices, which Linux must support too.

  // Whether it has VNNI for vectors of so many floats.
  bool MultipliesBytes(int64_t width) const {
    return width == 16 ? has_avx512_vnni : width == 8 && has_avx_vnni;
  }
};

const Processor& ThisProcessor();

// Linux lends the tile registers only to a process that asks. It refuses if a signal stack is too
// small to save them.
bool ClaimTiles();

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_PROCESSOR_H_
