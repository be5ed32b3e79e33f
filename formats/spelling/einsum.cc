// Einsum as transposes, sums and matrix products, taking its operands from left to right. In the
// product of two terms, a letter that both have is a batch axis if something later needs it, and is
// summed over if not. The other letters make the rows and the columns.
//
//   "bqhd,bkhd->bhqk":  matmul([b, h, q, d], [b, h, d, k])

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "formats/spelling/spellings.h"

namespace grapnel::spelling {
namespace {

// The axes that an ellipsis stands for get these names, counted from its end.
constexpr std::string_view kEllipsisAxes = "0123456789";

struct EinsumTerm {
  Value* value;
  std::string letters;  // One for each axis.
};

std::string LettersWhere(std::string letters, std::string_view others, bool are_among) {
  std::erase_if(letters,
                [&](char letter) { return absl::StrContains(others, letter) != are_among; });
  return letters;
}
std::string Common(std::string letters, std::string_view others) {
  return LettersWhere(std::move(letters), others, /*are_among=*/true);
}
std::string Without(std::string letters, std::string_view others) {
  return LettersWhere(std::move(letters), others, /*are_among=*/false);
}

Ints AxesOf(const EinsumTerm& term, std::string_view letters) {
  Ints axes;
  for (const char letter : letters) axes.push_back(static_cast<int64_t>(term.letters.find(letter)));
  return axes;
}

EinsumTerm SummedDownTo(ArrayBuilder& build, EinsumTerm term, std::string_view needed) {
  const Ints axes = AxesOf(term, Without(term.letters, needed));
  if (axes.empty()) return term;
  return {build.Add(op::Reduce{ReduceKind::kSum}, {term.value, build.Indices(axes)}),
          Common(term.letters, needed)};
}

Value* SizesOf(ArrayBuilder& build, const EinsumTerm& term, std::string_view letters) {
  return build.Add(op::Gather{}, {build.Add(op::ShapeOf{DType::kI64}, {term.value}),
                                  build.Indices(AxesOf(term, letters)), build.Index(0)});
}

// With the batch's axes, and then one for all of `rows` and one for all of `columns`.
Value* AsMatrices(ArrayBuilder& build, const EinsumTerm& term, const std::string& batch,
                  const std::string& rows, const std::string& columns) {
  Value* ordered = build.Transpose(term.value, AxesOf(term, batch + rows + columns));
  if (rows.size() == 1 && columns.size() == 1) return ordered;
  const auto count = [&](std::string_view letters) {
    Value* product = build.Indices({1});
    for (const char letter : letters)
      product = build.Binary(BinaryKind::kMul, product, SizesOf(build, term, {&letter, 1}));
    return product;
  };
  return build.Add(
      op::Reshape{},
      {ordered, build.Join({SizesOf(build, term, batch), count(rows), count(columns)})});
}

EinsumTerm Contracted(ArrayBuilder& build, EinsumTerm a, EinsumTerm b, const std::string& needed) {
  a = SummedDownTo(build, a, needed + b.letters);
  b = SummedDownTo(build, b, needed + a.letters);
  const std::string shared = Common(a.letters, b.letters), batch = Common(shared, needed),
                    summed = Without(shared, needed), rows = Without(a.letters, shared),
                    columns = Without(b.letters, shared);
  Value* product = build.Add(op::MatMul{}, {AsMatrices(build, a, batch, rows, summed),
                                            AsMatrices(build, b, batch, summed, columns)});
  if (rows.size() != 1 || columns.size() != 1) {
    product =
        build.Add(op::Reshape{},
                  {product, build.Join({build.Of(product).Sizes(0, std::ssize(batch)),
                                        SizesOf(build, a, rows), SizesOf(build, b, columns)})});
  }
  return {product, batch + rows + columns};
}

bool RepeatsALetter(std::string letters) {
  std::ranges::sort(letters);
  return std::ranges::adjacent_find(letters) != letters.end();
}

// Takes the diagonal of each pair of axes that share a letter.
EinsumTerm WithoutRepeats(ArrayBuilder& build, EinsumTerm term) {
  for (size_t first = 0; first < term.letters.size();) {
    const char letter = term.letters[first];
    const size_t second = term.letters.find(letter, first + 1);
    if (second == std::string::npos) {
      ++first;
      continue;
    }
    const Expr x = build.Of(term.value).MoveAxis(second, 0).MoveAxis(first + 1, 0),
               positions = x.Positions(0);
    term.value = x.Then(op::GatherNd{}, {positions.Then(op::Pack{1}, {positions})});
    term.letters = letter + term.letters.erase(second, 1).erase(first, 1);
    first = 0;
  }
  return term;
}

}  // namespace

absl::StatusOr<Value*> Einsum(ArrayBuilder& build, std::string_view text, const Values& operands) {
  const std::string equation = absl::StrReplaceAll(text, {{" ", ""}, {"...", "*"}});
  const std::pair<std::string, std::string> sides =
      absl::StrSplit(equation, absl::MaxSplits("->", 1));
  const std::vector<std::string> listed = absl::StrSplit(sides.first, ',');
  if (std::ssize(listed) != std::ssize(operands) ||
      !std::ranges::all_of(Without(sides.first + sides.second, ",*"), absl::ascii_isalpha))
    return Invalid("its equation does not suit its operands");
  const auto spelled_out = [](std::string_view letters, size_t hidden) {
    return absl::StrReplaceAll(letters,
                               {{"*", kEllipsisAxes.substr(kEllipsisAxes.size() - hidden)}});
  };
  std::vector<std::string> letters;
  size_t most_hidden = 0;
  for (int i = 0; i < std::ssize(operands); ++i) {
    const int rank = build.Of(operands[i]).Rank();
    RETURN_IF_ERROR(build.status());
    const size_t hidden =
        std::clamp<int64_t>(rank + 1 - std::ssize(listed[i]), 0, kEllipsisAxes.size());
    if (absl::StrContains(listed[i], '*')) most_hidden = std::max(most_hidden, hidden);
    letters.push_back(spelled_out(listed[i], hidden));
    if (std::ssize(letters[i]) != rank) return Invalid("its equation does not suit operand ", i);
  }
  std::string result = sides.second;
  if (!absl::StrContains(equation, "->")) {
    // The ellipsis comes first, and then the letters that appear once, in order.
    result = Without(sides.first, ",*");
    std::erase_if(result, [&](char letter) { return std::ranges::count(sides.first, letter) > 1; });
    std::ranges::sort(result);
    result.insert(0, "*");
  }
  result = spelled_out(result, most_hidden);
  if (RepeatsALetter(result) || !Without(result, absl::StrJoin(letters, "")).empty())
    return Invalid("its equation cannot give that result");

  EinsumTerm term = WithoutRepeats(build, {operands[0], letters[0]});
  for (int i = 1; i < std::ssize(operands); ++i)
    term = Contracted(build, term, WithoutRepeats(build, {operands[i], letters[i]}),
                      result + absl::StrJoin(letters.begin() + i + 1, letters.end(), ""));
  term = SummedDownTo(build, term, result);
  Value* y = build.Transpose(term.value, AxesOf(term, result));
  // A runtime may broadcast a summed axis of size 1, which a matrix product refuses.
  if (!build.status().ok()) return Unsupported(build.status().message());
  return y;
}

}  // namespace grapnel::spelling
