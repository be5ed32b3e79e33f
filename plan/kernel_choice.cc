#include "plan/kernel_choice.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace grapnel {

std::string KernelChoice::Name() const {
#define GRAPNEL_KERNEL_NAME(id, name, ...) name,
  static constexpr std::array kNames = {GRAPNEL_KERNELS(GRAPNEL_KERNEL_NAME)};
#undef GRAPNEL_KERNEL_NAME
  std::string name = absl::StrCat(leaves_card ? "host: " : "", kNames[static_cast<size_t>(id)]);
  if (const auto* winograd = std::get_if<WinogradPlan>(blocking.get())) {
    const auto& [rows, columns] = winograd->tile();
    absl::StrAppend(&name, " F(", rows.outputs, "x", columns.outputs, ",", rows.taps, "x",
                    columns.taps, ")");
  }
  const bool names_bf16 = in_bf16 && (id == KernelId::kDirect || id == KernelId::kAttention);
  return absl::StrCat(name, names_bf16 ? " bf16" : "", converts ? ", converted" : "");
}

}  // namespace grapnel
