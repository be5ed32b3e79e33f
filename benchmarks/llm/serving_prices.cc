// Prices the steps of each deployment that its input lists, for serving_accuracy.py. A line is
//
//   "CONFIG.json" CARD PRECISION SERVER LAYOUT "FITS"
//
// and is answered by a line of serving_engines.h. FITS is empty for the card as it is built in.
// Otherwise it is a profile whose fits replace the card's own.

#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>

#include "base/enum_names.h"
#include "base/file.h"
#include "base/status.h"
#include "benchmarks/llm/serving_engines.h"
#include "costs/devices/cards.h"
#include "serving/capacity.h"

namespace grapnel::serving {
namespace {

absl::StatusOr<Profile> ProfileOf(const std::string& card, const std::string& fits_path) {
  if (!KnownCards().contains(card)) return Invalid("no card is called ", card);
  if (fits_path.empty()) return BuiltInProfile(card);
  ASSIGN_OR_RETURN(const SharedBytes text, MapFile(fits_path));
  ASSIGN_OR_RETURN(Profile profile, ParseProfile(text.view));
  profile.hardware = KnownCards().at(card);
  return profile;
}

class LinePricer {
 public:
  absl::StatusOr<Engine> Price(const std::string& line) {
    std::string config, card, precision, server, layout, fits;
    std::istringstream(line) >> std::quoted(config) >> card >> precision >> server >> layout >>
        std::quoted(fits);
    // The lines of one model come together.
    if (config != config_) {
      ASSIGN_OR_RETURN(const SharedBytes text, MapFile(config));
      ASSIGN_OR_RETURN(auto architecture, huggingface::Architecture::Parse(text.view));
      model_.emplace(std::move(architecture));
      config_ = config;
    }
    std::shared_ptr<const Profile>& profile = profiles_[card + fits];
    if (!profile) {
      ASSIGN_OR_RETURN(Profile read, ProfileOf(card, fits));
      profile = std::make_shared<Profile>(std::move(read));
    }
    Deployment deployment{
        .device = DeviceOf(KnownCards().at(card), EnumNamed<Precision>(precision).value()),
        .server = {EnumNamed<Server>(server).value()}};
    deployment.device.profile = profile;
    ASSIGN_OR_RETURN(const Parallelism parallel, Parallelism::Parse(layout));
    return model_->EngineOf(deployment, parallel, 1);
  }

 private:
  std::string config_;
  std::optional<ServedModel> model_;
  std::map<std::string, std::shared_ptr<const Profile>> profiles_;
};

}  // namespace
}  // namespace grapnel::serving

int main() {  // NOLINT(bugprone-exception-escape)
  grapnel::serving::LinePricer pricer;
  for (std::string line; std::getline(std::cin, line);) {
    const auto engine = pricer.Price(line);
    if (!engine.ok()) {
      std::cerr << "error: " << line << ": " << engine.status().message() << '\n';
      return 1;
    }
    grapnel::serving::WriteEngine(*engine, std::cout);
    std::cout << '\n';
  }
}
