#include "costs/profiles/profile.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/cpu/coefficients.h"
#include "costs/profiles/built_in_profiles.h"
#include "google/protobuf/json/json.h"
#include "proto/profile.pb.h"

namespace grapnel {
namespace {

constexpr int kVersion = 4;

// Keeps the first field that is out of range.
class Checker {
 public:
  template <typename Number>
  Number operator()(std::string_view field, Number value, double least, double most) {
    if (status.ok() && !(static_cast<double>(value) >= least && static_cast<double>(value) <= most))
      status =
          Invalid("field ", field, " is ", value, ", but must lie between ", least, " and ", most);
    return value;
  }
  absl::Status status;
};

CoreRates Read(const stored::CoreRates& rates, Checker& check) {
  return {check("cpu.rates.gflops", rates.gflops(), 1e-3, 1e6),
          check("cpu.rates.second_cache", rates.second_cache(), 1e-3, 1e6),
          check("cpu.rates.last_cache", rates.last_cache(), 1e-3, 1e6),
          check("cpu.rates.memory", rates.memory(), 1e-3, 1e6),
          check("cpu.rates.shared_memory", rates.shared_memory(), 1e-3, 1e6)};
}

Cpu Read(const stored::Cpu& cpu, Checker& check) {
  return {cpu.model(),
          Printable(cpu.vectors()),
          check("cpu.threads", cpu.threads(), 1, 1024),
          check("cpu.gigahertz", cpu.gigahertz(), 0.01, 100),
          check("cpu.lanes", cpu.lanes(), 1, 256),
          check("cpu.pipes", cpu.pipes(), 1, 64),
          cpu.fuses(),
          cpu.has_bf16(),
          check("cpu.second_cache_bytes", cpu.second_cache_bytes(), 1, 1e12),
          check("cpu.last_cache_bytes", cpu.last_cache_bytes(), 1, 1e12),
          check("cpu.memory_bytes", cpu.memory_bytes(), 1, 1e18),
          cpu.multiplies_bytes(),
          cpu.has_tiles(),
          cpu.has_rates() ? std::optional(Read(cpu.rates(), check)) : std::nullopt};
}

Links Read(const stored::Links& given, Checker& check) {
  Links links{.switched = given.switched()};
  const auto read = [&](std::string_view field, auto value, double least, double most, auto& to) {
    if (value != 0) to = check(absl::StrCat("card.links.", field), value, least, most);
  };
  read("cards_in_node", given.cards_in_node(), 1, 1e6, links.cards_in_node);
  read("gigabytes_per_second", given.gigabytes_per_second(), 1e-3, 1e9, links.gigabytes_per_second);
  read("latency_us", given.latency_us(), 1e-3, 1e6, links.latency_us);
  read("network_gigabytes_per_second", given.network_gigabytes_per_second(), 1e-3, 1e9,
       links.network_gigabytes_per_second);
  read("network_latency_us", given.network_latency_us(), 1e-3, 1e6, links.network_latency_us);
  return links;
}

Card Read(const stored::Card& card, Checker& check) {
  const auto rate = [&](std::string_view field, double value) {
    return value == 0 ? 0 : check(field, value, 1, 1e9);
  };
  return {Printable(card.model()),
          check("card.multiprocessors", card.multiprocessors(), 1, 1e6),
          check("card.fp32_gflops", card.fp32_gflops(), 1, 1e9),
          rate("card.tf32_gflops", card.tf32_gflops()),
          rate("card.fp16_gflops", card.fp16_gflops()),
          rate("card.bf16_gflops", card.bf16_gflops()),
          rate("card.int8_gflops", card.int8_gflops()),
          check("card.gigabytes_per_second", card.gigabytes_per_second(), 0.1, 1e9),
          check("card.cache_bytes", card.cache_bytes(), 1, 1e12),
          check("card.memory_bytes", card.memory_bytes(), 1, 1e18),
          rate("card.fp8_gflops", card.fp8_gflops()),
          check("card.compute_capability", card.compute_capability(), 0, 100),
          rate("card.watts", card.watts()),
          card.inline_ecc(),
          rate("card.fp4_gflops", card.fp4_gflops()),
          Read(card.links(), check)};
}

absl::StatusOr<Fit> Read(const stored::Fit& given) {
  Checker check;
  Fit fit;
  fit.samples = check("samples", given.samples(), 1, 1e12);
  fit.mean_error = check("mean_error", given.mean_error(), 0, 1e30);
  fit.low = check("low", given.low(), 0, 1);
  fit.high = check("high", given.high(), 1, 1e30);
  fit.level = given.level() == 0 ? 0 : check("level", given.level(), 1e-30, 1e30);
  fit.harness_us = check("harness_us", given.harness_us(), 0, 1e12);
  fit.shortest_us = check("shortest_us", given.shortest_us(), 0, 1e30);
  fit.borrowed = given.borrowed();
  const size_t trees = given.scales_size(),
               depth = check("depth", given.depth(), 0, Tree::kMaxDepth);
  RETURN_IF_ERROR(check.status);
  const auto length = [&](std::string_view field, size_t size, size_t least, size_t most) {
    if (check.status.ok() && (size < least || size > most))
      check.status = Invalid("field ", field, " has ", size, " entries, but needs ",
                             size < least ? least : most);
  };
  length("coefficients", given.coefficients_size(), 1, fit.coefficients.size());
  length("most", given.most_size(), given.least_size(), given.least_size());
  length("features", given.features().size(), trees * depth, trees * depth);
  length("thresholds", given.thresholds_size(), trees * depth, trees * depth);
  length("leaves", given.leaves().size(), trees << depth, trees << depth);
  const size_t cell_bytes = given.cells().size(), whole_cells = cell_bytes / sizeof(Likeness::Cell);
  length("cells", cell_bytes, 0, whole_cells * sizeof(Likeness::Cell));
  RETURN_IF_ERROR(check.status);
  for (size_t i = 0; i < cell_bytes; i += sizeof(Likeness::Cell))
    std::copy_n(given.cells().begin() + static_cast<int64_t>(i), sizeof(Likeness::Cell),
                fit.cells.emplace_back().begin());
  for (int i = 0; i < given.coefficients_size(); ++i)
    fit.coefficients[i] = check("coefficients", given.coefficients(i), 1e-30, 1e30);
  for (int i = 0; i < given.least_size(); ++i) {
    fit.least.push_back(check("least", given.least(i), 0, 1e38));
    fit.most.push_back(check("most", given.most(i), given.least(i), 1e38));
  }
  for (int i = 0, split = 0; i < given.scales_size(); ++i) {
    Tree& tree = fit.trees.emplace_back(
        Tree{.depth = given.depth(), .scale = check("scales", given.scales(i), 0, 1)});
    for (size_t level = 0; level < depth; ++level, ++split) {
      tree.features[level] = check("features", int{static_cast<uint8_t>(given.features()[split])},
                                   0, Tree::Features().size() - 1);
      tree.thresholds[level] = check("thresholds", given.thresholds(split), -1e38, 1e38);
    }
    std::copy_n(given.leaves().begin() + (int64_t{i} << depth), 1 << depth, tree.leaves.begin());
  }
  RETURN_IF_ERROR(check.status);
  return fit;
}

// Puts a CPU's coefficients in today's order. A term that the file does not name did not exist, so
// its time is in the other terms already.
void OrderCoefficients(const stored::Profile& given, Fit& fit) {
  const auto stored = fit.coefficients;
  const auto& names = given.coefficient_names();
  constexpr double kNothing = 1e-30;
  std::fill(fit.coefficients.begin() + (names.empty() ? kTileStarts : 0), fit.coefficients.end(),
            kNothing);
  for (int i = 0; i < std::min<int>(names.size(), stored.size()); ++i) {
    if (const auto known = EnumNamed<CpuCoefficient>(names[i]))
      fit.coefficients[*known] = stored[i];
  }
}

absl::StatusOr<Profile::Key> KeyOf(const auto& entry) {
  const std::optional kind = EnumNamed<KernelClass>(entry.kernels());
  const std::optional arithmetic = EnumNamed<Arithmetic>(entry.arithmetic());
  if (!kind) return Invalid("field kernels cannot be ", Quoted(entry.kernels()));
  if (!arithmetic) return Invalid("field arithmetic cannot be ", Quoted(entry.arithmetic()));
  return Profile::Key(*kind, *arithmetic);
}

absl::Status Read(const stored::Measurement& given, Profile& profile) {
  ASSIGN_OR_RETURN(const Profile::Key key, KeyOf(given));
  if (given.sizes_size() != 4)
    return Invalid("field sizes has ", given.sizes_size(), " entries, but needs 4");
  Checker check;
  const auto size = [&](int i) { return check("sizes", given.sizes(i), 0, 128); };
  profile.measurements[key].push_back({{size(0), {size(1), size(2), size(3)}, given.variant()},
                                       check("factor", given.factor(), 1e-6, 1e6)});
  return check.status;
}

void Write(const Cpu& cpu, stored::Profile& profile) {
  stored::Cpu& to = *profile.mutable_cpu();
  to.set_model(cpu.model);
  to.set_vectors(cpu.vectors);
  to.set_threads(cpu.threads);
  to.set_gigahertz(cpu.gigahertz);
  to.set_lanes(cpu.lanes);
  to.set_pipes(cpu.pipes);
  to.set_fuses(cpu.fuses);
  to.set_has_bf16(cpu.has_bf16);
  to.set_multiplies_bytes(cpu.multiplies_bytes);
  to.set_has_tiles(cpu.has_tiles);
  to.set_second_cache_bytes(cpu.second_cache_bytes);
  to.set_last_cache_bytes(cpu.last_cache_bytes);
  to.set_memory_bytes(cpu.memory_bytes);
  for (const std::string_view name : AllNames<CpuCoefficient>())
    profile.add_coefficient_names(name);
  if (!cpu.rates) return;
  stored::CoreRates& rates = *to.mutable_rates();
  rates.set_gflops(cpu.rates->gflops);
  rates.set_second_cache(cpu.rates->second_cache);
  rates.set_last_cache(cpu.rates->last_cache);
  rates.set_memory(cpu.rates->memory);
  rates.set_shared_memory(cpu.rates->shared_memory);
}

void Write(const Card& card, stored::Profile& profile) {
  stored::Card& to = *profile.mutable_card();
  to.set_model(card.model);
  to.set_multiprocessors(card.multiprocessors);
  to.set_fp32_gflops(card.fp32_gflops);
  to.set_tf32_gflops(card.tf32_gflops);
  to.set_fp16_gflops(card.fp16_gflops);
  to.set_bf16_gflops(card.bf16_gflops);
  to.set_int8_gflops(card.int8_gflops);
  to.set_gigabytes_per_second(card.gigabytes_per_second);
  to.set_cache_bytes(card.cache_bytes);
  to.set_memory_bytes(card.memory_bytes);
  to.set_fp8_gflops(card.fp8_gflops);
  to.set_compute_capability(card.compute_capability);
  to.set_watts(card.watts);
  to.set_inline_ecc(card.inline_ecc);
  to.set_fp4_gflops(card.fp4_gflops);
  if (card.links == Links()) return;
  stored::Links& links = *to.mutable_links();
  links.set_cards_in_node(card.links.cards_in_node);
  links.set_gigabytes_per_second(card.links.gigabytes_per_second);
  links.set_latency_us(card.links.latency_us);
  links.set_network_gigabytes_per_second(card.links.network_gigabytes_per_second);
  links.set_network_latency_us(card.links.network_latency_us);
  links.set_switched(card.links.switched);
}

void Write(const Fit& fit, stored::Fit& to) {
  to.set_samples(fit.samples);
  to.set_mean_error(static_cast<float>(fit.mean_error));
  to.set_low(static_cast<float>(fit.low));
  to.set_high(static_cast<float>(fit.high));
  to.set_level(static_cast<float>(fit.level));
  to.set_harness_us(static_cast<float>(fit.harness_us));
  to.set_shortest_us(static_cast<float>(fit.shortest_us));
  to.set_borrowed(fit.borrowed);
  to.mutable_least()->Assign(fit.least.begin(), fit.least.end());
  to.mutable_most()->Assign(fit.most.begin(), fit.most.end());
  for (const double coefficient : fit.coefficients)
    to.add_coefficients(static_cast<float>(coefficient));
  for (const Likeness::Cell& cell : fit.cells) to.mutable_cells()->append(cell.begin(), cell.end());
  for (const Tree& tree : fit.trees) {
    to.set_depth(tree.depth);
    to.add_scales(tree.scale);
    to.mutable_features()->append(tree.features.begin(), tree.features.begin() + tree.depth);
    to.mutable_thresholds()->Add(tree.thresholds.begin(), tree.thresholds.begin() + tree.depth);
    to.mutable_leaves()->append(tree.leaves.begin(), tree.leaves.begin() + (1 << tree.depth));
  }
}

// For a card, the oldest that can hold it.
int VersionOf(const Profile& profile) {
  const Card* card = std::get_if<Card>(&profile.hardware);
  if (card == nullptr) return kVersion;
  const auto has_fit = [&](auto test) { return std::ranges::any_of(profile.fits, test); };
  if (card->fp4_gflops > 0 || card->links != Links() || has_fit([](const auto& fit) {
        return fit.first.first >= KernelClass::kLinear || fit.first.second == Arithmetic::kFp4;
      }))
    return 3;
  const bool is_described =
      card->fp8_gflops > 0 || card->compute_capability > 0 || card->watts > 0 || card->inline_ecc;
  return is_described || has_fit([](const auto& fit) { return fit.second.level > 0; }) ? 2 : 1;
}

}  // namespace

absl::StatusOr<Profile> ParseProfile(std::string_view text) {
  stored::Profile given;
  // A later version may have other fields, so its number is read first.
  absl::Status status = google::protobuf::json::JsonStringToMessage(text, &given);
  if (!status.ok())
    google::protobuf::json::JsonStringToMessage(text, &given, {.ignore_unknown_fields = true})
        .IgnoreError();
  if (given.version() > kVersion)
    return Invalid("field version is ", given.version(), ", and this release reads up to ",
                   kVersion);
  if (!status.ok()) return Invalid("not a profile: ", Printable(status.message().substr(0, 300)));
  if (!given.has_cpu() && !given.has_card()) return Invalid("field cpu or card is missing");
  Checker check;
  check("version", given.version(), 1, kVersion);
  Profile profile{.credit = given.credit(),
                  .kernel_version = given.kernel_version(),
                  .repeatability = check("repeatability", given.repeatability(), 0, 1e3)};
  if (given.has_cpu()) profile.hardware = Read(given.cpu(), check);
  if (given.has_card()) profile.hardware = Read(given.card(), check);
  RETURN_IF_ERROR(check.status);
  for (int i = 0; i < given.fits_size(); ++i) {
    ASSIGN_OR_RETURN(const Profile::Key key, Within(KeyOf(given.fits(i)), "fits[", i, "]"));
    ASSIGN_OR_RETURN(profile.fits[key], Within(Read(given.fits(i)), "fits[", i, "]"));
    if (given.has_cpu()) OrderCoefficients(given, profile.fits[key]);
  }
  for (int i = 0; i < given.measurements_size(); ++i)
    RETURN_IF_ERROR(Within(Read(given.measurements(i), profile), "measurements[", i, "]"));
  return profile;
}

absl::StatusOr<std::string> PrintProfile(const Profile& profile) {
  stored::Profile to;
  to.set_version(VersionOf(profile));
  std::visit([&](const auto& hardware) { Write(hardware, to); }, profile.hardware);
  to.set_credit(profile.credit);
  to.set_kernel_version(profile.kernel_version);
  to.set_repeatability(profile.repeatability);
  for (const auto& [key, fit] : profile.fits) {
    stored::Fit& entry = *to.add_fits();
    entry.set_kernels(NameOf(key.first));
    entry.set_arithmetic(NameOf(key.second));
    Write(fit, entry);
    if (to.has_cpu()) entry.mutable_coefficients()->Truncate(kCpuCoefficientCount);
  }
  for (const auto& [key, measurements] : profile.measurements) {
    for (const auto& [likeness, factor] : measurements) {
      stored::Measurement& entry = *to.add_measurements();
      entry.set_kernels(NameOf(key.first));
      entry.set_arithmetic(NameOf(key.second));
      entry.add_sizes(likeness.extent);
      entry.mutable_sizes()->Add(likeness.shape.begin(), likeness.shape.end());
      entry.set_variant(likeness.variant);
      entry.set_factor(factor);
    }
  }
  std::string text;
  RETURN_IF_ERROR(
      google::protobuf::json::MessageToJsonString(to, &text, {.preserve_proto_field_names = true}));
  return text + "\n";
}

int CpuKernelVersion() { return HashOfCpuKernels(); }

const Profile::Fits& BuiltInCpuFits(int lanes) {
  const auto parsed = [](std::string_view name) {
    return new Profile::Fits(ParseProfile(BuiltInProfiles().at(name)).value().fits);
  };
  if (lanes == 16) {
    static const Profile::Fits* const wide = parsed("cpu-avx512");
    return *wide;
  }
  static const Profile::Fits* const narrow = parsed("cpu-avx2");
  return *narrow;
}

}  // namespace grapnel
