#include "graph/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

// Keeps the `count` positions with the highest keys, highest first. Ties stay in order, and NaN
// comes first, so that it reaches the result.
void KeepHighest(Ints& positions, const Reals& keys, int64_t count) {
  std::ranges::stable_sort(positions, std::greater(), [&](int64_t position) {
    return std::isnan(keys[position]) ? HUGE_VAL : keys[position];
  });
  positions.resize(std::min<size_t>(count, positions.size()));
}

Ints PositionsFrom(int64_t first, int64_t count) {
  Ints positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

Reals RouterScores(const op::Route& route, std::span<const double> logits) {
  Reals scores;
  const double highest = std::ranges::max(logits);
  for (const double logit : logits)
    scores.push_back(route.sigmoid ? 1 / (1 + std::exp(-logit)) : std::exp(logit - highest));
  const double sum = route.sigmoid ? 1 : std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= sum;
  return scores;
}

// A group ranks by the sum of its two highest keys.
Ints PickExperts(const op::Route& route, const Reals& keys) {
  const int64_t members = std::ssize(keys) / route.groups;
  Reals group_keys(route.groups);
  for (int64_t group = 0; group < route.groups; ++group) {
    Ints best = PositionsFrom(group * members, members);
    KeepHighest(best, keys, 2);
    for (const int64_t expert : best) group_keys[group] += keys[expert];
  }
  Ints groups = PositionsFrom(0, route.groups), experts;
  KeepHighest(groups, group_keys, route.picked_groups);
  std::ranges::sort(groups);
  for (const int64_t group : groups)
    std::ranges::copy(PositionsFrom(group * members, members), std::back_inserter(experts));
  KeepHighest(experts, keys, route.picks);
  return experts;
}

// One of the three linear layers of all the experts, and the gradients of its weights.
struct ExpertLayer {
  Reals weights, bias;  // The bias may be empty.
  int64_t outputs, inputs;
  Reals weights_gradient, bias_gradient;

  Reals Apply(int64_t expert, std::span<const double> x) const {
    Reals y(outputs);
    for (int64_t row = expert * outputs; double& sum : y) {
      sum = std::inner_product(x.begin(), x.end(), weights.begin() + row * inputs,
                               bias.empty() ? 0 : bias[row]);
      ++row;
    }
    return y;
  }
  // Adds to the gradients of x and of the weights.
  void Propagate(int64_t expert, std::span<const double> x, const Reals& dy, std::span<double> dx) {
    for (int64_t output = 0; output < outputs; ++output) {
      const int64_t row = expert * outputs + output;
      if (!bias.empty()) bias_gradient[row] += dy[output];
      for (int64_t i = 0; i < inputs; ++i) {
        dx[i] += dy[output] * weights[row * inputs + i];
        weights_gradient[row * inputs + i] += dy[output] * x[i];
      }
    }
  }
};

// What a gate and an up value give, and its slopes along both.
struct GatedUnit {
  GatedUnit(const ExpertsForm& form, double gate, double up) {
    const double limit = form.limit > 0 ? form.limit : HUGE_VAL;
    const double g = std::min(gate, limit), u = std::clamp(up, -limit, limit) + form.offset;
    const double open = 1 / (1 + std::exp(-form.sharpness * g));
    value = g * open * u;
    gate_slope = gate > limit ? 0 : u * open * (1 + form.sharpness * g * (1 - open));
    up_slope = std::abs(up) > limit ? 0 : g * open;
  }
  double value, gate_slope, up_slope;
};

class ExpertNetworks {
 public:
  using enum ExpertsForm::Operand;

  ExpertNetworks(const ExpertsForm& form, const Tensors& in) : form_(form), x_(in[kX].ToReals()) {
    std::vector<Facts> operands(in.size());
    std::ranges::transform(in, operands.begin(), Facts::Of);
    sizes_ = ExpertsSizes::Of(form, Operands(operands));
    ids_ = in[kIds].ToInts(), shares = in[kShares].ToReals();
    for (const int matrix : {kGate, kUp, kDown}) {
      layers.push_back({in[matrix].ToReals(),
                        form.biases ? in[matrix - kGate + kGateBias].ToReals() : Reals(),
                        in[matrix].dims()[1], in[matrix].dims()[2]});
    }
  }

  // One token's way through one expert.
  struct Pass {
    int64_t pick, expert, first_column;  // The last is where the token's row starts.
    std::span<const double> x;
    std::vector<GatedUnit> units;
    Reals hidden, y;
  };
  absl::Status ForEachPass(const auto& visit) const {
    for (int64_t pick = 0; pick < std::ssize(ids_); ++pick) {
      if (ids_[pick] < 0 || ids_[pick] >= sizes_.total)
        return Invalid("there is no expert ", ids_[pick], " among ", sizes_.total);
      Pass pass{pick, ids_[pick] - form_.first, pick / sizes_.picks * sizes_.hidden};
      if (pass.expert < 0 || pass.expert >= sizes_.held) continue;
      pass.x = std::span(x_).subspan(pass.first_column, sizes_.hidden);
      const Reals gates = layers[0].Apply(pass.expert, pass.x),
                  ups = layers[1].Apply(pass.expert, pass.x);
      for (int64_t i = 0; i < sizes_.width; ++i)
        pass.hidden.push_back(pass.units.emplace_back(form_, gates[i], ups[i]).value);
      pass.y = layers[2].Apply(pass.expert, pass.hidden);
      visit(pass);
    }
    return absl::OkStatus();
  }

  Reals shares;
  std::vector<ExpertLayer> layers;  // The gate, up and down.

 private:
  const ExpertsForm& form_;
  Reals x_;
  Ints ids_;
  ExpertsSizes sizes_;
};

struct ExpertKernels : Call {
  Evaluated operator()(const op::Route& route) const {
    const Reals logits = in[0].ToReals(), bias = route.biased ? in[1].ToReals() : Reals();
    const int64_t experts = in[0].dims().back();
    Reals shares;
    Ints ids;
    for (size_t row = 0; row < logits.size(); row += experts) {
      const Reals scores = RouterScores(route, std::span(logits).subspan(row, experts));
      Reals keys = scores;
      for (size_t i = 0; i < bias.size(); ++i) keys[i] += bias[i];
      const Ints picked = PickExperts(route, keys);
      double sum = 1e-20;  // Sigmoids may all be zero.
      for (const int64_t expert : picked) sum += scores[expert];
      for (const int64_t expert : picked) {
        ids.push_back(expert);
        shares.push_back(route.scale * scores[expert] / (route.normalizes ? sum : 1));
      }
    }
    return Tensors{Make(shares), Make(ids, 1)};
  }

  Evaluated operator()(const op::Experts& form) const {
    const ExpertNetworks networks(form, in);
    Reals y(OutElements());
    RETURN_IF_ERROR(networks.ForEachPass([&](const ExpertNetworks::Pass& pass) {
      for (size_t i = 0; i < pass.y.size(); ++i)
        y[pass.first_column + i] += networks.shares[pass.pick] * pass.y[i];
    }));
    return Tensors{Make(y)};
  }

  Evaluated operator()(const op::ExpertsGrad& form) const {
    ExpertNetworks networks(form, in);
    std::vector<ExpertLayer>& layers = networks.layers;
    for (ExpertLayer& layer : layers) {
      layer.weights_gradient.resize(layer.weights.size());
      layer.bias_gradient.resize(layer.bias.size());
    }
    const Reals all_dy = in.back().ToReals();
    Reals all_dx(OutElements()), dshares(OutElements(1));
    RETURN_IF_ERROR(networks.ForEachPass([&](const ExpertNetworks::Pass& pass) {
      Reals dy(pass.y.size()), dgate(pass.hidden.size());
      for (size_t i = 0; i < dy.size(); ++i) {
        dshares[pass.pick] += all_dy[pass.first_column + i] * pass.y[i];
        dy[i] = all_dy[pass.first_column + i] * networks.shares[pass.pick];
      }
      layers[2].Propagate(pass.expert, pass.hidden, dy, dgate);
      Reals dup = dgate;
      for (size_t i = 0; i < dup.size(); ++i)
        dgate[i] *= pass.units[i].gate_slope, dup[i] *= pass.units[i].up_slope;
      const std::span dx = std::span(all_dx).subspan(pass.first_column, dy.size());
      layers[0].Propagate(pass.expert, pass.x, dgate, dx);
      layers[1].Propagate(pass.expert, pass.x, dup, dx);
    }));
    Tensors results = {Make(all_dx), Make(dshares, 1)};
    for (size_t i = 0; results.size() < out.size(); ++i) {
      results.push_back(
          Make(i < 3 ? layers[i].weights_gradient : layers[i - 3].bias_gradient, results.size()));
    }
    return results;
  }
};

}  // namespace

std::optional<Evaluated> Experts(const Call& call) {
  return VisitIfHandled<Evaluated>(ExpertKernels{call}, call.op);
}

}  // namespace grapnel::reference
