#ifndef GRAPNEL_FORMATS_HUGGINGFACE_DECODER_PARTS_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_DECODER_PARTS_H_

#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "formats/huggingface/decoder.h"
#include "graph/editing/expression.h"

namespace grapnel::huggingface {

// Adds the weights and the small modules that a decoder is made of. A module's nodes are named
// after it, as in "model.norm/rms_norm". After a failure every call does nothing.
class ModuleWriter {
 public:
  ModuleWriter(const Architecture& architecture, const DecoderOptions& chosen,
               const WeightSource& source);

  // Later nodes belong to this module.
  ArrayBuilder& Enter(const std::string& module);
  ArrayBuilder& build() { return build_; }

  Expr Input(const std::string& name, Type type, const std::string& size_names,
             Value* otherwise = nullptr);
  void Output(const std::string& name, Value* value);
  Expr Matrix(const std::string& name, const Ints& dims);  // In the type that it is stored in.
  Expr Vector(const std::string& name, const Ints& dims);  // In f32.
  // All layers share these literals.
  Expr List(const Ints& values);
  Expr Index(int64_t value);
  Expr Number(double value);

  // A size of 0 keeps that of the same axis.
  Expr Reshape(Expr x, const Ints& sizes);
  Expr Transpose(Expr x, const Ints& axes) { return x.Then(op::Transpose{}, {List(axes)}); }
  // So many places of one axis, which is not negative.
  Expr Part(Expr x, int axis, int64_t begin, int64_t size);
  Expr Linear(const std::string& module, Expr x, int64_t outputs, bool has_bias);
  Expr Norm(const std::string& module, Expr x, double epsilon);

  absl::StatusOr<Graph> Finish() &&;

  const Architecture& model;
  const DecoderOptions& options;

 private:
  Expr Weight(const std::string& name, const Ints& dims, std::optional<DType> dtype);
  Expr Literal(const Tensor& value);

  const WeightSource& source_;
  Graph graph_;
  ArrayBuilder build_;
  std::map<std::string, Value*> literals_;
  absl::flat_hash_set<const Node*> weights_;
};

// Adds each layer's attention, and what they share: the positions, the angles and the masks.
class AttentionWriter {
 public:
  AttentionWriter(ModuleWriter& writer, Expr input_ids);

  Expr positions() const { return writer_.build().Of(positions_); }
  // From the normalized stream to what is added to it. `module` is as in
  // "model.layers.0.self_attn".
  Expr Attention(const std::string& module, int64_t layer, Expr x);

 private:
  Value* CacheInput(int64_t layer, const std::string& part);
  // Gives [batch, heads, all tokens, depth] for the new tokens' [batch, sequence, heads, depth].
  Expr Cached(int64_t layer, const std::string& part, Expr added);
  Value* Mask(int64_t window);
  Expr Rotate(Expr x);
  // q is [batch, sequence, heads, depth], and so is the result. k and v are as Cached() gives them.
  Expr Attend(const std::string& module, int64_t layer, Expr q, Expr k, Expr v);
  Expr PlainHeads(const std::string& module, int64_t layer, Expr x);
  Expr LatentHeads(const std::string& module, int64_t layer, Expr x);
  // Each head of x times its own matrix.
  Expr TimesEachHead(Expr x, Expr matrices, bool transposes);

  ModuleWriter& writer_;
  const Architecture& model_;
  std::map<std::string, Value*> caches_;
  Value* empty_cache_ = nullptr;     // The default of each, if they may be left out.
  std::map<int64_t, Value*> masks_;  // By window.
  Value *token_sizes_ = nullptr, *positions_ = nullptr, *cosines_ = nullptr, *sines_ = nullptr;
  // These broadcast against the scores. The last is null if no token can be hidden.
  Value *query_places_ = nullptr, *key_places_ = nullptr, *is_shown_ = nullptr;
};

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_DECODER_PARTS_H_
