#include <set>

#include "tests/library/support.h"

namespace grapnel::testing {
namespace {

Result<std::vector<Tensor>> LikeItsInput(const Node& node) { return node.inputs; }

// The op Scale multiplies by its attribute `by`. `after_kernel` follows each run of it.
Plugins WithScale(const std::function<void()>& after_kernel = [] {}) {
  Plugins plugins = Must(Plugins::Create());
  Check(plugins.AddOp({"Scale", LikeItsInput, [](const Node& node, Cost& cost) {
                         cost.flops = node.outputs[0].elements();
                         cost.time_us = 123;
                       }}));
  Check(plugins.SetBackend([after_kernel](const Node& node) -> Result<Kernel> {
    if (node.op != "Scale") return Kernel();
    return Kernel([after_kernel, by = std::stof(node.attributes.at("by")),
                   count = node.outputs[0].elements()](auto* in, auto* out) {
      for (int64_t i = 0; i < count; ++i)
        static_cast<float*>(out[0])[i] = by * static_cast<const float*>(in[0])[i];
      after_kernel();
      return Status();
    });
  }));
  return plugins;
}

std::set<std::string> FusedForms(const Model& model) {
  std::set<std::string> forms;
  for (const Node& node : Must(Must(Graph::From(model)).Nodes())) {
    if (node.form.find_first_of("+>") != std::string::npos) forms.insert(node.form);
  }
  return forms;
}

TEST(CustomOps, InAGraphDefAreShapedPricedVerifiedAndRun) {
  const Model model =
      Must(Model::Parse(R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
      node { name: "scaled" op: "Scale" input: "x" attr { key: "by" value { f: 2.5 } } }
      node { name: "y" op: "Neg" input: "scaled" attr { key: "T" value { type: DT_FLOAT } } })",
                        "pbtxt", {.feeds = {{"x", GRAPNEL_F32, {2}}}, .plugins = WithScale()}));
  const Cost cost = Must(Must(Estimator::Create({.device = "h100"})).Price(model));
  EXPECT_EQ(cost.flops, 4);
  EXPECT_GT(cost.time_us, 123);
  for (const char* target : {"standard", "cpu"}) {
    std::string report;
    const std::string bytes =
        Must(Must(model.Optimize({.target = target}, {}, &report)).Serialize());
    EXPECT_THAT(report, HasSubstr(R"("outcome":"passed")"));
    const Model back = Must(Model::Parse(bytes, "pb", {.plugins = WithScale()}));
    EXPECT_THAT(Outputs(Must(Session::Create(back)), "x", {2}, {1, 2}), ElementsAre(-2.5, -5));
    EXPECT_THAT(Session::Create(Must(Model::Parse(bytes, "pb"))).status().message(),
                HasSubstr("no kernel for Scale"));
  }
}

TEST(CustomOps, InOnnxGiveTypesToTheNodesAfterThem) {
  const auto field = [](char number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const std::string pair_of_floats =
      field(2, field(1, "\x08\x01" + field(2, field(1, "\x08\x02"))));
  const std::string scale = field(1, "x") + field(2, "scaled") + field(4, "Scale") +
                            field(5, field(1, "by") + "\x18\x03");
  const std::string graph = field(1, scale) +
                            field(1, field(1, "scaled") + field(2, "y") + field(4, "Neg")) +
                            field(11, field(1, "x") + pair_of_floats) + field(12, field(1, "y"));
  const Model model = Must(Model::Parse("\x08\x08" + field(7, graph) + field(8, "\x10\x11"), "onnx",
                                        {.plugins = WithScale()}));
  EXPECT_THAT(model.outputs()[0].shape, ElementsAre(2));
  const Model back = Must(
      Model::Parse(Must(Must(model.Optimize()).Serialize()), "onnx", {.plugins = WithScale()}));
  EXPECT_THAT(Outputs(Must(Session::Create(back)), "x", {2}, {1, 2}), ElementsAre(-3, -6));
}

TEST(Passes, AreVerifiedAndNamedWhenWrong) {
  const auto negating_by = [](const std::string& by) {
    Plugins plugins = WithScale();
    Check(plugins.AddPass("mine", [by](Graph& graph) {
      Check(graph.AddNode("scaled", "Scale", {"x"}, {{"by", by}}));
      return graph.Replace("y", "scaled");
    }));
    return Build({4}, {{"y", "neg", {"x"}}}, {}, plugins).Optimize({.target = "cpu"});
  };
  std::vector<std::string> ops;
  for (const Node& node : Must(Must(Graph::From(Must(negating_by("-1")))).Nodes()))
    ops.push_back(node.op);
  EXPECT_THAT(ops, ElementsAre("input", "Scale", "output"));
  EXPECT_THAT(negating_by("2").status().message(), HasSubstr("pass mine"));
  EXPECT_THAT(negating_by("not a number").status().message(), HasSubstr("stof"));
}

TEST(FusedForms, AreOnlyThoseDeclared) {
  const auto given = [](const std::vector<std::string>& forms) {
    Plugins plugins = Must(Plugins::Create());
    Check(plugins.SetFusedForms(forms));
    return FusedForms(Must(Example({.plugins = plugins}).Optimize({.target = "cpu"})));
  };
  EXPECT_THAT(given({}), ElementsAre());
  EXPECT_THAT(given({"conv+bias"}), ElementsAre("conv+bias"));
  EXPECT_THAT(given({"conv+bias+side+relu"}), ElementsAre("conv+bias+side+relu"));
  EXPECT_THAT(given({"conv+bias+relu", "conv+bias+side"}),
              ElementsAre("conv+bias+relu", "conv+bias+side"));
}

TEST(Backends, SeeFusedNodesWithTheirWeights) {
  Plugins plugins = Must(Plugins::Create());
  std::vector<Node> offered;
  Check(plugins.SetBackend([&](const Node& node) {
    if (node.op == "conv") offered.push_back(node);
    return Kernel();
  }));
  Must(Must(Session::Create(Example({.plugins = plugins})))
           .Prepare({{"image", GRAPNEL_F32, {1, 56, 56, 4}}}));
  ASSERT_FALSE(offered.empty());
  EXPECT_EQ(offered[0].form, "conv+bias+relu");
  EXPECT_EQ(offered[0].attributes["strides"], "1,1");
  EXPECT_EQ(offered[0].inputs[0].data, nullptr);
  EXPECT_NE(offered[0].inputs[1].data, nullptr);
}

TEST(Cancellation, StopsARunBetweenNodesAndSparesTheNext) {
  Cancellation cancellation;
  int kernels = 0;
  const Plugins plugins = WithScale([&] {
    ++kernels;
    cancellation.Cancel();
  });
  const Session session = Must(Session::Create(
      Build({1}, {{"a", "Scale", {"x"}, {{"by", "2"}}}, {"b", "Scale", {"a"}, {{"by", "3"}}}}, {},
            plugins)));
  const float one = 1;
  EXPECT_EQ(session.Run({{"x", GRAPNEL_F32, {1}, &one}}, {}, &cancellation).code(),
            GRAPNEL_CANCELLED);
  EXPECT_EQ(kernels, 1);
  EXPECT_THAT(Outputs(session, "x", {1}, {1}), ElementsAre(6));
}

TEST(Plugins, LiveAsLongAsWhatUsesThem) {
  auto state = std::make_shared<int>();
  const std::weak_ptr<int> watch = state;
  std::optional<Session> session = Must(Session::Create(Build(
      {1}, {{"y", "Scale", {"x"}, {{"by", "2"}}}}, {}, WithScale([kept = std::move(state)] {}))));
  EXPECT_THAT(Outputs(*session, "x", {1}, {1}), ElementsAre(2));
  EXPECT_FALSE(watch.expired());
  session.reset();
  EXPECT_TRUE(watch.expired());
}

}  // namespace
}  // namespace grapnel::testing
