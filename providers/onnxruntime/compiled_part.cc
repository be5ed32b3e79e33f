#include "providers/onnxruntime/compiled_part.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <span>
#include <utility>

#include "providers/onnxruntime/model_writer.h"

namespace grapnel::provider {
namespace {

// One call of a part, on the tensors of ONNX Runtime's context.
class PartCall {
 public:
  PartCall(OrtKernelContext& context, const bool* terminate)
      : context_(&context), terminate_(terminate), outer_(std::exchange(current_, this)) {}
  ~PartCall() { current_ = outer_; }
  PartCall(const PartCall&) = delete;
  PartCall& operator=(const PartCall&) = delete;

  // Grapnel's kernels run on the session's own intra-op threads. Those spin for a while after each
  // of ONNX Runtime's nodes, so any other threads would have to fight them for the cores.
  static void RunInParallel(void* /*user*/, int32_t count, void (*task)(void*, int32_t),
                            void* work) {
    if (current_->stays_on_thread_) {
      for (int32_t index = 0; index < count; ++index) task(work, index);
      return;
    }
    std::pair call(task, work);
    const auto run = [](void* user, size_t index) {
      const auto& [function, argument] = *static_cast<decltype(call)*>(user);
      function(argument, static_cast<int32_t>(index));
    };
    // It fails only for a null argument.
    const Ort::Status unread(Ort::GetApi().KernelContext_ParallelFor(
        current_->context_.GetOrtKernelContext(), run, count, /*num_batch=*/0, &call));
  }

  void Run(grapnel_session& session, const std::vector<std::string>& input_names,
           const std::vector<const char*>& output_names, const std::vector<bool>& is_frozen,
           std::atomic<size_t>& brief_bytes) {
    std::vector<grapnel_tensor> inputs;
    inputs.reserve(input_names.size());
    for (size_t i = 0; i < input_names.size(); ++i) {
      if (is_frozen.empty() || !is_frozen[i]) inputs.push_back(Input(i, input_names[i]));
    }
    // Waking the pool takes longer than a tiny model's kernels. A very short run is therefore
    // repeated without it, for as long as the inputs keep their size.
    constexpr std::chrono::microseconds kBriefRun(80);
    size_t bytes = 0;
    for (const std::span<const std::byte> input : read_) bytes += input.size();
    stays_on_thread_ = bytes > 0 && bytes == brief_bytes.load(std::memory_order_relaxed);
    const auto start = std::chrono::steady_clock::now();
    const grapnel_run_callbacks callbacks{
        .size = sizeof(grapnel_run_callbacks),
        .user = this,
        .place_output =
            [](void* self, size_t position, grapnel_tensor* output) {
              return AsGrapnelError(
                  [&] { static_cast<PartCall*>(self)->Place(position, *output); });
            },
        .is_cancelled =
            [](void* self) {
              const bool* flag = static_cast<PartCall*>(self)->terminate_;
              return flag != nullptr && __atomic_load_n(flag, __ATOMIC_RELAXED);
            }};
    Check(grapnel_session_run_hosted(&session, inputs.data(), inputs.size(), output_names.data(),
                                     output_names.size(), &callbacks));
    brief_bytes.store(std::chrono::steady_clock::now() - start < kBriefRun ? bytes : 0,
                      std::memory_order_relaxed);
    for (const auto& [destination, bytes] : detours_) std::ranges::copy(bytes, destination);
  }

 private:
  grapnel_tensor Input(size_t position, const std::string& name) {
    const Ort::ConstValue value = context_.GetInput(position);
    const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
    // Grapnel refuses a rank that is past its limit.
    grapnel_tensor tensor{.name = name.c_str(),
                          .dtype = DTypeOf(type.GetElementType()),
                          .rank = static_cast<int32_t>(type.GetDimensionsCount()),
                          .data = const_cast<void*>(value.GetTensorRawData())};
    Ort::ThrowOnError(Ort::GetApi().GetDimensions(type, tensor.sizes, GRAPNEL_MAX_RANK));
    read_.emplace_back(static_cast<const std::byte*>(tensor.data), value.GetTensorSizeInBytes());
    return tensor;
  }

  void Place(size_t position, grapnel_tensor& output) {
    Ort::UnownedValue value = context_.GetOutput(position, output.sizes, output.rank);
    if (DTypeOf(value.GetTensorTypeAndShapeInfo().GetElementType()) != output.dtype)
      throw Ort::Exception(std::string("the runtimes differ on the type of ") + output.name,
                           ORT_FAIL);
    auto* const first = static_cast<std::byte*>(output.data = value.GetTensorMutableRawData());
    const size_t size = value.GetTensorSizeInBytes();
    // IO binding lets an output have an input's memory, which a later kernel may still read.
    const auto overlaps = [&](std::span<const std::byte> input) {
      return std::less<>()(first, input.data() + input.size()) &&
             std::less<>()(input.data(), first + size);
    };
    if (std::ranges::any_of(read_, overlaps))
      output.data = detours_.emplace_back(first, std::vector<std::byte>(size)).second.data();
  }

  static inline thread_local PartCall* current_ = nullptr;
  Ort::KernelContext context_;
  const bool* terminate_;
  PartCall* outer_;
  bool stays_on_thread_ = false;
  std::vector<std::span<const std::byte>> read_;
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> detours_;
};

}  // namespace

SessionState::SessionState(const OrtSessionOptions& session, const OrtLogger& logger)
    : options(session) {
  const auto write = [](void* logger, grapnel_severity severity, const char* message) {
    Log(*static_cast<const OrtLogger*>(logger),
        severity == GRAPNEL_WARNING ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO, message);
  };
  // ONNX Runtime's allocator is not lent. Its arena would keep the memory of each weight that
  // Grapnel has packed and freed.
  const grapnel_services services{.size = sizeof(grapnel_services),
                                  .pool = {.run = PartCall::RunInParallel},
                                  .log = {const_cast<OrtLogger*>(&logger), write}};
  // A profile's path must not be taken for the name of a backend.
  const std::string profile =
      options.profile.empty() ? "" : std::filesystem::absolute(options.profile).string();
  const grapnel_options chosen{.size = sizeof(grapnel_options),
                               .device = profile.c_str(),
                               .precision = options.precision.c_str(),
                               .threads = options.threads};
  grapnel_host* made = nullptr;
  Check(grapnel_host_new(&chosen, &services, &made));
  host.reset(made);
}

CompiledPart::CompiledPart(Ort::ConstGraph graph, Ort::ConstNode fused, const SessionState& shared)
    : OrtNodeComputeInfo{}, shared_(shared) {
  ort_version_supported = ORT_API_VERSION;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return AsOrtStatus([&] { static_cast<CompiledPart*>(self)->Run(*context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};

  for (const Ort::ConstValueInfo& input : fused.GetInputs()) inputs_.push_back(input.GetName());
  for (const Ort::ConstValueInfo& output : fused.GetOutputs()) outputs_.push_back(output.GetName());
  for (const std::string& name : outputs_) output_names_.push_back(name.c_str());

  const auto start = [&](const std::set<std::string>& frozen) {
    const ModelHandle model = ModelToRun(graph, fused.GetOutputs(), shared.model_inputs, frozen);
    grapnel_session* session = nullptr;
    Check(grapnel_host_session_new(shared.host.get(), model.get(), &session));
    return session;
  };
  session_.reset(start({}));
  if (const std::set<std::string> frozen = KeepDefaults(graph); !frozen.empty())
    frozen_session_.reset(start(frozen));
}

// Older exporters list every weight as an input. ONNX Runtime does not say whether a run fed one,
// so each run compares them with a copy. The result is their names.
std::set<std::string> CompiledPart::KeepDefaults(Ort::ConstGraph graph) {
  constexpr size_t kMostBytes = 64 << 20;  // Beyond this, the copies would take too much memory.
  std::set<std::string> names;
  size_t total = 0;
  is_default_.resize(inputs_.size());
  for (const Ort::ConstValueInfo& weight : graph.GetInitializers()) {
    const size_t position = std::ranges::find(inputs_, weight.GetName()) - inputs_.begin();
    if (position == inputs_.size() || ElementTypeOf(weight) != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
      continue;
    Ort::ConstValue value;
    Ort::ThrowOnError(weight.GetInitializer(value));
    total += value.GetTensorSizeInBytes();
    if (total > kMostBytes) break;
    defaults_.push_back(
        {position, value.GetTensorTypeAndShapeInfo().GetShape(), std::string(BytesOf(value))});
    is_default_[position] = true;
    names.insert(weight.GetName());
  }
  return names;
}

bool CompiledPart::HasDefaults(OrtKernelContext& context) const {
  return !defaults_.empty() && std::ranges::all_of(defaults_, [&](const Default& kept) {
    const Ort::ConstValue value = Ort::KernelContext(&context).GetInput(kept.position);
    return BytesOf(value) == kept.bytes &&
           value.GetTensorTypeAndShapeInfo().GetShape() == kept.sizes;
  });
}

void CompiledPart::Run(OrtKernelContext& context) const {
  PartCall call(context, shared_.runs.TerminateFlag());
  HasDefaults(context)
      ? call.Run(*frozen_session_, inputs_, output_names_, is_default_, brief_bytes_)
      : call.Run(*session_, inputs_, output_names_, {}, brief_bytes_);
}

}  // namespace grapnel::provider
