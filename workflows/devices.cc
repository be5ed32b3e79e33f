#include "workflows/devices.h"

#include <unistd.h>

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "costs/devices/cards.h"
#include "costs/devices/core_rates.h"
#include "costs/profiles/profile.h"

namespace grapnel {
namespace {

absl::StatusOr<Profile> ReadProfile(const std::string& path) {
  constexpr size_t kMaxBytes = 64 << 20;
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  if (bytes.view.size() > kMaxBytes)
    return Invalid(Printable(path), ": not a profile: it exceeds 64 MiB");
  ASSIGN_OR_RETURN(Profile profile, Within(ParseProfile(bytes.view), Printable(path)));
  RETURN_IF_ERROR(Within(CheckCardIsComplete(profile, bytes.view), Printable(path)));
  FillInLinks(profile);
  return profile;
}

// The one for the nearest thread count. Empty if there is none.
std::string FindHostProfile(const std::string& folder, int threads) {
  const int most = std::max(threads, AvailableThreads());
  for (int gap = 0; gap < most && !folder.empty(); ++gap) {
    for (const int count : {threads - gap, threads + gap}) {
      if (std::error_code ignored; std::filesystem::exists(HostProfilePath(folder, count), ignored))
        return HostProfilePath(folder, count);
    }
  }
  return "";
}

// The rates that an earlier price measured, or new ones that are then kept. Where they cannot be
// kept they are not measured either, since each price would then differ from the last.
CoreRates HostRates(const DeviceRequest& request) {
  const std::string path = request.cache_folder + "/host.json";
  const auto kept = [&]() -> std::optional<CoreRates> {
    const absl::StatusOr<Profile> profile = ReadProfile(path);
    const Cpu* cpu = profile.ok() ? std::get_if<Cpu>(&profile->hardware) : nullptr;
    return cpu != nullptr && IsThisHost(*cpu) ? cpu->rates : std::nullopt;
  };
  const CoreRates typical = TypicalRates(HostCpu(1));
  if (request.cache_folder.empty()) return typical;
  if (const std::optional<CoreRates> rates = kept()) return *rates;
  if (!request.is_for_prices) return typical;
  std::error_code ignored;
  std::filesystem::create_directories(request.cache_folder, ignored);
  if (access(request.cache_folder.c_str(), W_OK) != 0) return typical;
  const CoreRates measured = MeasureCoreRates();
  // Another process may have measured them meanwhile, and priced with its own.
  if (const std::optional<CoreRates> rates = kept()) return *rates;
  const absl::StatusOr<std::string> text = PrintProfile({HostCpu(1, measured)});
  return text.ok() && WriteFiles({{path, absl::Cord(*text)}}).ok() ? measured : typical;
}

// `host` is set to price this host, whatever the profile was measured on.
absl::StatusOr<Device> CpuDevice(Profile& profile, const std::optional<Cpu>& host, int threads,
                                 const SessionOptions& session, Notes& notes) {
  Cpu& measured = std::get<Cpu>(profile.hardware);
  const bool runs_here = host.has_value(), is_this_cpu = IsThisHost(measured);
  Cpu priced = host && !is_this_cpu ? *host : measured;
  priced.threads = threads;
  if (host) priced.memory_bytes = host->memory_bytes;
  if (!priced.rates) priced.rates = host ? host->rates : TypicalRates(priced);
  if (measured.rates) measured.rates = priced.rates;
  if (session.precision != Precision::kFp32 && session.precision != Precision::kInt8 &&
      (session.precision != Precision::kBf16 || !priced.has_bf16))
    return Invalid("this CPU has no ", NameOf(session.precision));
  Device device = session.DeviceOn(priced);
  device.cpu = priced;
  const auto flag = [&](bool differs, const auto&... why) {
    if (differs)
      notes.push_back(
          absl::StrCat("the profile was measured ", why...,
                       ", so its times are extrapolated; run `grapnel calibrate` again"));
    device.profile_fits &= !differs;
  };
  flag(runs_here && !is_this_cpu, "on another CPU (", Printable(measured.model), ")");
  flag(threads != measured.threads, "on ", measured.threads, " threads and not ", threads);
  flag(profile.kernel_version != CpuKernelVersion(), "with another kernel version");
  if (!runs_here && !is_this_cpu)
    notes.push_back(absl::StrCat("the prices are for another CPU than this host's: ",
                                 Printable(measured.model)));
  return device;
}

absl::StatusOr<Device> CardDevice(const Card& card, Runtime runtime,
                                  const SessionOptions& session) {
  if (RateOf(card, session.precision) == 0)
    return Invalid("the ", card.model, " has no tensor cores for ", NameOf(session.precision));
  Device device = DeviceOf(card, session.precision);
  device.uses_winograd = session.winograd;
  device.runtime = runtime;
  return device;
}

}  // namespace

std::string CacheFolder() {
  const char *cache = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
  if (cache != nullptr && *cache != '\0') return absl::StrCat(cache, "/grapnel");
  return home != nullptr ? absl::StrCat(home, "/.cache/grapnel") : "";
}

std::string DeviceNames() {
  std::string names = "cpu";
  for (const auto& [name, card] : KnownCards()) absl::StrAppend(&names, ", ", name);
  return names + ", or a profile's path";
}

absl::Status CheckDeviceName(const std::string& name) {
  std::error_code ignored;
  if (name == "cpu" || KnownCards().contains(absl::AsciiStrToLower(name)) ||
      name.find_first_of("./") != std::string::npos || std::filesystem::exists(name, ignored))
    return absl::OkStatus();
  std::vector<std::string> known = {"cpu"};
  for (const auto& [card_name, card] : KnownCards()) known.push_back(card_name);
  return Invalid(Quoted(name), " is not ", DeviceNames(), DidYouMean(name, known));
}

absl::Status ChooseBackend(std::string_view name, SessionOptions& session) {
  const std::string lower = absl::AsciiStrToLower(name);
  std::string_view number = lower;
  int card = 0;
  const bool is_numbered =
      absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &card) && card >= 0;
  const std::optional<BackendKind> backend =
      is_numbered ? BackendKind::kCuda : EnumNamed<BackendKind>(lower);
  if (!backend) return Invalid(Quoted(name), " is not one of cpu, reference, cuda, cuda:N");
  session.backend = *backend, session.card = card;
  return absl::OkStatus();
}

absl::Status CheckPrecision(const SessionOptions& session) {
  if (session.precision == Precision::kInt8 && session.backend == BackendKind::kCpu)
    return absl::OkStatus();
  if (session.precision > Precision::kBf16)
    return Invalid(NameOf(session.precision), " can only be priced, on a card that --device names");
  const bool is_bf16 = session.precision == Precision::kBf16;
  if (session.precision == Precision::kFp32 || session.backend == BackendKind::kCuda ||
      (is_bf16 && session.backend == BackendKind::kCpu && session.own_convolutions &&
       HostCpu(1).has_bf16))
    return absl::OkStatus();
  return Invalid(NameOf(session.precision), " needs a GPU",
                 is_bf16 ? ", or our own convolutions on a CPU with AVX512-BF16" : "");
}

std::string HostProfilePath(const std::string& cache_folder, int threads) {
  return absl::StrCat(cache_folder, "/cpu-", threads, ".json");
}

absl::StatusOr<Device> OpenDevice(const DeviceRequest& request, const SessionOptions& session,
                                  Notes& notes) {
  RETURN_IF_ERROR(Within(CheckDeviceName(request.name), "device"));
  const bool runs_here = request.name == "cpu";
  const absl::Status on_cpu =
      request.runtime == Runtime::kFused || request.runtime == Runtime::kGrapnel
          ? absl::OkStatus()
          : Invalid("the ", NameOf(request.runtime),
                    " runtime needs a card; a CPU is priced on Grapnel's own kernels");
  if (runs_here) RETURN_IF_ERROR(on_cpu);
  if (runs_here && session.precision == Precision::kInt8)
    notes.emplace_back(
        "on a CPU, int8 applies only to matmuls whose weights are already quantized, as by "
        "`grapnel quantize`");
  const std::string path =
      runs_here ? FindHostProfile(request.cache_folder, session.threads) : request.name;
  if (runs_here && session.backend != BackendKind::kCpu) return session.device();
  const std::optional<Cpu> host =
      runs_here ? std::optional(HostCpu(session.threads, HostRates(request))) : std::nullopt;
  if (path.empty()) {
    Device device = session.device();
    device.cpu = host;
    return device;
  }
  const std::string card_name = absl::AsciiStrToLower(path);
  ASSIGN_OR_RETURN(Profile profile, KnownCards().contains(card_name) ? BuiltInProfile(card_name)
                                                                     : ReadProfile(path));
  const Cpu* cpu = std::get_if<Cpu>(&profile.hardware);
  if (cpu != nullptr) RETURN_IF_ERROR(on_cpu);
  if (cpu == nullptr && runs_here) return Invalid(Printable(path), ": field cpu is missing");
  if (cpu == nullptr && std::get<Card>(profile.hardware).compute_capability == 0)
    notes.push_back(absl::StrCat(Printable(path),
                                 " is of version 1, without compute_capability, "
                                 "so what it did not measure is priced as on the oldest cards"));
  ASSIGN_OR_RETURN(
      Device device,
      Within(cpu != nullptr
                 ? CpuDevice(profile, host,
                             runs_here || request.threads_given ? session.threads : cpu->threads,
                             session, notes)
                 : CardDevice(std::get<Card>(profile.hardware), request.runtime, session),
             Printable(path)));
  device.profile = std::make_shared<Profile>(std::move(profile));
  return device;
}

absl::StatusOr<std::vector<Device>> OpenDevices(const std::vector<std::string>& names,
                                                DeviceRequest common, const SessionOptions& session,
                                                int64_t max_bytes, Notes& notes) {
  std::vector<Device> devices;
  for (const std::string& name : names) {
    common.name = name;
    ASSIGN_OR_RETURN(devices.emplace_back(), OpenDevice(common, session, notes));
    devices.back().memory_bytes = std::min(devices.back().memory_bytes, max_bytes);
  }
  return devices;
}

absl::Status UseCalibration(const DeviceRequest& request, SessionOptions& session, Notes& notes,
                            bool for_prices) {
  if (session.backend != BackendKind::kCpu) return absl::OkStatus();
  ASSIGN_OR_RETURN(session.priced_as,
                   OpenDevice({.cache_folder = request.cache_folder, .is_for_prices = for_prices},
                              session, notes));
  return absl::OkStatus();
}

}  // namespace grapnel
