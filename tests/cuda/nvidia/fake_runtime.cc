#include <cuda_runtime_api.h>

// cuDNN's frontend asks libcudart for the card before it describes attention. This stands in for
// that library, and answers as an H100 would.

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {};
  prop->major = 9;
  return cudaSuccess;
}
