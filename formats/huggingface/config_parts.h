#ifndef GRAPNEL_FORMATS_HUGGINGFACE_CONFIG_PARTS_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_CONFIG_PARTS_H_

#include "formats/huggingface/architecture.h"
#include "formats/huggingface/config_fields.h"

// The two parts of a config that all families spell alike.

namespace grapnel::huggingface {

// Sets the frequencies for rows of `depth` numbers and their scale, and corrects latent attention's
// scales. `theta` and `scaling` are the family's defaults.
void ReadRotary(ConfigFields& config, Architecture& model, int64_t depth, double theta,
                const Json& scaling = Json::object());

// From quantization_config.
Storage ReadStorage(ConfigFields& config, bool has_experts);

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_CONFIG_PARTS_H_
