#include <cfloat>

#include "absl/strings/str_cat.h"
#include "formats/huggingface/decoder_parts.h"
#include "graph/standard_bodies.h"

// Scores are [batch, kv_heads, group, queries, keys], where a group is the query heads that share
// one head of keys and values. Those have 1 on that axis, so nothing is copied for each head.

namespace grapnel::huggingface {
namespace {

constexpr int kScoresRank = 5;

// DeepSeek's two inner norms do not read rms_norm_eps.
constexpr double kLatentEpsilon = 1e-6;

int64_t SizeOn(Expr x, int axis) { return x.shape()[axis].value(); }

}  // namespace

AttentionWriter::AttentionWriter(ModuleWriter& writer, Expr input_ids)
    : writer_(writer), model_(writer.model), token_sizes_(input_ids.Sizes()) {
  ArrayBuilder& build = writer.Enter("positions");
  Expr count = input_ids.Size(1), queries = build.Iota(count);
  if (writer.options.has_cache) {
    const Expr past = build.Of(CacheInput(0, model_.latents ? "latent" : "key")).Size(2);
    queries = queries + past, count = past + count;
  }
  query_places_ = queries.Along(-2, kScoresRank);
  key_places_ = build.Iota(count).Along(-1, kScoresRank);
  positions_ = queries.ExpandDims(0);
  if (writer.options.has_optional_inputs) {
    const Type indices{DType::kI64, Shape::OfRank(2)};
    const Expr ones = build.Fill(build.Join({input_ids.Size(0), count}), DType::kI64, 1);
    const Expr mask = writer.Input("attention_mask", indices, "batch,", ones);
    is_shown_ = mask.Apply(BinaryKind::kNotEqual, 0).Reshape({input_ids.Size(0), 1, 1, 1, count});
    positions_ = writer.Input("position_ids", indices, ",sequence", positions_);
  }
  if (model_.frequencies.empty()) return;
  // The two halves of a row turn by the same angles.
  std::vector<double> frequencies = model_.frequencies;
  frequencies.insert(frequencies.end(), model_.frequencies.begin(), model_.frequencies.end());
  const Expr angles =
      writer.Reshape(positions().As(DType::kF32), {0, 0, 1, 1}) *
      build.Constant("frequencies",
                     Tensor::FromReals(DType::kF32, {std::ssize(frequencies)}, frequencies));
  const auto scaled = [&](UnaryKind kind) {
    return model_.rotary_scale == 1 ? angles.Map(kind) : angles.Map(kind) * model_.rotary_scale;
  };
  cosines_ = scaled(UnaryKind::kCos), sines_ = scaled(UnaryKind::kSin);
}

Value* AttentionWriter::CacheInput(int64_t layer, const std::string& part) {
  const std::string name = absl::StrCat("past_key_values.", layer, ".", part);
  const auto& latents = model_.latents;
  const Dims sizes = latents ? Dims{Dim(), 1, Dim(), latents->rank + latents->rotary_depth}
                             : Dims{Dim(), model_.kv_heads, Dim(), model_.head_depth};
  if (writer_.options.has_optional_inputs && empty_cache_ == nullptr) {
    ArrayBuilder& build = writer_.build();
    const Expr batch = build.Of(token_sizes_).Gather(0);
    empty_cache_ =
        build.Fill(build.Join({batch, sizes[1].value(), 0, sizes[3].value()}), DType::kF32, 0);
  }
  Value*& input = caches_[name];
  if (input == nullptr)
    input = writer_.Input(name, {DType::kF32, sizes}, "batch,,past,", empty_cache_);
  return input;
}

Expr AttentionWriter::Cached(int64_t layer, const std::string& part, Expr added) {
  added = writer_.Transpose(added, {0, 2, 1, 3});
  if (!writer_.options.has_cache) return added;
  const Expr all =
      writer_.build().Of(CacheInput(layer, part)).Then(op::Concat{}, {added, writer_.Index(2)});
  writer_.Output(absl::StrCat("present.", layer, ".", part), all);
  return all;
}

// A hidden key gets the lowest float, and not -inf. A query that sees no key, as in padding, then
// gives no NaN, which would reach the other tokens through the next layer's values.
Value* AttentionWriter::Mask(int64_t window) {
  Value*& mask = masks_[window];
  if (mask != nullptr) return mask;
  ArrayBuilder& build = writer_.Enter(window > 0 ? "sliding_mask" : "causal_mask");
  const Expr keys = build.Of(key_places_), queries = build.Of(query_places_);
  Expr is_seen = keys <= queries;
  if (window > 0) is_seen = is_seen.And(keys > queries - window);
  if (is_shown_ != nullptr) is_seen = is_seen.And(is_shown_);
  return mask = is_seen.Choose(writer_.Number(0), writer_.Number(-FLT_MAX));
}

Expr AttentionWriter::Rotate(Expr x) {
  if (model_.frequencies.empty()) return x;
  const int64_t pairs = std::ssize(model_.frequencies);
  // Setting each pair half a row apart, in both queries and keys, changes no score.
  if (model_.latents && model_.latents->interleaves) {
    x = writer_.Transpose(writer_.Reshape(x, {0, 0, 0, pairs, 2}), {0, 1, 2, 4, 3});
    x = writer_.Reshape(x, {0, 0, 0, 2 * pairs});
  }
  const RotaryBody::Halves halves = RotaryBody::HalvesOf({1, 1, 1, 2 * pairs});
  ArrayBuilder& build = writer_.build();
  return build.Of(build.Add(
      "rotary", RotaryBody().ToOp(),
      {x, writer_.List({0, 1, 2, 3}), cosines_, sines_, writer_.List(halves.first_begin),
       writer_.List(halves.second_begin), writer_.List(halves.sizes), writer_.Index(-1)}));
}

Expr AttentionWriter::Attend(const std::string& module, int64_t layer, Expr q, Expr k, Expr v) {
  Value* mask = Mask(model_.layers[layer].window);
  ArrayBuilder& build = writer_.Enter(module);
  const int64_t groups = SizeOn(k, 1), group = model_.heads / groups;
  const AttentionBody body{.adds_bias = true,
                           .has_sinks = model_.has_sinks,
                           .slices_values = static_cast<Value*>(k) == static_cast<Value*>(v)};
  const auto shared = [&](Expr x) { return x.Then(op::ExpandDims{}, {writer_.Index(2)}); };
  const Expr keys = shared(k);
  Values operands = {writer_.Reshape(q, {0, 0, groups, group, SizeOn(q, 3)}),
                     keys,
                     body.slices_values ? keys : shared(v),
                     writer_.List({0, 2, 3, 1, 4}),
                     writer_.List({0, 1, 2, 4, 3}),
                     writer_.List({0, 1, 2, 3, 4}),
                     writer_.List({0, 3, 1, 2, 4}),
                     writer_.Number(model_.layers[layer].attention_scale),
                     mask};
  if (body.has_sinks) {
    const Expr sinks = writer_.Vector(module + ".sinks", {model_.heads});
    operands.insert(operands.end(),
                    {writer_.Reshape(sinks, {groups, group, 1, 1}), writer_.List({-1})});
  }
  if (body.slices_values && model_.latents) {
    operands.insert(operands.end(), {writer_.List(Ints(kScoresRank)),
                                     writer_.List({-1, -1, -1, -1, model_.latents->rank})});
  }
  return build.Of(build.Add("attention", body.ToOp(), operands));
}

Expr AttentionWriter::PlainHeads(const std::string& module, int64_t layer, Expr x) {
  const auto project = [&](const std::string& part, int64_t heads) {
    const std::string name = absl::StrCat(module, ".", part);
    const Expr all = writer_.Linear(name + "_proj", x, heads * model_.head_depth, model_.qkv_bias);
    const Expr each = writer_.Reshape(all, {0, 0, heads, model_.head_depth});
    if (part == "v") return each;
    return Rotate(model_.norms_heads ? writer_.Norm(name + "_norm", each, model_.epsilon) : each);
  };
  const Expr q = project("q", model_.heads);
  const Expr k = Cached(layer, "key", project("k", model_.kv_heads));
  const Expr v = Cached(layer, "value", project("v", model_.kv_heads));
  return writer_.Reshape(Attend(module, layer, q, k, v), {0, 0, model_.heads * model_.head_depth});
}

// The heads lead, so that each matrix is read once for all tokens.
Expr AttentionWriter::TimesEachHead(Expr x, Expr matrices, bool transposes) {
  const Expr rows = writer_.Reshape(x, {-1, model_.heads, SizeOn(matrices, transposes ? 2 : 1)});
  const Expr y = writer_.Transpose(rows, {1, 0, 2}).MatMul(matrices.As(DType::kF32), transposes);
  return writer_.Transpose(y, {1, 0, 2})
      .Reshape({token_sizes_, writer_.List({model_.heads, SizeOn(y, 2)})});
}

// Multi-head latent attention (arXiv 2405.04434). A token has a latent c and one turned key r. Head
// h has the keys (K[h] c, r) and the values V[h] c. Since q . K c = (K' q) . c, and a weighted sum
// of V c is V times that of c, the matrices can go to the query and to the result instead. All
// heads then read the same (c, r) as their keys, and its start as their values.
Expr AttentionWriter::LatentHeads(const std::string& module, int64_t layer, Expr x) {
  const auto [query_rank, rank, plain, turned, value_depth, interleaves] = *model_.latents;
  const int64_t heads = model_.heads;
  const auto join = [&](Expr a, Expr b) { return a.Then(op::Concat{}, {b, writer_.Index(3)}); };
  Expr q = x;
  if (query_rank > 0) {
    q = writer_.Linear(module + ".q_a_proj", x, query_rank, model_.qkv_bias);
    q = writer_.Norm(module + ".q_a_layernorm", q, kLatentEpsilon);
  }
  q = writer_.Linear(module + (query_rank > 0 ? ".q_b_proj" : ".q_proj"), q,
                     heads * (plain + turned),
                     /*has_bias=*/false);
  q = writer_.Reshape(q, {0, 0, heads, plain + turned});
  const Expr plain_q = writer_.Part(q, 3, 0, plain),
             turned_q = Rotate(writer_.Part(q, 3, plain, turned));

  Expr token = writer_.Linear(module + ".kv_a_proj_with_mqa", x, rank + turned, model_.qkv_bias);
  token = writer_.Reshape(token, {0, 0, 1, rank + turned});
  const Expr turned_k = Rotate(writer_.Part(token, 3, rank, turned));
  const Expr latent =
      writer_.Norm(module + ".kv_a_layernorm", writer_.Part(token, 3, 0, rank), kLatentEpsilon);
  const Expr cache = Cached(layer, "latent", join(latent, turned_k));

  const std::string expansion = module + ".kv_b_proj";
  if (writer_.options.expands_latents) {
    const Expr tokens = writer_.Transpose(cache, {0, 2, 1, 3});
    Expr both = writer_.Linear(expansion, writer_.Part(tokens, 3, 0, rank),
                               heads * (plain + value_depth), /*has_bias=*/false);
    both = writer_.Reshape(both, {0, 0, heads, plain + value_depth});
    const Expr shared_k = writer_.Part(tokens, 3, rank, turned)
                              .Then(op::BroadcastTo{.mutual = true}, {writer_.List({heads, 1})});
    const Expr k = writer_.Transpose(join(writer_.Part(both, 3, 0, plain), shared_k), {0, 2, 1, 3});
    const Expr v = writer_.Transpose(writer_.Part(both, 3, plain, value_depth), {0, 2, 1, 3});
    return writer_.Reshape(Attend(module, layer, join(plain_q, turned_q), k, v),
                           {0, 0, heads * value_depth});
  }
  writer_.Enter(expansion);
  const Expr matrices =
      writer_.Reshape(writer_.Matrix(expansion + ".weight", {heads * (plain + value_depth), rank}),
                      {heads, plain + value_depth, rank});
  q = join(TimesEachHead(plain_q, writer_.Part(matrices, 1, 0, plain), false), turned_q);
  const Expr mixed = Attend(module, layer, q, cache, cache);
  writer_.Enter(expansion);
  return writer_.Reshape(TimesEachHead(mixed, writer_.Part(matrices, 1, plain, value_depth), true),
                         {0, 0, heads * value_depth});
}

Expr AttentionWriter::Attention(const std::string& module, int64_t layer, Expr x) {
  const Expr heads = model_.latents ? LatentHeads(module, layer, x) : PlainHeads(module, layer, x);
  return writer_.Linear(absl::StrCat(module, ".", model_.names.attention_out), heads, model_.hidden,
                        model_.out_bias);
}

}  // namespace grapnel::huggingface
