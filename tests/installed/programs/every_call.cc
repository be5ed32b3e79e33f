// Uses the calls of the C++ interface. Its arguments are the example model and a scratch file.
#include <grapnel/grapnel.h>

#include <iostream>
#include <stdexcept>

namespace {

void Expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}
#define EXPECT(condition) Expect(condition, #condition)
void Succeed(const grapnel::Status& status) { Expect(status.ok(), status.message()); }
template <typename T>
T Must(grapnel::Result<T> result) {
  Succeed(result.status());
  return *std::move(result);
}

void UsePrices(const grapnel::Model& model) {
  const std::string stored = Must(Must(grapnel::Estimator::Create({"a100", "fp16"})).Serialize());
  const grapnel::Estimator card = Must(grapnel::Estimator::Parse(stored));
  const grapnel::Tensor a{"a", grapnel::DTypeNamed("f32"), {2, 3}};
  EXPECT(Must(card.PriceOp("matmul", {a, a}, {{"transpose_b", "true"}})).macs == 2 * a.elements());
  std::string report;
  const grapnel::Cost cost =
      Must(card.Price(model, {{"image", GRAPNEL_F32, {4, 56, 56, 4}}}, &report));
  EXPECT(card.memory_bytes() > cost.peak_bytes && report.find("time_us") != std::string::npos);
  const grapnel::Batches batches = Must(card.BatchesOf(model));
  EXPECT(Must(batches.Price(4)).macs == cost.macs);
  EXPECT(Must(batches.Largest(1e12, Must(batches.Price(4)).peak_bytes)) == 4);
}

void UseFiles(const grapnel::Model& model, const std::string& scratch) {
  // Fields are given by position, so later releases may only append to them.
  const grapnel::Options options{"cpu", "fp32", 1, true, true, {"cse"}, "cpu", true, 1e-4, false};
  std::string report;
  const grapnel::Model optimized = Must(model.Optimize(options, {}, &report));
  EXPECT(report.find("\"passed\"") != std::string::npos);
  Succeed(optimized.Save(scratch));
  const grapnel::Model parsed = Must(grapnel::Model::Parse(Must(optimized.Serialize()), "pb"));
  EXPECT(parsed.inputs()[0].name == "image" && parsed.outputs()[0].name == "output");
  EXPECT(grapnel::Model::Load(scratch + ".missing").status().code() == GRAPNEL_NOT_FOUND);
}

grapnel::Plugins TwicePlugins(size_t& visited) {
  grapnel::Plugins plugins = Must(grapnel::Plugins::Create());
  Succeed(plugins.AddOp({"Twice", [](const grapnel::Node& node) { return node.inputs; },
                         [](const grapnel::Node&, grapnel::Cost& cost) { cost.flops = 2; }}));
  Succeed(plugins.AddPass("count", [&visited](grapnel::Graph& graph) {
    visited = Must(graph.Nodes()).size();
    return grapnel::Status();
  }));
  const grapnel::Kernel twice = [](const void* const* inputs, void* const* outputs) {
    for (int i = 0; i < 2; ++i)
      static_cast<float*>(outputs[0])[i] = 2 * static_cast<const float*>(inputs[0])[i];
    return grapnel::Status();
  };
  Succeed(plugins.SetBackend(
      [twice](const grapnel::Node& node) { return node.op == "Twice" ? twice : nullptr; }));
  Succeed(plugins.SetFusedForms({"conv+bias"}));
  return plugins;
}

void UsePluginsAndSessions() {
  size_t visited = 0;
  grapnel::Graph graph = Must(grapnel::Graph::Create(TwicePlugins(visited)));
  Succeed(graph.AddTensor({"x", GRAPNEL_F32, {2}}));
  Succeed(graph.AddNode("twice", "Twice", {"x"}));
  Succeed(graph.AddNode("y", "leaky_relu", {"twice"}, {{"alpha", "0.5"}}));
  Succeed(graph.AddOutput("y"));
  grapnel::Graph copy = Must(grapnel::Graph::From(Must(graph.Finish())));
  Succeed(copy.Replace("y", "twice"));

  const grapnel::Session session = Must(grapnel::Session::Create(Must(copy.Finish())));
  float values[] = {1, -3}, results[2] = {};
  const std::vector<grapnel::Tensor> inputs = {{"x", GRAPNEL_F32, {2}, values}};
  std::vector<grapnel::Buffer> outputs = Must(session.Prepare(inputs));
  outputs[0].data = results;
  grapnel::Cancellation cancellation;
  Succeed(session.Run(inputs, outputs, &cancellation));
  EXPECT(results[0] == 2 && results[1] == -6 && visited > 0 && session.get() != nullptr);
  cancellation.Cancel();
  EXPECT(session.Run(inputs, outputs, &cancellation).code() == GRAPNEL_CANCELLED);
}

}  // namespace

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  const grapnel::Model model =
      Must(grapnel::Model::Load(argv[1], {"", {}, {}, {"output"}, std::nullopt, false}));
  UsePrices(model);
  UseFiles(model, argv[2]);
  UsePluginsAndSessions();
  std::cout << "done\n";
}
