#include "plan/ops/op_geometry.h"

#include "base/overloaded.h"

namespace grapnel {
namespace {

struct WindowGeometries {
  const std::vector<Facts>& in;
  const std::vector<Type>& out;

  Geometry operator()(const op::Conv& conv) const {
    return Geometry::OfConv(conv.window, conv.filter, in[0].shape(), in[1].shape());
  }
  Geometry operator()(const op::ConvBackpropInput& conv) const {
    return Geometry::OfConv(conv.window, conv.filter, out[0].shape, in[1].shape());
  }
  Geometry operator()(const op::ConvBackpropFilter& conv) const {
    return Geometry::OfConv(conv.window, conv.filter, in[0].shape(), out[0].shape);
  }
  Geometry operator()(const OneOf<op::Pool, op::Patches> auto& pool) const {
    return Geometry::OfWindow(pool.window, in[0].shape(), pool.size);
  }
  Geometry operator()(const op::PoolGrad& grad) const {
    return Geometry::OfWindow(grad.window, out[0].shape, grad.size);
  }
  Geometry operator()(const OneOf<op::Dilation, op::DilationGrad> auto& dilation) const {
    Ints size = in[1].shape().sizes();
    size.pop_back();
    return Geometry::OfWindow(dilation.window, in[0].shape(), size);
  }
};

}  // namespace

Geometry GeometryOf(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out) {
  return *VisitIfHandled<Geometry>(WindowGeometries{in, out}, op);
}

}  // namespace grapnel
