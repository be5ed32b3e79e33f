#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_CHAIN_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_CHAIN_H_

#include "kernels/cuda/device/elementwise.h"

// Any few elementwise ops in one pass over memory. The kernel interprets a short program, so
// nothing is compiled at run time. Each step is decoded once for all the lanes of a thread.

namespace grapnel::cuda {

struct ChainProgram {
  static constexpr int kMaxSteps = 16, kRegisters = 4;

  // Where a step finds a value: in an argument from 1 up, or else in a register.
  struct Source {
    int8_t argument = 0, saved = 0;
  };
  struct Step {
    bool is_binary = false;
    UnaryKind unary = UnaryKind::kIdentity;
    BinaryKind binary = BinaryKind::kAdd;
    float alpha = 0;
    Source a, b;
    int8_t target = 0;  // The register of its result. The last step's is argument 0.
  };

  Step steps[kMaxSteps];
  int step_count = 0;
  Walk<1> walks[kMaxArguments];  // How each argument is broadcast.
};

// With several lanes, each walk's innermost axis holds whole groups of them, at a stride of 1 or 0.
template <int kLanes>
struct Chain {
  using Values = Lanes<float, kLanes>;
  ChainProgram program;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    // An array stays in registers only if it is indexed by constants, hence the loops over it.
    Values registers[ChainProgram::kRegisters] = {}, result{};
    const auto fetch = [&](ChainProgram::Source source) {
      if (source.argument != 0) {
        const Walk<1>& walk = program.walks[source.argument];
        const Ref& operand = a[source.argument];
        const int at = walk.At(i * kLanes).at[0];
        return walk.strides[0][0] == 0 ? Splat<kLanes>(operand[at])
                                       : operand.template Load<kLanes>(at / kLanes);
      }
      Values values = registers[0];
      GRAPNEL_UNROLL for (int r = 1; r < ChainProgram::kRegisters; ++r) {
        for (int k = 0; k < kLanes; ++k)
          values.at[k] = r == source.saved ? registers[r].at[k] : values.at[k];
      }
      return values;
    };
    for (int index = 0; index < program.step_count; ++index) {
      const ChainProgram::Step& step = program.steps[index];
      const Values first = fetch(step.a);
      result = step.is_binary ? Apply(step.binary, step.alpha, first, fetch(step.b))
                              : Apply(step.unary, step.alpha, first);
      GRAPNEL_UNROLL for (int r = 0; r < ChainProgram::kRegisters; ++r) {
        for (int k = 0; k < kLanes; ++k)
          registers[r].at[k] = r == step.target ? result.at[k] : registers[r].at[k];
      }
    }
    a[0].Store(i, result);
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_CHAIN_H_
