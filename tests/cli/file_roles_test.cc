#include <filesystem>

#include "tests/cli/command.h"

namespace grapnel::testing {
namespace {

TEST(FileRoles, NoOtherOutputMayNameTheModel) {
  const std::string model = Saved("x = f32[2]; y = neg(x); y"), before = Contents(model);
  const std::string link = Scratch("link_to_model"), out = Scratch("roles.pb");
  std::filesystem::create_symlink(model, link);
  for (const std::string& path : {model, link, Scratch("./model.pb")}) {
    for (const std::string& command :
         {"cost --report " + path, "cost --trace " + path, "cost --cost-graph " + path,
          "bench --report " + path, "place --device cpu --trace " + path, "run --fetch y=" + path,
          absl::StrCat("optimize -o ", out, " --report ", path)}) {
      const Outcome refused = Grapnel(command, model);
      EXPECT_EQ(refused.status, 1) << command;
      EXPECT_THAT(refused.err, HasSubstr("would write over the model"));
    }
  }
  EXPECT_EQ(Contents(model), before);
  EXPECT_EQ(Grapnel("optimize", model, "-o", link).status, 0);
}

TEST(FileRoles, AFoldersConfigIsPartOfItsModel) {
  const std::string folder = Scratch("roles_decoder");
  std::filesystem::copy("tests/cli/small_decoder", folder);
  const std::string cost = "cost --dim sequence=1 --device l4 " + folder;
  EXPECT_THAT(Grapnel(cost, "--report", folder + "/config.json").err,
              HasSubstr("would write over the model"));
  EXPECT_EQ(Grapnel(cost, "--report", folder + "/cost.html").status, 0);
}

TEST(FileRoles, NoFileIsWrittenTwiceOrOverAFeed) {
  const std::string model = Saved("x = f32[2]; y = neg(x); y"), file = Scratch("roles.npy");
  EXPECT_THAT(Grapnel("optimize", model, "-o", file, "--report", file).err, HasSubstr("--report"));
  EXPECT_THAT(Grapnel("cost", model, "--trace", file, "--cost-graph", file).err,
              HasSubstr("would write over"));
  EXPECT_FALSE(std::filesystem::exists(file));
  ASSERT_EQ(Grapnel("run", model, "--fetch y=" + file).status, 0);
  EXPECT_THAT(Grapnel("run", model, "--feed x=" + file, "--fetch y=" + file).err,
              HasSubstr("would write over a file of --feed"));
}

}  // namespace
}  // namespace grapnel::testing
