#include "kernels/cuda/tuning/trial.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/status.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "kernels/cuda/routes.h"
#include "kernels/cuda/tuning/stopwatch.h"

namespace grapnel::cuda {
namespace {

constexpr int kGuardBytes = 1 << 14;

// How many terms each sum of a product has.
double DepthOf(const Task& task) {
  const int64_t terms = Product(task.InSizes(Holds<op::ConvBackpropFilter>(task.op) ? 2 : 1));
  return std::max(static_cast<double>(terms) / task.Channels(), 1.0);
}

// Of the largest expected magnitude: a few roundings of the type that is multiplied, or for
// other ops of the type that is stored.
double ToleranceOf(const Task& task, Element stored) {
  const bool multiplies = IsProduct(task.op) || IsAttention(task.op);
  // A norm's gradient in a library rounds dy to the type of x.
  if (Holds<op::NormGrad>(task.op) && BytesOf(task.In(1).element) == 2) stored = task.In(1).element;
  const Element element = multiplies ? ProductElement(task) : stored;
  if (!IsReal(element)) return 0;
  if (!multiplies && element == Element::kF32) return 2e-5;
  if (element == Element::kBF16) return 2e-2;
  if (element != Element::kF32 || task.math.precision != Precision::kFp32) return 3e-3;
  // The roundings of a serial sum add up as a random walk, to about 2.5e-8 times the root of its
  // length. That matters to a filter gradient, which sums over every pixel of a batch.
  return std::max(2e-5, 1e-7 * std::sqrt(DepthOf(task)));
}

// Keeps sums near 1, where no activation is flat and no quantized result saturates.
Noise ProductNoise(const Task& task, int operand) {
  Noise noise{static_cast<uint32_t>(operand + 1)};
  if (task.in[0].dtype() == DType::kI8) return noise;
  const EpilogueOperands at = LocateEpilogue(task.op, task.in.size());
  const float shrink = std::exp2(-std::ceil(std::log2(std::min(DepthOf(task), 65536.0)) / 2));
  const bool quantized = task.out[0].dtype == DType::kQI8;
  if (operand == (quantized ? at.scale : 1)) noise.amplitude = quantized ? shrink / 64 : shrink;
  const std::optional<LibraryEpilogue> fusible = FusibleEpilogue(task);
  noise.starts_with_nan = operand == at.bias && fusible && MustKeepNan(task, fusible->activation);
  return noise;
}

// Masks all of the first row, where libraries differ most, if there are others to check the sums.
void MaskOneRow(const Task& task, int operand, Noise& noise) {
  const std::optional<AttentionBody> body = AttentionBody::Of(std::get<op::Composite>(task.op));
  const Ints dims = task.InSizes(operand);
  if (!body || dims.empty() || Product(dims) == dims.back()) return;
  if (body->adds_bias && operand == body->bias_operand() &&
      task.In(operand).element == Element::kF32) {
    noise.prefix = static_cast<int>(dims.back());
    // Added to a fill, the lowest float would overflow.
    const float lowest = body->fills == body->kNowhere ? -FLT_MAX : -1e9F;
    noise.prefix_value = body->replaces_nan ? -INFINITY : lowest;
  } else if (body->fills != body->kNowhere && operand == body->condition_operand() &&
             body->replaces_nan) {
    noise.prefix = static_cast<int>(dims.back());
    noise.prefix_value = body->fills == body->kWhereTrue ? 1 : 0;
  }
}

Noise NoiseFor(const Task& task, int operand) {
  if (IsProduct(task.op)) return ProductNoise(task, operand);
  Noise noise{static_cast<uint32_t>(operand + 1)};
  const Slot slot = task.In(operand);
  if (!IsReal(slot.element) && slot.element != Element::kU8) return noise;
  // An epsilon, a scale or a mask's number keeps its value.
  if (const std::optional<double> number = task.in[operand].KnownScalar();
      number && slot.constant && IsReal(slot.element)) {
    noise.amplitude = 0, noise.center = static_cast<float>(*number);
  } else if (IsAttention(task.op)) {
    if (Holds<op::Composite>(task.op)) MaskOneRow(task, operand, noise);
  } else {
    noise.center = 0.5;  // Both signs occur, and yet no long sum cancels.
  }
  return noise;
}

}  // namespace

Ref Trial::Buffer::ref() const { return {memory.get() + kGuardBytes, element}; }

absl::StatusOr<Trial> Trial::Create(Gpu& gpu, const Task& task) {
  Trial trial(gpu, task);
  for (int i = 0; i < task.in.size(); ++i) {
    Slot& slot = trial.task_.operands[i];
    slot.kind = Slot::kOperand, slot.at = i;
    const int64_t count = Product(task.InSizes(i));
    ASSIGN_OR_RETURN(const Buffer buffer, trial.Allocate(count, slot.element, NoiseFor(task, i)));
    RETURN_IF_ERROR(trial.Paint(trial.operands_.emplace_back(buffer), /*whole=*/true));
  }
  for (int i = 0; i < task.out.size(); ++i)
    trial.task_.outputs[i] = {Slot::kOutput, i, task.Out(i).element, false,
                              task.Out(i).channels_first};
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
  if (count == 0) return absl::OkStatus();
  std::vector<Lanes<float, 2>> extremes(parts);
  const int64_t bytes = parts * int64_t{sizeof(extremes[0])};
  ASSIGN_OR_RETURN(const Memory memory, gpu_->Allocate(bytes));
  RETURN_IF_ERROR(gpu_->Launch(Difference{count, parts}, parts,
                               {{{memory.get()}, actual.ref(), expected.ref()}}));
  RETURN_IF_ERROR(gpu_->Download(extremes.data(), memory.get(), bytes));
  float difference = 0, magnitude = 0;
  for (const auto& [pair] : extremes)
    difference = std::max(difference, pair[0]), magnitude = std::max(magnitude, pair[1]);
  if (difference <= ToleranceOf(task_, expected.element) * magnitude) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("its result is off by ", difference, " in ", magnitude));
}

absl::StatusOr<Trial::Run> Trial::RunAndCheck(const Recipe& recipe) {
  const bool is_first = expected_.empty();
  std::vector<std::pair<int64_t, Element>> wanted = {{recipe.scratch_bytes(), Element::kI8},
                                                     {1, Element::kI32}};
  constexpr size_t kFirstKept = 2;  // After the scratch and the fault.
  for (const Kept& block : recipe.kept()) wanted.emplace_back(block.bytes, Element::kI8);
  const size_t first_output = wanted.size();
  for (int i = 0; i < task_.out.size(); ++i)
    wanted.emplace_back(task_.Elements(i), task_.Out(i).element);
  std::vector<Buffer> written;
  for (const auto& [count, element] : wanted) {
    ASSIGN_OR_RETURN(const Buffer buffer, Allocate(count, element, Noise{0}));
    // Noise in the outputs shows up elements that were never written.
    RETURN_IF_ERROR(Paint(buffer, /*whole=*/written.size() >= first_output));
    written.push_back(buffer);
  }
  const std::vector<Buffer> outputs(written.begin() + first_output, written.end());
  Addresses at{.scratch = written[0].ref().data, .fault = written[1].ref().data};
  for (size_t i = kFirstKept; i < first_output; ++i) at.kept.push_back(written[i].ref().data);
  for (const Buffer& buffer : operands_) at.operands.push_back(buffer.ref().data);
  for (const Buffer& buffer : outputs) at.outputs.push_back(buffer.ref().data);

  for (int block = 0; block < std::ssize(at.kept); ++block)
    RETURN_IF_ERROR(recipe.EnqueueSetup(block, *gpu_, at));
  const absl::StatusOr<double> rough_us = gpu_->Time([&] { return recipe.EnqueueRun(*gpu_, at); });
  if (!rough_us.ok() && !is_first && gpu_->Wait().ok())
    return absl::AbortedError(absl::StrCat("it does not start: ", rough_us.status().message()));
  RETURN_IF_ERROR(rough_us.status());
  ASSIGN_OR_RETURN(const bool strayed, WroteOutside(written));
  if (strayed) return absl::AbortedError("it writes outside its buffers");
  if (is_first) expected_ = outputs;
  for (size_t i = 0; i < outputs.size() && !is_first; ++i)
    RETURN_IF_ERROR(Compare(outputs[i], expected_[i]));
  return Run{std::move(written), std::move(at), *rough_us};
}

absl::Status Trial::Check(const Recipe& recipe) { return RunAndCheck(recipe).status(); }

absl::StatusOr<double> Trial::Measure(const Recipe& recipe, double best_us) {
  const bool is_first = expected_.empty();
  ASSIGN_OR_RETURN(const Run run, RunAndCheck(recipe));
  const auto enqueue = [&] { return recipe.EnqueueRun(*gpu_, run.at); };
  // One plain timing may include the loading of a kernel, or a turn of each other process on the
  // card. Only a time beyond those is believed, and spares a slow kernel more runs.
  constexpr double kBeyondDoubtUs = 20e3;
  if (is_first && run.first_us > 5 * kBeyondDoubtUs) return run.first_us;
  ASSIGN_OR_RETURN(const double rough_us, gpu_->Time(enqueue));
  if (rough_us > (is_first ? 0 : 2 * best_us) + kBeyondDoubtUs) return rough_us;
  ASSIGN_OR_RETURN(const Stopwatch stopwatch, Stopwatch::Create(*gpu_, enqueue, rough_us));
  double least_us = INFINITY;
  for (int round = 0; round < 3; ++round) {
    ASSIGN_OR_RETURN(const double us, stopwatch.Measure());
    least_us = std::min(least_us, us);
  }
  return least_us;
}

}  // namespace grapnel::cuda
