// Runs a model that has one f32 input in ONNX Runtime, with Grapnel as its execution provider. The
// program links only ONNX Runtime, which loads Grapnel.
//
//   cc onnxruntime.c -I$ONNXRUNTIME/include -L$ONNXRUNTIME/lib -lonnxruntime -o onnxruntime
//   ./onnxruntime $PREFIX/lib/libgrapnel_onnxruntime.so MODEL REPORT.json

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi* api;

static void fail(const char* message) {
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void check(const OrtStatus* status) {
  if (status != NULL) fail(api->GetErrorMessage(status));
}

// All that a program needs to add. The report lists the nodes that Grapnel takes and leaves.
static void add_grapnel(OrtEnv* env, OrtSessionOptions* options, const char* library,
                        const char* report) {
  const char* name = "GrapnelExecutionProvider";
  check(api->RegisterExecutionProviderLibrary(env, name, library));
  const OrtEpDevice* const* devices = NULL;
  size_t count = 0, i = 0;
  check(api->GetEpDevices(env, &devices, &count));
  while (i < count && strcmp(api->EpDevice_EpName(devices[i]), name) != 0) ++i;
  if (i == count) fail("the provider offers no device");
  const char* keys[] = {"threads", "report"};
  const char* values[] = {"2", report};
  check(api->SetIntraOpNumThreads(options, 2));
  check(
      api->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, keys, values, 2));
}

static float* elements_of(OrtValue* tensor, size_t* count) {
  void* data = NULL;
  check(api->GetTensorSizeInBytes(tensor, count));
  *count /= sizeof(float);
  check(api->GetTensorMutableData(tensor, &data));
  return data;
}

// Of the first input's shape, with 1 for each size that the model leaves open.
static OrtValue* new_input(const OrtSession* session, OrtAllocator* allocator) {
  enum { kMaxRank = 8 };
  OrtTypeInfo* type = NULL;
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  size_t rank = 0;
  int64_t sizes[kMaxRank];
  check(api->SessionGetInputTypeInfo(session, 0, &type));
  check(api->CastTypeInfoToTensorInfo(type, &tensor));
  if (tensor == NULL) fail("the input is not a tensor");
  check(api->GetDimensionsCount(tensor, &rank));
  if (rank > kMaxRank) fail("the input has too many axes");
  check(api->GetDimensions(tensor, sizes, rank));
  api->ReleaseTypeInfo(type);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (sizes[axis] < 0) sizes[axis] = 1;
  }
  OrtValue* input = NULL;
  check(api->CreateTensorAsOrtValue(allocator, sizes, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                    &input));
  return input;
}

int main(int argc, char** argv) {
  if (argc != 4) fail("usage: onnxruntime PROVIDER MODEL REPORT");
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (api == NULL) fail("this ONNX Runtime is older than its headers");
  OrtEnv* env = NULL;
  OrtSessionOptions* options = NULL;
  OrtSession* session = NULL;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
  check(api->CreateSessionOptions(&options));
  add_grapnel(env, options, argv[1], argv[3]);
  check(api->CreateSession(env, argv[2], options, &session));

  OrtAllocator* allocator = NULL;
  char *input_name = NULL, *output_name = NULL;
  check(api->GetAllocatorWithDefaultOptions(&allocator));
  check(api->SessionGetInputName(session, 0, allocator, &input_name));
  check(api->SessionGetOutputName(session, 0, allocator, &output_name));
  OrtValue *input = new_input(session, allocator), *output = NULL;
  size_t count = 0;
  float* fed = elements_of(input, &count);
  for (size_t i = 0; i < count; ++i) fed[i] = (float)(i % 7);
  check(api->Run(session, NULL, (const char* const*)&input_name, (const OrtValue* const*)&input, 1,
                 (const char* const*)&output_name, 1, &output));
  const float* fetched = elements_of(output, &count);
  if (count > 0) printf("%s begins with %g\n", output_name, fetched[0]);

  allocator->Free(allocator, input_name);
  allocator->Free(allocator, output_name);
  api->ReleaseValue(input);
  api->ReleaseValue(output);
  api->ReleaseSession(session);
  api->ReleaseSessionOptions(options);
  api->ReleaseEnv(env);
  return 0;
}
