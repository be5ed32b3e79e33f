// What ONNX Runtime finds when it loads the library: a factory that offers a provider for the CPU.

#include <algorithm>
#include <span>

#include "providers/onnxruntime/provider.h"

namespace grapnel::provider {
namespace {

class Factory : public OrtEpFactory {
 public:
  explicit Factory(bool has_sound_bodies) : OrtEpFactory{}, has_sound_bodies_(has_sound_bodies) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return kName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Grapnel"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return grapnel_version(); };
    GetSupportedDevices = OfferCpu;
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                  const OrtLogger* logger, OrtEp** made) noexcept {
      return AsOrtStatus([&] {
        *made = new Provider(*options, *logger, static_cast<Factory*>(self)->has_sound_bodies_);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* made) noexcept { delete static_cast<Provider*>(made); };

    // Tensors lie in ordinary memory, so it has no allocator, transfers or streams of its own.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept { return GiveNone(allocator); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return GiveNone(transfer);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

 private:
  static OrtStatus* GiveNone(auto** result) {
    *result = nullptr;
    return nullptr;
  }

  static OrtStatus* OfferCpu(OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                             size_t device_count, OrtEpDevice** offered, size_t most_offered,
                             size_t* offered_count) noexcept {
    const std::span all(devices, device_count);
    const auto cpu =
        std::ranges::find(all, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
    *offered_count = cpu != all.end() && most_offered > 0 ? 1 : 0;
    if (*offered_count == 0) return nullptr;
    return Ort::GetEpApi().CreateEpDevice(self, *cpu, nullptr, nullptr, offered);
  }

  bool has_sound_bodies_;
};

// The minor number of a version such as "1.24.2".
uint32_t ReleaseOf(const std::string& version) {
  return std::stoi(version.substr(version.find('.') + 1));
}

}  // namespace

extern "C" {

OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories,
                             size_t /*most_factories*/, size_t* factory_count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Grapnel needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  return AsOrtStatus([&] {
    factories[0] = new Factory(ReleaseOf(base->GetVersionString()) >= kFirstReleaseWithSoundBodies);
    *factory_count = 1;
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}

}  // extern "C"
}  // namespace grapnel::provider
