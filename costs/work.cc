#include "costs/work.h"

#include "base/arithmetic.h"
#include "graph/infer.h"
#include "graph/types/nibbles.h"

namespace grapnel {

static int64_t Traffic(const Op& op, const Operands& in, const std::vector<Type>& out) {
  int64_t bytes = 0;
  for (const Type& type : out) bytes = SaturatingAdd(bytes, type.bytes());
  const Access access = AccessOf(op);
  for (int i = 0; access != Access::kShapes && i < in.size(); ++i) {
    const Type& read = access == Access::kPartOfFirst && i == 0 ? out[0] : in[i].type;
    bytes = SaturatingAdd(bytes, StoredBytes(read));
  }
  return bytes;
}

Work& Work::operator+=(const Work& other) {
  macs = SaturatingAdd(macs, other.macs);
  flops = SaturatingAdd(flops, other.flops);
  bytes = SaturatingAdd(bytes, other.bytes);
  return *this;
}

Work CountWork(const Op& op, const Operands& in, const std::vector<Type>& out) {
  if (IsFree(op)) return {};
  const auto [macs, steps] = CountOperations(op, in, out);
  return {macs, SaturatingAdd(SaturatingMul(macs, 2), steps), Traffic(op, in, out)};
}

}  // namespace grapnel
