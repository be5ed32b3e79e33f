channels: [conda-forge, nodefaults]
dependencies:
  # Build. Bazel 7.7.1 is the newest that builds offline from a WORKSPACE, and its package fixes
  # the Protobuf and Abseil versions.
  - bazel=7.7.1
  - openjdk=21.0.10
  - gxx=14.3.0
  - binutils=2.46.1
  - lld=21.1.8
  # Libraries
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - libboost-headers=1.90.0
  - onednn=3.13.4=threadpool_*
  - tbb-devel=2023.1.0
  - libhwy=1.3.0
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - libzip=1.12.1
  - cpu_features=0.9.0
  - onnxruntime-cpp=1.24.2=*_cpu  # The provider is built against the oldest version that it serves.
  - gtest=1.17.0
  - gmock=1.17.0
  # Installing, the wheel, and their tests
  - patchelf=0.19.2
  - nanobind=2.12.0
  - cmake=4.4.4
  - pkg-config=0.29.2
  # Linters
  - buildifier=8.5.1
  - clang-format=22.1.0
  - clang-tools=22.1.0  # The first to skip library headers, which makes linting four times as fast.
  - clang-22=22.1.0  # builtin headers for clang-tidy
  - ruff=0.16.9
  # Fuzzing
  - compiler-rt=22.1.0
  # Benchmarks and the comparison with TensorFlow
  - python=3.11
  - pip
