#include <filesystem>
#include <fstream>

#include "absl/strings/str_replace.h"
#include "formats/files.h"
#include "formats/huggingface/safetensors.h"
#include "tests/huggingface/tiny_decoders.h"

namespace grapnel::testing {
namespace {

std::string WithLength(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

std::string Safetensors(const TensorMap& tensors) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const size_t begin = data.size();
    data += tensor.bytes().view;
    header[name] = {
        {"dtype", "F32"}, {"shape", tensor.dims()}, {"data_offsets", {begin, data.size()}}};
  }
  return WithLength(header.dump(), data);
}

absl::StatusOr<huggingface::StoredTensors> StoredIn(const std::string& file) {
  return huggingface::ReadSafetensors(SharedBytes::FromCord(absl::Cord(file)));
}

class Folder : public ::testing::Test {
 protected:
  Folder() {
    std::filesystem::remove_all(folder_);
    std::filesystem::create_directories(folder_);
    Put("config.json", TinyConfig());
    for (const Node* node : graph_.NodesOf<op::Constant>()) {
      const op::Constant& constant = *node->As<op::Constant>();
      if (!constant.is_literal) weights_[node->name()] = constant.value;
    }
  }
  void Put(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
  }
  std::string Error() const { return std::string(ReadModel(folder_).status().message()); }
  std::string WhyItCannotRun() const {
    return ReadModel(folder_).value().graph.source.missing_weights;
  }

  const std::filesystem::path folder_ = ::testing::TempDir() + "/decoder";
  const Graph graph_ = RandomDecoder("{}");
  TensorMap weights_;
};

TEST_F(Folder, IsNamedByItselfItsConfigOrItsWeights) {
  Put("model.safetensors", Safetensors(weights_));
  for (const char* name : {"", "config.json", "model.safetensors"}) {
    EXPECT_EQ(ReferenceLogits(ReadModel(folder_ / name).value().graph, {3, 1}),
              ReferenceLogits(graph_, {3, 1}));
  }
  Put("other.json", TinyConfig());
  EXPECT_NE(ReadModel(folder_ / "other.json").value().graph.source.missing_weights, "");
}

TEST_F(Folder, HasShardsOnlyBesideItsIndex) {
  const TensorMap head = {{"lm_head.weight", weights_.extract("lm_head.weight").mapped()}};
  Put("model.safetensors.index.json",
      R"({"weight_map": {"lm_head.weight": "b.safetensors", "x": "a.safetensors"}})");
  Put("a.safetensors", Safetensors(weights_));
  EXPECT_THAT(WhyItCannotRun(), HasSubstr("no b.safetensors"));
  Put("b.safetensors", Safetensors(head));
  EXPECT_EQ(ReferenceLogits(ReadModel(folder_).value().graph, {5}), ReferenceLogits(graph_, {5}));
  Put("a.safetensors", Safetensors(head));
  EXPECT_THAT(Error(), HasSubstr("b.safetensors: another shard also holds 'lm_head.weight'"));
  Put("model.safetensors.index.json", R"({"weight_map": {"x": "../decoder/a.safetensors"}})");
  EXPECT_THAT(Error(), HasSubstr("in the same folder"));
}

TEST_F(Folder, SaysWhyItHasNoWeights) {
  EXPECT_THAT(WhyItCannotRun(), HasSubstr("no model.safetensors"));
  Put("pytorch_model.bin", "PK");
  EXPECT_THAT(WhyItCannotRun(), HasSubstr("pickled"));
  Put("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(WhyItCannotRun(), HasSubstr("git lfs pull"));
  Put("model.safetensors", Safetensors({}));
  Put("config.json", TinyConfig(R"({"quantization_config": {"quant_method": "fp8"}})"));
  EXPECT_THAT(WhyItCannotRun(), HasSubstr("quantized"));
}

TEST_F(Folder, NamesATensorThatDoesNotSuitItsConfig) {
  weights_["model.layers.0.mlp.up_proj.bias"] = Tensor::Scalar(DType::kF32, 1);
  Put("model.safetensors", Safetensors(weights_));
  EXPECT_THAT(ReadModel(folder_).value().notes, ElementsAre(HasSubstr("up_proj.bias")));
  weights_["model.norm.weight"] = weights_["model.norm.weight"].Reshaped({2, 16});
  Put("model.safetensors", Safetensors(weights_));
  EXPECT_THAT(Error(), HasSubstr("'model.norm.weight' is f32[2,16]"));
  weights_.erase("model.layers.1.mlp.up_proj.weight");
  Put("model.safetensors", Safetensors(weights_));
  EXPECT_THAT(Error(), HasSubstr("needs the tensor 'model.layers.1.mlp.up_proj.weight'"));
}

constexpr std::string_view kTwoTensors =
    R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
    R"("b":{"dtype":"BF16","shape":[2,1],"data_offsets":[8,12]}})";

TEST(Safetensors, NamesEachKindOfDamage) {
  for (const auto& [from, to, message] : {
           std::tuple{"[2],", "[3],", "'a': f32[3] takes 12 bytes, but has 8"},
           {"[2],", "[-2],", "'a.shape'"},
           {"[2],", "[4294967296,4294967296],", "damaged: tensor 'a'"},
           {"[8,12]", "[4,8]", "'b' overlaps"},
           {"[8,12]", "[12,8]", "'b.data_offsets'"},
           {"[8,12]", "[12,16]", "truncated: tensor 'b'"},
           {"\"F32\"", "32", "'a.dtype'"},
           {"]}}", "]}", "not valid JSON"},
       }) {
    const std::string header = absl::StrReplaceAll(kTwoTensors, {{from, to}});
    EXPECT_THAT(StoredIn(WithLength(header, std::string(12, 0))).status().message(),
                HasSubstr(message));
  }
  EXPECT_THAT(StoredIn(WithLength(std::string(kTwoTensors), std::string(13, 0))).status().message(),
              HasSubstr("1 bytes follow"));
}

TEST(Safetensors, RefusesEveryTruncationAndKeepsWithinAChangedFile) {
  const std::string whole = WithLength(std::string(kTwoTensors), std::string(12, 1));
  ASSERT_EQ(StoredIn(whole).value().size(), 2);
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_THAT(StoredIn(whole.substr(0, size)).status().message(), HasSubstr("truncated"));
  Draw draw(0);
  for (int trial = 0; trial < 3000; ++trial) {
    std::string changed = whole;
    changed[draw.Between(0, std::ssize(whole) - 1)] =
        draw.Chance(70) ? draw.Pick({'0', '1', '9', '-', 'e', ',', ' ', '"', '[', '{'})
                        : static_cast<char>(draw.Between(0, 255));
    size_t bytes = 0;
    for (const auto& [name, tensor] : StoredIn(changed).value_or(huggingface::StoredTensors()))
      bytes += tensor.ok() ? tensor->ToReals().size() * SizeOf(tensor->dtype()) : 0;
    EXPECT_LE(bytes, 12);
  }
}

}  // namespace
}  // namespace grapnel::testing
