#include <cublasLt.h>
#include <dlfcn.h>

#include "base/status.h"
#include "kernels/cuda/nvidia/libraries.h"

// cuBLASLt is column-major, so a row-major a * b is computed as its transpose, b' * a'.

namespace grapnel::cuda::nvidia {
namespace {

void* LoadedLibrary() {
  static void* const library = dlopen("libcublasLt.so.13", RTLD_NOW);
  return library;
}

#define LT(function) \
  reinterpret_cast<decltype(&cublasLt##function)>(dlsym(LoadedLibrary(), "cublasLt" #function))

constexpr int kEnginesTried = 8;

absl::Status Check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cuBLASLt: ", LT(GetStatusString)(status)));
}

cudaDataType DataTypeOf(Element element) {
  if (element == Element::kI8) return CUDA_R_8I;
  if (element == Element::kI32) return CUDA_R_32I;
  if (element == Element::kF16) return CUDA_R_16F;
  return element == Element::kBF16 ? CUDA_R_16BF : CUDA_R_32F;
}

cublasLtEpilogue_t EpilogueOf(const LibraryEpilogue& epilogue) {
  if (epilogue.activation == UnaryKind::kRelu)
    return epilogue.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  if (epilogue.activation == UnaryKind::kGeluTanh)
    return epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// The descriptors of one call. They are plain structs, which need no destroying.
struct Descriptors {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, y;
  bool is_integer;  // Then alpha and beta are too.

  absl::Status Set(cublasLtMatmulDescAttributes_t attribute, auto value) {
    return Check(LT(MatmulDescSetAttribute)(&operation, attribute, static_cast<const void*>(&value),
                                            sizeof(value)));
  }

  static absl::Status Describe(cublasLtMatrixLayoutOpaque_t& layout, const MatMulCall& call,
                               Element element, int64_t rows, int64_t columns, bool transposed,
                               int64_t stride) {
    if (transposed) std::swap(rows, columns);
    RETURN_IF_ERROR(Check(LT(MatrixLayoutInit_internal)(
        &layout, sizeof(layout), DataTypeOf(element), columns, rows, columns)));
    if (call.batch == 1) return absl::OkStatus();
    const auto batch = static_cast<int32_t>(call.batch);
    RETURN_IF_ERROR(Check(LT(MatrixLayoutSetAttribute)(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                       &batch, sizeof(batch))));
    return Check(LT(MatrixLayoutSetAttribute)(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                              &stride, sizeof(stride)));
  }

  absl::Status Describe(const MatMulCall& call) {
    const bool rounds = call.element == Element::kF32 && call.allows_tf32;
    const cublasComputeType_t of_reals = rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    is_integer = call.element == Element::kI8;
    RETURN_IF_ERROR(Check(LT(MatmulDescInit_internal)(&operation, sizeof(operation),
                                                      is_integer ? CUBLAS_COMPUTE_32I : of_reals,
                                                      is_integer ? CUDA_R_32I : CUDA_R_32F)));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, call.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSB, call.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueOf(call.epilogue)));
    RETURN_IF_ERROR(
        Describe(a, call, call.element, call.m, call.k, call.transpose_a, call.a_stride));
    RETURN_IF_ERROR(
        Describe(b, call, call.element, call.k, call.n, call.transpose_b, call.b_stride));
    return Describe(y, call, call.result_element, call.m, call.n, false, call.m * call.n);
  }
};

class CublasLt : public Library {
 public:
  CublasLt(cublasLtHandle_t handle, cudaStream_t stream)
      : handle_(handle, LT(Destroy)), stream_(stream) {}

  std::string version() const override { return absl::StrCat("cuBLASLt ", LT(GetVersion)()); }

  EngineList Engines(const LibraryCall& call, const StoredEngine& only) override {
    Descriptors described{};
    const absl::Status status = described.Describe(std::get<MatMulCall>(call));
    const absl::StatusOr<Suggestions> suggested = status.ok() ? Suggest(described) : status;
    if (!suggested.ok()) return {.failures = {std::string(suggested.status().message())}};
    EngineList list;
    int rank = 0;
    for (const cublasLtMatmulHeuristicResult_t& found : *suggested) {
      const std::string name = absl::StrCat("choice ", rank++);
      if (!only.name.empty() && name != only.name) continue;
      if (const absl::Status state = Check(found.state); !state.ok()) {
        list.failures.push_back(absl::StrCat(name, ": ", state.message()));
        continue;
      }
      const auto enqueue = [handle = handle_, stream = stream_, described,
                            found](const Arguments& arguments) mutable {
        if (arguments[kBias])
          RETURN_IF_ERROR(described.Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments[kBias].data));
        // The side input is the matrix C of a * b + beta * C.
        static constexpr float kReals[] = {0, 1};
        static constexpr int32_t kIntegers[] = {0, 1};
        const auto number = [&](bool is_one) -> const void* {
          if (described.is_integer) return &kIntegers[is_one];
          return &kReals[is_one];
        };
        const void *one = number(true), *beta = number(static_cast<bool>(arguments[kSide]));
        const void* side = arguments[arguments[kSide] ? kSide : kResult].data;
        return Check(LT(Matmul)(handle.get(), &described.operation, one, arguments[kSecond].data,
                                &described.b, arguments[kFirst].data, &described.a, beta, side,
                                &described.y, arguments[kResult].data, &described.y, &found.algo,
                                arguments[kWorkspace].data, found.workspaceSize, stream));
      };
      list.engines.push_back({name, static_cast<int64_t>(found.workspaceSize), enqueue});
    }
    return list;
  }

 private:
  using Suggestions = std::vector<cublasLtMatmulHeuristicResult_t>;

  absl::StatusOr<Suggestions> Suggest(Descriptors& described) const {
    cublasLtMatmulPreferenceOpaque_t preference;
    RETURN_IF_ERROR(Check(LT(MatmulPreferenceInit_internal)(&preference, sizeof(preference))));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      return Check(LT(MatmulPreferenceSetAttribute)(&preference, attribute, &value, sizeof(value)));
    };
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{32} << 20));
    // Partial sums stay in fp32.
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
    // The arena aligns to less than the 256 bytes that are assumed.
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      RETURN_IF_ERROR(prefer(operand, uint32_t{16}));
    }
    Suggestions found(kEnginesTried);
    int count = 0;
    RETURN_IF_ERROR(Check(LT(MatmulAlgoGetHeuristic)(
        handle_.get(), &described.operation, &described.b, &described.a, &described.y, &described.y,
        &preference, kEnginesTried, found.data(), &count)));
    found.resize(count);
    return found;
  }

  std::shared_ptr<cublasLtContext> handle_;
  cudaStream_t stream_;
};

}  // namespace

absl::Status LoadCublasLt() {
  return LoadedLibrary() != nullptr
             ? absl::OkStatus()
             : absl::UnavailableError("libcublasLt.so.13 is not on the library path");
}

absl::StatusOr<std::unique_ptr<Library>> OpenCublasLt(cudaStream_t stream) {
  cublasLtHandle_t handle = nullptr;
  RETURN_IF_ERROR(Check(LT(Create)(&handle)));
  return std::make_unique<CublasLt>(handle, stream);
}

}  // namespace grapnel::cuda::nvidia
