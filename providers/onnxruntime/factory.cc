// What ONNX Runtime finds when it loads the library: a factory that offers a provider for the CPU.

#include <memory>
#include <string>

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
    CreateEp = NewProvider;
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
    *offered_count = 0;
    for (size_t i = 0; i < device_count && most_offered > 0; ++i) {
      if (Ort::GetApi().HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
      *offered_count = 1;
      return Ort::GetApi().GetEpApi()->CreateEpDevice(self, devices[i], nullptr, nullptr, offered);
    }
    return nullptr;
  }

  static OrtStatus* NewProvider(OrtEpFactory* self, const OrtHardwareDevice* const* /*devices*/,
                                const OrtKeyValuePairs* const* /*metadata*/, size_t /*count*/,
                                const OrtSessionOptions* options, const OrtLogger* logger,
                                OrtEp** made) noexcept {
    const bool has_sound_bodies = static_cast<Factory*>(self)->has_sound_bodies_;
    return AsOrtStatus(
        [&] { *made = std::make_unique<Provider>(*options, *logger, has_sound_bodies).release(); });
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
