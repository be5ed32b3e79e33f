#include <dlfcn.h>

#include <set>

#include "base/overloaded.h"
#include "base/status.h"
#include "kernels/cuda/nvidia/cudnn_graph.h"
#include "kernels/cuda/nvidia/libraries.h"

// The frontend looks up every cuDNN function here.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace grapnel::cuda::nvidia {
namespace {

// A precompiled engine builds in under a millisecond, and one that NVRTC compiles in one to four
// seconds. So those are tried only while the heuristics rank them among the first few that build.
constexpr size_t kEnginesTried = 12, kCompiledEnginesTried = 2, kLastRankToCompile = 3;

// The frontend reports some failures by value, and throws others.
absl::Status Attempt(absl::FunctionRef<fe::error_t()> call) {
  try {
    fe::error_t result = call();
    return result.is_good() ? absl::OkStatus()
                            : absl::InternalError("cuDNN: " + result.get_message());
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("cuDNN: ", error.what()));
  }
}

absl::Status Finalize(CallGraph& graph, cudnnHandle_t handle) {
  RETURN_IF_ERROR(Attempt([&] { return graph.validate(); }));
  return Attempt([&] { return graph.build_operation_graph(handle); });
}

std::vector<fe::NumericalNote_t> BarredNotes(const LibraryCall& call) {
  using enum fe::NumericalNote_t;
  const auto* conv = std::get_if<ConvCall>(&call);
  if (conv == nullptr) return {};
  std::vector notes = {DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION};
  // On floats, a tensor core means tf32.
  if (conv->x.element == Element::kF32 && !conv->allows_tf32) notes.push_back(TENSOR_CORE);
  if (!conv->allows_winograd) notes.insert(notes.end(), {WINOGRAD, FFT});
  return notes;
}

class Cudnn : public Library {
 public:
  // It has a handle or a description.
  Cudnn(std::shared_ptr<cudnnContext> handle, std::shared_ptr<fe::DeviceProperties> description,
        int compute_capability, bool may_compile)
      : handle_(std::move(handle)),
        description_(std::move(description)),
        compute_capability_(compute_capability),
        may_compile_(may_compile) {}

  std::string version() const override {
    return "cuDNN " + fe::detail::get_backend_version_string();
  }

  EngineList Engines(const LibraryCall& call, const StoredEngine& only) override {
    EngineList list;
    if (!only.plan.empty()) {
      if (absl::StatusOr<Engine> loaded = Load(call, only); loaded.ok()) return {{*loaded}};
    }
    if (const absl::Status status = Build(call, only.name, list); !status.ok())
      list.failures.emplace_back(status.message());
    return list;
  }

 private:
  using SharedGraph = std::shared_ptr<CallGraph>;

  absl::StatusOr<SharedGraph> GraphOf(const LibraryCall& call) const {
    SharedGraph graph =
        std::visit(Overloaded{[](const MatMulCall&) { return SharedGraph(); },
                              [](const auto& typed) { return std::make_shared<CallGraph>(typed); }},
                   call);
    if (graph == nullptr) return Unsupported("a matmul is cuBLASLt's");
    graph->set_sm_version(compute_capability_);
    graph->set_device_properties(description_);
    RETURN_IF_ERROR(Finalize(*graph, handle_.get()));
    return graph;
  }

  // For a plan that is built.
  absl::StatusOr<Engine> EngineAt(const SharedGraph& graph, int64_t index,
                                  const std::string& name) const {
    Engine engine{name};
    RETURN_IF_ERROR(Attempt(
        [&] { return graph->get_workspace_size_plan_at_index(index, engine.workspace_bytes); }));
    engine.enqueue = [handle = handle_, graph, index](const Arguments& arguments) {
      std::unordered_map<int64_t, void*> pointers;
      for (int argument : graph->arguments()) pointers[argument + 1] = arguments[argument].data;
      return Attempt([&] {
        return graph->execute_plan_at_index(handle.get(), pointers, arguments[kWorkspace].data,
                                            index);
      });
    };
    return engine;
  }

  absl::StatusOr<Engine> Load(const LibraryCall& call, const StoredEngine& stored) const {
    ASSIGN_OR_RETURN(const SharedGraph graph, GraphOf(call));
    RETURN_IF_ERROR(Attempt([&] { return graph->LoadPlan(handle_.get(), stored.plan); }));
    return EngineAt(graph, 0, stored.name);
  }

  // Empty if cuDNN cannot serialize it, and then the engine is compiled again when it is wanted.
  static std::string PlanOf(const CallGraph& graph, int64_t index) {
    try {
      return graph.SerializedPlan(index);
    } catch (const std::exception&) {
      return "";
    }
  }

  absl::Status Build(const LibraryCall& call, std::string_view only, EngineList& list) const {
    ASSIGN_OR_RETURN(const SharedGraph graph, GraphOf(call));
    RETURN_IF_ERROR(Attempt([&] {
      return graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    }));
    graph->deselect_workspace_greater_than(kMaxWorkspaceBytes);
    const std::vector<fe::NumericalNote_t> barred = BarredNotes(call);
    std::set<std::string> seen;
    size_t compilations = 0;
    for (int64_t index = 0;
         index < graph->get_execution_plan_count() && list.engines.size() < kEnginesTried;
         ++index) {
      std::string name;
      RETURN_IF_ERROR(Attempt([&] { return graph->get_plan_name_at_index(index, name); }));
      if ((!only.empty() && name != only) || !seen.insert(name).second ||
          std::ranges::any_of(barred, [&](auto note) { return graph->Has(index, note); }))
        continue;
      const bool compiles = graph->Has(index, fe::BehaviorNote_t::RUNTIME_COMPILATION);
      if (compiles &&
          (list.engines.size() > kLastRankToCompile || ++compilations > kCompiledEnginesTried))
        continue;
      const bool uses_tensor_cores = graph->Has(index, fe::NumericalNote_t::TENSOR_CORE);
      if (compiles && !may_compile_) {
        list.engines.push_back({.name = name,
                                .uses_tensor_cores = uses_tensor_cores,
                                .serialize = [] { return std::string(); }});
        continue;
      }
      if (const absl::Status built = Attempt([&] { return graph->build_plan_at_index(index); });
          !built.ok()) {
        list.failures.push_back(absl::StrCat(name, ": ", built.message()));
        continue;
      }
      ASSIGN_OR_RETURN(Engine engine, EngineAt(graph, index, name));
      engine.uses_tensor_cores = uses_tensor_cores;
      if (compiles) engine.serialize = [graph, index] { return PlanOf(*graph, index); };
      list.engines.push_back(std::move(engine));
    }
    return absl::OkStatus();
  }

  std::shared_ptr<cudnnContext> handle_;
  std::shared_ptr<fe::DeviceProperties> description_;
  int compute_capability_;
  bool may_compile_;
};

}  // namespace

absl::Status LoadCudnn() {
  static void* const library = fe::cudnn_dlhandle = dlopen("libcudnn.so.9", RTLD_NOW);
  return library != nullptr ? absl::OkStatus()
                            : absl::UnavailableError("libcudnn.so.9 is not on the library path");
}

absl::Status CheckDescriptors(const ConvCall& call) {
  CallGraph graph(call);
  return Finalize(graph, nullptr);
}

absl::StatusOr<std::unique_ptr<Library>> OpenCudnn(cudaStream_t stream, int compute_capability) {
  const auto check = [](cudnnStatus_t status) {
    return status == CUDNN_STATUS_SUCCESS ? absl::OkStatus()
                                          : absl::UnavailableError(absl::StrCat(
                                                "cuDNN: ", fe::detail::get_error_string(status)));
  };
  try {
    cudnnHandle_t handle = nullptr;
    RETURN_IF_ERROR(check(fe::detail::create_handle(&handle)));
    const std::shared_ptr<cudnnContext> owned(handle, fe::detail::destroy_handle);
    RETURN_IF_ERROR(check(fe::detail::set_stream(handle, stream)));
    return std::make_unique<Cudnn>(owned, nullptr, compute_capability, /*may_compile=*/true);
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrCat("cuDNN: ", error.what()));
  }
}

absl::StatusOr<std::unique_ptr<Library>> OpenCudnnWithoutCard(std::string_view description,
                                                              int compute_capability,
                                                              bool compiles) {
  const auto properties = std::make_shared<fe::DeviceProperties>();
  RETURN_IF_ERROR(
      Attempt([&] { return properties->deserialize({description.begin(), description.end()}); }));
  return std::make_unique<Cudnn>(nullptr, properties, compute_capability, compiles);
}

}  // namespace grapnel::cuda::nvidia
