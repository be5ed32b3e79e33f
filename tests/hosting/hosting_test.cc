#include "grapnel/hosting.h"

#include <cstdlib>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "proto/onnx.pb.h"

namespace grapnel {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

using Host = std::unique_ptr<grapnel_host, decltype(&grapnel_host_free)>;
using Model = std::unique_ptr<grapnel_model, decltype(&grapnel_model_free)>;
using Session = std::unique_ptr<grapnel_session, decltype(&grapnel_session_free)>;

constexpr int64_t kWidth = 512;

std::string MessageOf(grapnel_error* error) {
  std::string message = grapnel_error_message(error);
  grapnel_error_free(error);
  return message;
}

void Check(grapnel_error* error) {
  if (error != nullptr) throw std::runtime_error(MessageOf(error));
}

// A graph from "x", with rows of kWidth, to "y". Its square matrix "w" is the loan of that name.
std::string OnnxFile(const std::string& nodes) {
  const std::string text = R"(
    ir_version: 10 opset_import { version: 21 } opset_import { domain: "other" version: 1 }
    graph {
      input { name: "x" type { tensor_type { elem_type: 1 shape {
        dim { dim_param: "rows" } dim { dim_value: 512 } } } } }
      initializer { name: "w" data_type: 1 dims: [512, 512] data_location: 1
                    external_data { key: "location" value: "w" } }
      output { name: "y" })" +
                           nodes + "}";
  ox::ModelProto model;
  if (!google::protobuf::TextFormat::ParseFromString(text, &model)) throw std::runtime_error(text);
  return model.SerializeAsString();
}

constexpr const char* kProduct = R"(node { op_type: "MatMul" input: ["x", "w"] output: "y" })";

class Hosting : public ::testing::Test {
 protected:
  grapnel_loan Loan() {
    return {"w", weights_.data(), weights_.size() * sizeof(float), &releases_,
            [](void* count) { ++*static_cast<int*>(count); }};
  }

  Model Parse(const std::string& nodes) {
    const std::string file = OnnxFile(nodes);
    const grapnel_loan loan = Loan();
    grapnel_model* model = nullptr;
    Check(grapnel_model_parse_borrowing(file.data(), file.size(), &loan, 1, nullptr, &model));
    return {model, grapnel_model_free};
  }

  Host NewHost() {
    grapnel_host* host = nullptr;
    Check(grapnel_host_new(&options_, &services_, &host));
    return {host, grapnel_host_free};
  }

  Session NewSession(const Model& model) {
    grapnel_session* session = nullptr;
    Check(grapnel_host_session_new(NewHost().get(), model.get(), &session));
    return {session, grapnel_session_free};
  }

  // Feeds it ones.
  static std::vector<float> RunOn(const Session& session, int64_t rows,
                                  bool (*is_cancelled)(void*) = nullptr) {
    std::vector<float> x(rows * kWidth, 1), y;
    const grapnel_tensor input{"x", GRAPNEL_F32, 2, {rows, kWidth}, x.data()};
    const auto place = [](void* user, size_t position, grapnel_tensor* output) -> grapnel_error* {
      EXPECT_EQ(position, 0);
      auto& result = *static_cast<std::vector<float>*>(user);
      result.resize(output->sizes[0] * output->sizes[1]);
      output->data = result.data();
      return nullptr;
    };
    const grapnel_run_callbacks callbacks{sizeof(callbacks), &y, place, is_cancelled};
    const char* name = "y";
    Check(grapnel_session_run_hosted(session.get(), &input, 1, &name, 1, &callbacks));
    return y;
  }

  struct Answer : grapnel_answer {
    std::string why, warning;
  };
  std::map<std::string, Answer> Ask(const std::string& nodes, int64_t rows = 64) {
    std::map<std::string, Answer> answers;
    const grapnel_tensor feed{"x", GRAPNEL_F32, 2, {rows, kWidth}};
    const auto tell = [](void* user, const grapnel_answer* answer) -> grapnel_error* {
      (*static_cast<decltype(answers)*>(user))[answer->tensor.name] = {*answer, answer->reason,
                                                                       answer->caveat};
      return nullptr;
    };
    Check(grapnel_host_ask(NewHost().get(), Parse(nodes).get(), &feed, 1, tell, &answers));
    return answers;
  }

  std::vector<float> weights_ = std::vector<float>(kWidth * kWidth, 0.5);
  int releases_ = 0;
  grapnel_options options_{.size = sizeof(grapnel_options), .threads = 2};
  grapnel_services services_{.size = sizeof(grapnel_services)};
};

TEST_F(Hosting, SaysWhichNodesItCannotRunAndWhy) {
  const auto answers = Ask(R"(
    node { op_type: "MatMul" input: ["x", "w"] output: "a" }
    node { op_type: "Mystery" domain: "other" input: "a" output: "b" }
    value_info { name: "b" type { tensor_type { elem_type: 1 shape {
      dim { dim_param: "rows" } dim { dim_value: 512 } } } } }
    node { op_type: "RandomUniformLike" input: "b" output: "c" }
    node { op_type: "Relu" input: "c" output: "y" attribute { name: "odd" type: 2 i: 1 } })");
  EXPECT_EQ(answers.at("a").support, GRAPNEL_SUPPORTED);
  EXPECT_EQ(answers.at("b").support, GRAPNEL_UNSUPPORTED_OP);
  EXPECT_THAT(answers.at("b").why, HasSubstr("Mystery"));
  EXPECT_EQ(answers.at("c").support, GRAPNEL_SUPPORTED);
  EXPECT_EQ(answers.at("c").tensor.sizes[0], 64);
  EXPECT_THAT(answers.at("c").warning, HasSubstr("random"));
  EXPECT_EQ(answers.at("a").warning, "");
  EXPECT_EQ(answers.at("y").support, GRAPNEL_UNSUPPORTED_FORM);
  EXPECT_THAT(answers.at("y").why, HasSubstr("odd"));
}

TEST_F(Hosting, PricesAFusionAtItsMainOpAndAtTheSizesAskedAbout) {
  const std::string nodes = R"(
    node { op_type: "MatMul" input: ["x", "w"] output: "a" }
    node { op_type: "Relu" input: "a" output: "y" })";
  const auto small = Ask(nodes, 64), large = Ask(nodes, 1024);
  EXPECT_GT(large.at("a").time_us, 4 * small.at("a").time_us);
  EXPECT_GT(large.at("a").copy_us, small.at("a").copy_us);
  EXPECT_EQ(large.at("a").reference_us, 0);
  EXPECT_EQ(large.at("y").time_us, 0);
}

TEST_F(Hosting, PricesAConvolutionAtItsOwnTensorAndNotAtOneInsideIt) {
  const auto answers = Ask(R"(
    initializer { name: "sizes" data_type: 7 dims: 4 int64_data: [-1, 512, 1, 1] }
    node { op_type: "Reshape" input: ["x", "sizes"] output: "image" }
    node { op_type: "Reshape" input: ["w", "sizes"] output: "filter" }
    initializer { name: "axes" data_type: 7 dims: 1 int64_data: 0 }
    node { op_type: "ReduceSum" input: ["w", "axes"] output: "bias"
           attribute { name: "keepdims" type: 2 i: 0 } }
    node { op_type: "Conv" input: ["image", "filter", "bias"] output: "y" })");
  EXPECT_GT(answers.at("y").time_us, 5 * answers.at("y").copy_us);
  for (const auto& [name, answer] : answers) EXPECT_THAT(name, Not(HasSubstr("/")));
}

TEST_F(Hosting, ReadsLentWeightsWhereTheyLieAndReleasesThemOnceTheyArePacked) {
  Model model = Parse(kProduct);
  weights_.assign(weights_.size(), 2);  // A copy would miss this.
  const Session session = NewSession(model);
  model.reset();
  EXPECT_EQ(releases_, 0);
  EXPECT_THAT(RunOn(session, 2), Each(2 * kWidth));
  EXPECT_EQ(releases_, 1);
  weights_.assign(weights_.size(), 0);
  EXPECT_THAT(RunOn(session, 3), Each(2 * kWidth));
}

TEST_F(Hosting, ReleasesEachLoanAfterAFailure) {
  const std::string file = OnnxFile(kProduct);
  grapnel_model* model = nullptr;
  const auto parse = [&](const std::vector<grapnel_loan>& loans, grapnel_model** made) {
    return MessageOf(grapnel_model_parse_borrowing(file.data(), file.size(), loans.data(),
                                                   loans.size(), nullptr, made));
  };
  grapnel_loan cut = Loan();
  cut.size -= 1;
  EXPECT_THAT(parse({cut}, &model), HasSubstr("not within"));
  EXPECT_THAT(parse({Loan(), Loan()}, &model), HasSubstr("two loans"));
  EXPECT_THAT(parse({Loan()}, nullptr), HasSubstr("null"));
  EXPECT_EQ(releases_, 4);
}

TEST_F(Hosting, RunsOnTheHostsPoolAndCallsItOnlyFromTheCaller) {
  static std::set<std::thread::id> callers;
  services_.pool.run = [](void*, int32_t count, void (*task)(void*, int32_t), void* work) {
    callers.insert(std::this_thread::get_id());
    while (count-- > 0) std::thread(task, work, count).join();
  };
  EXPECT_THAT(RunOn(NewSession(Parse(kProduct)), 64), Each(kWidth / 2));
  EXPECT_THAT(callers, ElementsAre(std::this_thread::get_id()));
}

TEST_F(Hosting, TakesItsMemoryFromTheHostAndGivesItAllBack) {
  static std::map<void*, size_t> blocks;
  static bool is_full = false;
  services_.allocator.allocate = [](void*, size_t bytes, size_t alignment) -> void* {
    if (is_full) return nullptr;
    void* memory = std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
    blocks[memory] = bytes;
    return memory;
  };
  services_.allocator.deallocate = [](void*, void* memory) {
    EXPECT_EQ(blocks.erase(memory), 1);
    std::free(memory);
  };
  Session session = NewSession(Parse(kProduct));
  EXPECT_THAT(RunOn(session, 2), Each(kWidth / 2));
  size_t held = 0;
  for (const auto& [memory, bytes] : blocks) held += bytes;
  EXPECT_GE(held, weights_.size() * sizeof(float));
  is_full = true;
  EXPECT_THAT([&] { RunOn(session, 3); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("the host cannot allocate")));
  session.reset();
  EXPECT_TRUE(blocks.empty());
}

TEST_F(Hosting, LogsEachPlanOnce) {
  std::vector<std::string> lines;
  services_.log = {&lines, [](void* user, grapnel_severity severity, const char* message) {
                     if (severity == GRAPNEL_INFO)
                       static_cast<decltype(lines)*>(user)->emplace_back(message);
                   }};
  const Session session = NewSession(Parse(kProduct));
  for (const int rows : {2, 3, 2, 5}) RunOn(session, rows);
  EXPECT_THAT(lines, ElementsAre(HasSubstr("'x'=[2,512]"), HasSubstr("'x'=[?,512]")));
}

TEST_F(Hosting, StopsWhenTheHostCancels) {
  const Session session = NewSession(Parse(kProduct));
  EXPECT_THAT([&] { RunOn(session, 2, [](void*) { return true; }); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("cancelled")));
  EXPECT_THAT(RunOn(session, 2, [](void*) { return false; }), Each(kWidth / 2));
}

TEST_F(Hosting, RefusesServicesAndDevicesThatAreWrong) {
  const auto refusal = [&] {
    grapnel_host* host = nullptr;
    return MessageOf(grapnel_host_new(&options_, &services_, &host));
  };
  options_.device = "h100";
  EXPECT_THAT(refusal(), HasSubstr("is a card"));
  options_.device = "missing/profile.json";
  EXPECT_THAT(refusal(), HasSubstr("missing/profile.json"));
  options_.device = nullptr;
  services_.allocator.deallocate = [](void*, void*) {};
  EXPECT_THAT(refusal(), HasSubstr("both allocate and deallocate"));
  services_.size = 8;
  EXPECT_THAT(refusal(), HasSubstr("sizeof"));
}

}  // namespace
}  // namespace grapnel
