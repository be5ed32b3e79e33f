// Each form of a sharded step runs here with all its ranks, and must give the unsharded step's
// gradients and updated weights.

#include "runtime/ranks/ranks.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "distributed/graphs/data_graphs.h"
#include "distributed/graphs/rank_step.h"
#include "distributed/options.h"
#include "graph/step.h"
#include "gtest/gtest.h"
#include "tests/distributed/decoders.h"
#include "tests/support/text_graph.h"

namespace grapnel::testing {
namespace {

using EachRank = std::vector<TensorMap>;

struct Form {
  std::string parallel = "tp=1";
  ZeroStage shard = ZeroStage::kNone;
  int64_t micro_batches = 1;
  CheckpointRules checkpoints;
  int64_t lora_rank = 0;
  bool fuses_attention = true;
};

Tensor Filled(const Ints& dims, double value) {
  return Tensor::FromReals(DType::kF32, dims, std::vector(Product(dims), value));
}

// So many of its elements from `first` on, with zeros past its end.
Tensor Stretched(const Tensor& whole, int64_t first, const Ints& dims) {
  std::vector<double> values = whole.ToReals();
  values.resize(first + Product(dims));
  return Tensor::FromReals(whole.dtype(), dims, {values.begin() + first, values.end()});
}

void Accumulate(const std::string& name, const Tensor& more, TensorMap& sums) {
  std::vector<double> values = more.ToReals();
  if (sums.contains(name)) {
    for (size_t i = 0; const double value : sums[name].ToReals()) values[i++] += value;
  }
  sums[name] = Tensor::FromReals(DType::kF32, more.dims(), values);
}

// An optimizer in mid-run, whose step then depends on the gradient's size, and not only on its
// sign.
void FeedState(const Graph& update, TensorMap& feeds) {
  for (const Node* input : update.NodesOf<op::Input>()) {
    const std::string& name = input->As<op::Input>()->tensor;
    if (PartOf(*input) == Part::kState)
      feeds[name] = Filled(input->output()->shape().sizes(), name == "steps" ? 3 : 1e-5);
  }
  feeds["learning_rate"] = Filled({}, 0.1);
}

EachRank RunAll(const std::vector<const Graph*>& graphs, const EachRank& feeds) {
  return RunRanks(graphs, feeds).value();
}

// A place holds its part of every stage here, so that the stages need no collectives between them.
class ShardedRun {
 public:
  ShardedRun(const Graph& model, const TensorMap& batch, const TrainingOptions& options,
             const Form& form, const TensorMap& weights)
      : form_(form),
        layout_(Parallelism::Parse(form.parallel).value()),
        batch_(batch),
        places_(layout_.cards_per_stage()),
        owned_(places_.size()) {
    for (const auto& [name, tensor] : batch) {
      Ints dims = tensor.dims();
      dims[0] /= layout_.dp * form.micro_batches;
      shapes_[name] = dims;
    }
    ShapeMap of_model = shapes_;
    of_model.erase("labels");
    for (int64_t number = 0; number < std::ssize(places_); ++number) {
      Place& place = places_[number];
      place.steps = DeriveRankSteps(model, of_model, options, layout_, number,
                                    {.assumes_even_routing = false})
                        .value();
      std::vector<RankWeight> held;
      for (const RankStep& step : place.steps) {
        auto [graph, blocks] = step.Finish(form.checkpoints).value();
        repeated_nodes += std::ranges::count(blocks.is_repeated, true);
        for (const Node* input : graph.NodesOf<op::Input>()) {
          const std::string& name = input->As<op::Input>()->tensor;
          if (PartOf(*input) != Part::kWeight || place.parts.contains(name)) continue;
          auto& part = place.parts[name];
          if (step.stage.weights.contains(name)) part = step.stage.weights.at(name);
          held.push_back({name, input->output()->shape().sizes(), part.Copies(layout_)});
          const Tensor mine = part.PartOf(weights.at(name), number).value();
          const RankGroup replicas = held.back().Replicas();
          const int64_t piece = CeilDiv(mine.elements(), replicas.ranks);
          owned_[number][name] = form.shard == ZeroStage::kNone || replicas.ranks == 1
                                     ? mine
                                     : Stretched(mine, replicas.IndexOf(number) * piece, {piece});
        }
        place.passes.push_back(std::move(graph));
      }
      place.data =
          DataGraphs::Of(held, form.shard != ZeroStage::kNone, options, std::ssize(places_))
              .value();
    }
  }

  // The whole model's NAME.grad and NAME.next.
  TensorMap Step() {
    const bool reduces_each = form_.shard >= ZeroStage::kGradients;
    EachRank sums(places_.size());
    for (int64_t micro_batch = 0; micro_batch < form_.micro_batches; ++micro_batch) {
      EachRank gradients = Passes(micro_batch, RunData(&DataGraphs::gather, owned_));
      if (reduces_each) gradients = RunData(&DataGraphs::reduce, gradients);
      for (size_t place = 0; place < sums.size(); ++place) {
        for (const auto& [name, gradient] : gradients[place])
          Accumulate(name, gradient, sums[place]);
      }
    }
    if (!reduces_each) sums = RunData(&DataGraphs::reduce, sums);
    for (size_t place = 0; place < sums.size(); ++place) {
      sums[place].insert(owned_[place].begin(), owned_[place].end());
      FeedState(places_[place].data.update, sums[place]);
    }
    TensorMap whole = Whole(sums, ".grad");
    whole.merge(Whole(RunData(&DataGraphs::update, sums), ".next"));
    return whole;
  }

  int64_t repeated_nodes = 0;

 private:
  struct Place {
    std::vector<RankStep> steps;
    std::vector<Graph> passes;
    decltype(ShardedStage::weights) parts;
    DataGraphs data;
  };

  EachRank RunData(Graph DataGraphs::* graph, const EachRank& feeds) const {
    std::vector<const Graph*> graphs;
    graphs.reserve(places_.size());
    for (const Place& place : places_) graphs.push_back(&(place.data.*graph));
    return RunAll(graphs, feeds);
  }

  TensorMap Whole(const EachRank& pieces, const std::string& suffix) const {
    EachRank feeds(pieces.size());
    for (size_t place = 0; place < pieces.size(); ++place) {
      for (const auto& [name, part] : places_[place].parts)
        feeds[place][name] = pieces[place].at(name + suffix);
    }
    const EachRank gathered = RunData(&DataGraphs::gather, feeds);
    TensorMap whole;
    for (const auto& [name, first] : places_[0].parts) {
      std::vector<PlacedTensor> parts;
      parts.reserve(places_.size());
      for (int64_t place = 0; place < std::ssize(places_); ++place)
        parts.push_back({place, places_[place].parts.at(name), gathered[place].at(name)});
      whole[name + suffix] = Assemble(parts).value();
    }
    return whole;
  }

  // Forward through the stages and back. A stage's step is run each way, and only the second time
  // has the gradients of what it sent.
  EachRank Passes(int64_t micro_batch, const EachRank& weights) const {
    const int64_t stages = layout_.stages();
    std::vector<EachRank> feeds(stages, weights);
    EachRank gradients(places_.size());
    for (int64_t turn = 0; turn < 2 * stages - 1; ++turn) {
      const int64_t number = std::min(turn, 2 * stages - 2 - turn);
      std::vector<const Graph*> graphs;
      for (int64_t place = 0; place < std::ssize(places_); ++place) {
        graphs.push_back(&places_[place].passes[number]);
        FeedData(places_[place].steps[number], place, micro_batch, feeds[number][place]);
        // Ones, for a loss that is a sum, and for what the next stage has yet to send back.
        for (const Node* input : graphs.back()->NodesOf<op::Input>()) {
          const std::string& name = input->As<op::Input>()->tensor;
          if (name.ends_with(".grad"))
            feeds[number][place].emplace(name, Filled(input->output()->shape().sizes(), 1));
        }
      }
      const EachRank results = RunAll(graphs, feeds[number]);
      for (size_t place = 0; place < places_.size(); ++place) {
        const ShardedStage& stage = places_[place].steps[number].stage;
        for (const std::string& name : stage.sent)
          feeds[number + 1][place][name] = results[place].at(name);
        if (turn < stages - 1) continue;
        for (const auto& [name, result] : results[place]) {
          if (!name.ends_with(".grad")) continue;
          const bool is_weight = places_[place].parts.contains(name.substr(0, name.size() - 5));
          if (is_weight) Accumulate(name, result, gradients[place]);
          if (!is_weight) feeds[number - 1][place][name] = result;
        }
      }
    }
    return gradients;
  }

  void FeedData(const RankStep& step, int64_t place, int64_t micro_batch, TensorMap& feeds) const {
    const int64_t batches = layout_.dp * form_.micro_batches;
    const int64_t number = micro_batch * layout_.dp + layout_.Group(MeshAxis::kData).IndexOf(place);
    for (const auto& [name, all] : batch_) {
      feeds[name] = Stretched(all, number * all.elements() / batches, shapes_.at(name).sizes());
      if (step.stage.inputs.contains(name))
        feeds[name] = step.stage.inputs.at(name).PartOf(feeds[name], place).value();
    }
    // The decoder's loss is a mean over the batch, and any other here is a sum.
    feeds["cross_entropy.grad"] = Filled({}, step.seed / static_cast<double>(batches));
  }

  Form form_;
  Parallelism layout_;
  TensorMap batch_;
  ShapeMap shapes_;  // Of one micro-batch.
  std::vector<Place> places_;
  EachRank owned_;
};

// Gives the number of nodes that checkpoints repeated.
int64_t ExpectUnshardedResults(const Graph& model, const TensorMap& batch, const Form& form) {
  SCOPED_TRACE(form.parallel);
  TrainingOptions options{.fuses_attention = form.fuses_attention,
                          .weight_decay = 0.1,
                          .max_gradient_norm = 0.05,
                          .lora_rank = form.lora_rank};
  EXPECT_TRUE(options.SetOptimizer("adamw").ok());
  if (batch.contains("labels")) options.losses = {"cross_entropy"};
  const Graph step = DeriveStep(model, {}, options).value();
  // Adapters start at zero, where half of their gradients are zero too.
  TensorMap weights;
  for (const Node* input : step.NodesOf<op::Input>()) {
    const std::string& name = input->As<op::Input>()->tensor;
    if (PartOf(*input) != Part::kWeight || name == "learning_rate") continue;
    const Tensor& stored = input->input(0)->node()->As<op::Constant>()->value;
    std::vector<double> values = stored.ToReals();
    for (int i = 0; double& value : values) value += 0.01 * (i++ % 7);
    weights[name] = Tensor::FromReals(DType::kF32, stored.dims(), values);
  }
  TensorMap feeds = batch;
  feeds.insert(weights.begin(), weights.end());
  FeedState(step, feeds);
  const TensorMap expected = RunAll({&step}, {feeds})[0];
  ShardedRun run(model, batch, options, form, weights);
  const TensorMap actual = run.Step();
  EXPECT_EQ(actual.size(), 2 * weights.size());
  for (const auto& [name, tensor] : actual) {
    const std::vector<double> got = tensor.ToReals(), wanted = expected.at(name).ToReals();
    double error = 0, size = 1e-2;
    for (size_t i = 0; i < wanted.size(); ++i) {
      error += std::abs(got.at(i) - wanted[i]);
      size += std::abs(wanted[i]);
    }
    EXPECT_LT(error / size, 1e-4) << name;
  }
  return run.repeated_nodes;
}

int64_t ExpectUnshardedResults(const huggingface::Architecture& architecture, const Form& form) {
  Ints tokens(size_t{4} * 8);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) tokens[i] = (7 * i * i + 3 * i + i / 8) % 20;
  const Tensor ids = Tensor::FromInts(DType::kI64, {4, 8}, tokens);
  return ExpectUnshardedResults(WithRandomWeights(architecture),
                                {{"input_ids", ids}, {"labels", ids}}, form);
}

huggingface::Architecture TinyLlama(const std::string& more = "") {
  return TinyArchitecture("llama", R"("num_key_value_heads": 2, )" + more);
}
huggingface::Architecture TinyMixtral() {
  return TinyArchitecture(
      "mixtral", R"("num_key_value_heads": 2, "num_local_experts": 4, "num_experts_per_tok": 2, )");
}

using enum ZeroStage;

TEST(ShardedStep, EachStageOfZero) {
  for (const ZeroStage shard : {kNone, kOptimizer, kGradients, kAll})
    ExpectUnshardedResults(TinyLlama(), {"dp=2", shard, 2});
}

TEST(ShardedStep, AnyGraphWithPiecesThatNeedPadding) {
  const Graph model =
      Parse("x = f32[?,5,5,2]; tanh(conv(relu(conv(x, #f32[3,3,2,5])), #f32[1,1,5,2]))");
  std::vector<double> pixels(size_t{6} * 50);
  for (int i = 0; double& pixel : pixels) pixel = std::sin(i++) / 4;
  ExpectUnshardedResults(model, {{"x", Tensor::FromReals(DType::kF32, {6, 5, 5, 2}, pixels)}},
                         {"dp=3", kAll, 2, {Checkpoint::kLayers}});
}

TEST(ShardedStep, TensorAndSequence) {
  ExpectUnshardedResults(TinyLlama(), {"tp=2"});
  ExpectUnshardedResults(TinyLlama(), {"tp=4"});  // Two ranks hold each head of keys.
  ExpectUnshardedResults(TinyArchitecture("gpt2"), {"tp=2,sp"});
  EXPECT_GT(
      ExpectUnshardedResults(TinyLlama(), {"tp=2,sp,dp=2", kOptimizer, 1, {.gathers_again = true}}),
      0);
}

TEST(ShardedStep, Context) {
  ExpectUnshardedResults(TinyLlama(), {"cp=2,dp=2", kAll});
  ExpectUnshardedResults(TinyLlama(), {"cp=2,tp=2,sp", kOptimizer});
}

TEST(ShardedStep, Pipelines) {
  ExpectUnshardedResults(TinyArchitecture("gpt2"), {"pp=2", kNone, 2});  // Its embedding is tied.
  ExpectUnshardedResults(TinyLlama(R"("num_hidden_layers": 5, )"), {"pp=2,vp=2,tp=2,sp", kNone, 2});
}

TEST(ShardedStep, Experts) {
  ExpectUnshardedResults(TinyMixtral(), {"dp=4,ep=2", kOptimizer});
  ExpectUnshardedResults(TinyMixtral(), {"tp=2,sp,ep=4,dp=2", kAll, 1, {Checkpoint::kLayers}});
}

TEST(ShardedStep, EachPolicyRepeatsMoreThanTheOneBefore) {
  int64_t before = -1;
  for (const Checkpoint policy :
       {Checkpoint::kNone, Checkpoint::kAttention, Checkpoint::kSelective, Checkpoint::kLayers}) {
    const int64_t repeated = ExpectUnshardedResults(
        TinyLlama(), {.checkpoints = {policy, false, true}, .fuses_attention = false});
    EXPECT_GT(repeated, std::exchange(before, repeated));
  }
}

TEST(ShardedStep, Adapters) {
  ExpectUnshardedResults(
      TinyLlama(),
      {.parallel = "dp=2", .shard = kAll, .checkpoints = {Checkpoint::kLayers}, .lora_rank = 2});
  ExpectUnshardedResults(TinyLlama(), {.parallel = "tp=2,pp=2", .lora_rank = 2});
}

}  // namespace
}  // namespace grapnel::testing
