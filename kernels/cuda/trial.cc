#include "kernels/cuda/trial.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "graph/op_traits.h"
#include "kernels/cuda/routes.h"
#include "kernels/cuda/stopwatch.h"

namespace grapnel::cuda {
namespace {

constexpr int kGuardBytes = 1 << 14;

// How many terms each sum of a product has.
double DepthOf(const Task& task) {
  const int64_t terms = Product(task.InSizes(Holds<op::ConvBackpropFilter>(task.op) ? 2 : 1));
  return std::max(static_cast<double>(terms) / task.Channels(), 1.0);
}

// Of the largest expected magnitude: a few roundings of the type that is multiplied.
double ToleranceOf(const Task& task) {
  const Element element = ProductElement(task);
  if (element == Element::kI8) return 0;
  if (element == Element::kBF16) return 2e-2;
  if (element != Element::kF32 || task.math.precision != Precision::kFp32) return 3e-3;
  // The roundings of a serial sum add up as a random walk, to about 2.5e-8 times the root of its
  // length. That matters to a filter gradient, which sums over every pixel of a batch.
  return std::max(2e-5, 1e-7 * std::sqrt(DepthOf(task)));
}

// Keeps sums near 1, where no activation is flat and no quantized result saturates.
Noise NoiseFor(const Task& task, int operand) {
  Noise noise{static_cast<uint32_t>(operand + 1)};
  const EpilogueOperands at = LocateEpilogue(task.op, task.in.size());
  const float shrink = std::exp2(-std::ceil(std::log2(std::min(DepthOf(task), 65536.0)) / 2));
  const bool quantized = task.out[0].dtype == DType::kQI8;
  if (operand == (quantized ? at.scale : 1)) noise.amplitude = quantized ? shrink / 64 : shrink;
  const std::optional<LibraryEpilogue> fusible = FusibleEpilogue(task);
  noise.starts_with_nan = operand == at.bias && fusible && MustKeepNan(task, fusible->activation);
  return noise;
}

}  // namespace

Ref Trial::Buffer::ref() const { return {memory.get() + kGuardBytes, element}; }

absl::StatusOr<Trial> Trial::Create(Gpu& gpu, const Task& task) {
  Trial trial(gpu, task);
  for (int i = 0; i < task.in.size(); ++i) {
    Slot& slot = trial.task_.operands[i];
    slot = {Slot::kOperand, i, slot.element, slot.constant};
    const int64_t count = IsIndex(task.in[i].dtype()) ? 0 : Product(task.InSizes(i));
    ASSIGN_OR_RETURN(const Buffer buffer, trial.Allocate(count, slot.element, NoiseFor(task, i)));
    RETURN_IF_ERROR(trial.Paint(trial.operands_.emplace_back(buffer), /*whole=*/true));
  }
  for (int i = 0; i < task.out.size(); ++i)
    trial.task_.outputs[i] = {Slot::kOutput, i, task.Out(i).element};
  return trial;
}

absl::StatusOr<Trial::Buffer> Trial::Allocate(int64_t count, Element element, const Noise& noise) {
  ASSIGN_OR_RETURN(Memory memory,
                   gpu_->Allocate(count * BytesOf(element) + kGuardBytes + kGuardBytes));
  return Buffer{std::move(memory), element, count, noise};
}

absl::Status Trial::Paint(const Buffer& buffer, bool whole, Ref flag) {
  for (std::byte* guard :
       {buffer.memory.get(), buffer.ref().data + buffer.count * BytesOf(buffer.element)})
    RETURN_IF_ERROR(gpu_->Launch(Noise{0}, kGuardBytes, {{{guard, Element::kI8}, flag}}));
  if (!whole || buffer.count == 0) return absl::OkStatus();
  return gpu_->Launch(buffer.noise, static_cast<int>(buffer.count), {{buffer.ref(), flag}});
}

absl::StatusOr<bool> Trial::WroteOutside(const std::vector<Buffer>& written) {
  int32_t raised = 0;
  ASSIGN_OR_RETURN(const Memory flag, gpu_->Allocate(sizeof(raised)));
  RETURN_IF_ERROR(gpu_->Upload(flag.get(), &raised, sizeof(raised)));
  for (const Buffer& buffer : operands_) RETURN_IF_ERROR(Paint(buffer, true, {flag.get()}));
  for (const Buffer& buffer : written) RETURN_IF_ERROR(Paint(buffer, false, {flag.get()}));
  RETURN_IF_ERROR(gpu_->Download(&raised, flag.get(), sizeof(raised)));
  if (raised == 0) return false;
  for (const Buffer& buffer : operands_) RETURN_IF_ERROR(Paint(buffer, true));
  return true;
}

absl::Status Trial::Compare(const Buffer& actual, const Buffer& expected) {
  const int count = static_cast<int>(expected.count), parts = std::min(count, 1 << 15);
  std::vector<Lanes<float, 2>> extremes(parts);
  const int64_t bytes = parts * int64_t{sizeof(extremes[0])};
  ASSIGN_OR_RETURN(const Memory memory, gpu_->Allocate(bytes));
  RETURN_IF_ERROR(gpu_->Launch(Difference{count, parts}, parts,
                               {{{memory.get()}, actual.ref(), expected.ref()}}));
  RETURN_IF_ERROR(gpu_->Download(extremes.data(), memory.get(), bytes));
  float difference = 0, magnitude = 0;
  for (const auto& [pair] : extremes)
    difference = std::max(difference, pair[0]), magnitude = std::max(magnitude, pair[1]);
  if (difference <= ToleranceOf(task_) * magnitude) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("its result is off by ", difference, " in ", magnitude));
}

absl::StatusOr<double> Trial::TimeReplays(const Recipe& recipe, const Addresses& at,
                                          double rough_us) {
  ASSIGN_OR_RETURN(
      const Stopwatch stopwatch,
      Stopwatch::Create(*gpu_, [&] { return recipe.EnqueueRun(*gpu_, at); }, rough_us));
  double best_us = INFINITY;
  for (int i = 0; i < (rough_us < 1000 ? 2 : 1); ++i) {
    ASSIGN_OR_RETURN(const double us, stopwatch.Measure());
    best_us = std::min(best_us, us);
  }
  return best_us;
}

absl::StatusOr<double> Trial::Measure(const Recipe& recipe, double best_us) {
  const bool is_first = expected_.empty();
  std::vector<std::pair<int64_t, Element>> wanted = {{recipe.scratch_bytes(), Element::kI8},
                                                     {recipe.kept_bytes(), Element::kI8}};
  for (int i = 0; i < task_.out.size(); ++i)
    wanted.emplace_back(task_.Elements(i), task_.Out(i).element);
  std::vector<Buffer> written;
  for (const auto& [count, element] : wanted) {
    ASSIGN_OR_RETURN(const Buffer buffer, Allocate(count, element, Noise{0}));
    // Noise in the outputs shows up elements that were never written.
    RETURN_IF_ERROR(Paint(buffer, /*whole=*/written.size() >= 2));
    written.push_back(buffer);
  }
  const std::vector<Buffer> outputs(written.begin() + 2, written.end());
  Addresses at{.scratch = written[0].ref().data, .kept = written[1].ref().data};
  for (const Buffer& buffer : operands_) at.operands.push_back(buffer.ref().data);
  for (const Buffer& buffer : outputs) at.outputs.push_back(buffer.ref().data);

  RETURN_IF_ERROR(recipe.EnqueueSetup(*gpu_, at));
  const auto run = [&] { return gpu_->Time([&] { return recipe.EnqueueRun(*gpu_, at); }); };
  absl::StatusOr<double> rough_us = run();
  if (!rough_us.ok() && !is_first && gpu_->Wait().ok())
    return absl::AbortedError(absl::StrCat("it does not start: ", rough_us.status().message()));
  RETURN_IF_ERROR(rough_us.status());
  ASSIGN_OR_RETURN(const bool strayed, WroteOutside(written));
  if (strayed) return absl::AbortedError("it writes outside its buffers");
  if (is_first) expected_ = outputs;
  for (size_t i = 0; i < outputs.size() && !is_first; ++i)
    RETURN_IF_ERROR(Compare(outputs[i], expected_[i]));
  // The first run loaded the kernel, so its time says nothing about an engine.
  if (!is_first) rough_us = run();
  constexpr double kClearlySlowerUs = 500;
  if (!rough_us.ok() || *rough_us > 2 * best_us + kClearlySlowerUs) return rough_us;
  return TimeReplays(recipe, at, *rough_us);
}

}  // namespace grapnel::cuda
