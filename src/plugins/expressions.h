#pragma once

#include <deque>
#include <exception>

#include "boundary/reporter.h"
#include "ir/graph.h"
#include "kiln/trt/plugin_types.h"

namespace tk::api {

/// A size that a plugin writes to one of its outputs.
struct SizeTensor {
  int output;
  Dim symbol;
  Dim upper;
};

/// `Dim`s as a plugin computes with them.
class Expressions final : public nv::IExprBuilder {
 public:
  /// Size tensors become symbols of `graph`, called `name`.
  Expressions(Graph& graph, std::string name) : graph_(graph), name_(std::move(name)) {}

  Graph& graph() const { return graph_; }
  std::vector<nv::DimsExprs> wrap(const std::vector<Shape>& shapes);
  /// Fails if the plugin left the shape unfinished, or made a call that failed.
  Shape unwrap(const nv::DimsExprs& shape, int output) const;
  const std::vector<SizeTensor>& size_tensors() const { return size_tensors_; }

  const nv::IDimensionExpr* constant(int64_t value) noexcept override;
  const nv::IDimensionExpr* operation(nv::DimensionOperation op, const nv::IDimensionExpr& first,
                                      const nv::IDimensionExpr& second) noexcept override;
  const nv::IDimensionExpr* declareSizeTensor(int32_t output, const nv::IDimensionExpr& opt,
                                              const nv::IDimensionExpr& upper) noexcept override;

 private:
  struct Expression final : nv::IDimensionExpr {
    explicit Expression(Dim value = 0, bool is_declared = false)
        : dim(std::move(value)), is_size_tensor(is_declared) {}
    bool isConstant() const noexcept override { return dim.is_constant(); }
    int64_t getConstantValue() const noexcept override {
      return isConstant() ? dim.offset() : INT64_MIN;
    }
    bool isSizeTensor() const noexcept override { return is_size_tensor; }

    Dim dim;
    bool is_size_tensor;
  };

  /// Plugins use a result unchecked, so a failure gives a placeholder, and is kept for `unwrap`.
  template <class Compute>
  const nv::IDimensionExpr* make(const Compute& compute, bool is_size_tensor = false) noexcept;
  const Dim& dim_of(const nv::IDimensionExpr* expression) const;

  Graph& graph_;
  std::string name_;
  std::deque<Expression> expressions_;
  Expression placeholder_{1};
  std::exception_ptr failure_;
  std::vector<SizeTensor> size_tensors_;
};

}  // namespace tk::api
