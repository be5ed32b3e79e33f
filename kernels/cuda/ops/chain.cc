#include <algorithm>

#include "kernels/cuda/task.h"

// Compiles elementwise steps to a ChainProgram.

namespace grapnel::cuda {
namespace {

// Gives each result a register from its step to its last reader's. Empty if there are too few.
std::optional<ChainProgram> CompileChain(const std::vector<CompositeStep>& steps,
                                         int operand_count) {
  if (steps.size() > ChainProgram::kMaxSteps || operand_count >= kMaxArguments) return std::nullopt;
  std::vector<size_t> last_reader(operand_count + steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const int64_t position : steps[i].operands) last_reader[position] = i;
  }
  ChainProgram program;
  std::vector<ChainProgram::Source> sources(operand_count);
  for (int i = 0; i < operand_count; ++i) sources[i].argument = static_cast<int8_t>(i + 1);
  size_t busy_until[ChainProgram::kRegisters] = {};
  for (size_t i = 0; i < steps.size(); ++i) {
    ChainProgram::Step& step = program.steps[program.step_count++];
    if (const auto* unary = std::get_if<op::Unary>(&steps[i].op)) {
      step = {.unary = unary->kind, .alpha = unary->alpha};
    } else if (const auto* binary = std::get_if<op::Binary>(&steps[i].op)) {
      step = {.is_binary = true, .binary = binary->kind, .alpha = binary->alpha};
    } else {
      return std::nullopt;
    }
    step.a = sources[steps[i].operands.front()], step.b = sources[steps[i].operands.back()];
    size_t* free = std::ranges::min_element(busy_until);
    if (*free > i) return std::nullopt;
    *free = last_reader[sources.size()];
    step.target = static_cast<int8_t>(free - busy_until);
    sources.push_back({.saved = step.target});
  }
  return program;
}

}  // namespace

bool WriteChain(const Task& task, const std::vector<CompositeStep>& steps, Recipe& recipe) {
  // It computes in float and rounds only its result, so a graph's own halves go step by step.
  const auto is_taken = [&](DType dtype) {
    return dtype == DType::kF32 || dtype == DType::kBool ||
           (dtype == DType::kF16 && steps.size() == 1);
  };
  if (!recipe.allows_fast || !std::ranges::all_of(task.in, is_taken, &Facts::dtype)) return false;
  std::optional<ChainProgram> program = CompileChain(steps, static_cast<int>(task.in.size()));
  if (!program) return false;
  std::vector<Slot> slots = {task.Out()};
  bool is_wide = task.Elements() % kWide == 0;
  for (size_t i = 0; i < task.in.size(); ++i) {
    const Walk<1>& walk = program->walks[slots.size()] =
        recipe.WalkOf({StridedView::Broadcasting(task.InSizes(i), task.OutSizes())});
    is_wide &= walk.dims[0] % kWide == 0;
    slots.push_back(task.operands[i]);
  }
  if (is_wide) {
    recipe.Launch(Chain<kWide>{*program}, task.Elements() / kWide, slots);
  } else if (steps.size() > 1) {
    recipe.Launch(Chain<1>{*program}, task.Elements(), slots);
  }
  return is_wide || steps.size() > 1;
}

}  // namespace grapnel::cuda
