#include "runtime/card_session.h"

#include "tests/cuda/on_gpu.h"

namespace grapnel::testing {
namespace {

class TensorsOnCard : public OnGpu {
 protected:
  // A cache of three numbers that moves up by one, the token as it came, and their sum.
  CardSession& Open() {
    session_ = Session::Create(Parse("cache = f32[3]; token = f32[1]; next = concat(slice(cache, "
                                     "<1>, <2>), token, i32[]{0});"
                                     "next; token; reduce_sum(next, <0>)"),
                               {.backend = BackendKind::kCuda, .gpu = gpu_})
                   .value();
    for (const Node* output : session_->graph().NodesOf<op::Output>())
      outputs_.push_back(output->As<op::Output>()->tensor);
    return dynamic_cast<CardSession&>(*session_);
  }
  CardTensor Place(const std::vector<float>& values) {
    const int64_t count = std::ssize(values);
    std::byte* data = memory_.emplace_back(gpu_->Allocate(4 * count).value()).get();
    EXPECT_TRUE(gpu_->Upload(data, values.data(), 4 * count).ok());
    return {data, {DType::kF32, Shape::Vector(count)}};
  }
  CardTensor PlaceScalar() { return {Place({0}).data, {DType::kF32, Shape::Scalar()}}; }
  std::vector<float> Read(const CardTensor& tensor) {
    std::vector<float> values(tensor.type.bytes() / 4);
    EXPECT_TRUE(
        gpu_->Download(values.data(), static_cast<std::byte*>(tensor.data), tensor.type.bytes())
            .ok());
    return values;
  }

  std::unique_ptr<Session> session_;
  std::vector<std::string> outputs_;
  std::vector<cuda::Memory> memory_;
};
INSTANTIATE_TEST_SUITE_P(Gpu, TensorsOnCard, Cards(), [](const auto& info) { return info.param; });

TEST_P(TensorsOnCard, ACacheStaysThereFromRunToRun) {
  CardSession& session = Open();
  const CardTensor cache = Place({1, 2, 3}), echo = Place({0}), total = PlaceScalar();
  const CardRun run{{{"cache", cache}},
                    {{outputs_[0], cache}, {outputs_[1], echo}, {outputs_[2], total}}};
  for (const auto& [token, sum] : {std::pair(4, 9), {5, 12}, {6, 15}}) {
    ASSERT_EQ(session.RunOnCard({{"token", Tensor::FromInts(DType::kF32, {1}, {token})}}, run),
              absl::OkStatus());
    EXPECT_THAT(Read(total), ElementsAre(sum));
  }
  EXPECT_THAT(Read(cache), ElementsAre(4, 5, 6));
  EXPECT_THAT(Read(echo), ElementsAre(6));
  ASSERT_EQ(
      session.RunOnCard({}, {{{"cache", cache}, {"token", Place({7})}}, {{outputs_[1], echo}}}),
      absl::OkStatus());
  EXPECT_THAT(Read(echo), ElementsAre(7));
}

TEST_P(TensorsOnCard, ALaterRunOrdersItselfOnTheStreamAndNeverWaits) {
  if (!emulated_) GTEST_SKIP() << "only the emulated card counts its waits";
  CardSession& session = Open();
  int stream = 0;
  const CardRun run{
      {{"cache", Place({1, 2, 3})}, {"token", Place({4})}},
      {{outputs_[0], Place({0, 0, 0})}, {outputs_[1], Place({0})}, {outputs_[2], PlaceScalar()}},
      &stream};
  ASSERT_EQ(session.RunOnCard({}, run), absl::OkStatus());
  emulated_->waits = 0, emulated_->uploaded_bytes = 0;
  ASSERT_TRUE(session.RunOnCard({}, run).ok());
  EXPECT_EQ(emulated_->waits + emulated_->uploaded_bytes, 0);
  EXPECT_EQ(emulated_->followed_stream, &stream);
  EXPECT_EQ(emulated_->preceded_stream, &stream);
}

TEST_P(TensorsOnCard, AWrongOneIsNamed) {
  CardSession& session = Open();
  const auto error = [&](const CardRun& run) {
    return std::string(session.RunOnCard({}, run).message());
  };
  float on_host[3] = {};
  const CardTensor three = Place({1, 2, 3});
  EXPECT_THAT(error({{{"cach", three}}}), HasSubstr("no input 'cach'"));
  EXPECT_THAT(error({{{"token", three}}}), HasSubstr("'token' is f32[1], but is given f32[3]"));
  EXPECT_THAT(error({{{"cache", {on_host, three.type}}}}), HasSubstr("'cache' is not on the card"));
  EXPECT_THAT(error({{}, {{outputs_[1], three}}}), HasSubstr("but is given f32[3]"));
  EXPECT_THAT(error({{{"cache", three}}}), HasSubstr("'token' is not fed"));
}

}  // namespace
}  // namespace grapnel::testing
