#ifndef GRAPNEL_GRAPH_TYPES_STORAGE_H_
#define GRAPNEL_GRAPH_TYPES_STORAGE_H_

#include <string_view>

// How a checkpoint or a server holds the tensors that a graph declares as plain floats. Only prices
// on cards read this: the graph itself, and what it computes here, stay as they are.

namespace grapnel {

// kWide follows the precision. kFp8 has one scale for a tensor or a row, and kFp8Blocks one for
// each 128 x 128 weights. kInt4 is AWQ's and GPTQ's, and kFp4 is NVFP4 or MXFP4. A card without
// such arithmetic widens the weights as it loads them, and multiplies in 16 bits.
enum class NarrowFormat { kWide, kInt8, kFp8, kFp8Blocks, kInt4, kFp4 };
constexpr std::string_view EnumNames(NarrowFormat) { return "wide int8 fp8 fp8_block int4 fp4"; }

struct Storage {
  // Of every matrix but the embedding, the output head and the routers, which stay in 16 bits.
  NarrowFormat linear = NarrowFormat::kWide;
  NarrowFormat experts = NarrowFormat::kWide;
  bool fp8_cache = false;  // The cache of keys and values.

  bool operator==(const Storage&) const = default;
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_STORAGE_H_
