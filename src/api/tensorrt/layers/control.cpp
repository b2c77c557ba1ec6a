#include "api/tensorrt/layers/layer.h"
#include "network/layers/nesting.h"

namespace tk::api {
namespace {

using enum nv::LayerType;

/// What a loop and a conditional share.
template <class Interface>
class ConstructAdapter : public Interface {
 public:
  ConstructAdapter(NetworkAdapter& network, const char* interface, std::string name)
      : network_(network),
        reporter_(network.follower(interface)),
        construct_(std::make_shared<Construct>(Construct{std::move(name)})) {}

  void setName(const char* name) noexcept override {
    reporter_.succeeds([&] { construct_->name = checked_text(name, "the name"); });
  }
  const char* getName() const noexcept override { return construct_->name.c_str(); }

 protected:
  template <class Layer, class Configure>
  Layer* add(const LayerInputs& inputs, const Configure& configure,
             const char* method = __builtin_FUNCTION()) {
    const auto join = [&](Layer& layer) {
      layer.owner = this;
      layer.edit([&] { layer.settings_to_edit()["construct"] = OpaqueAttribute(construct_); });
      configure(layer);
    };
    return network_.add_layer<Layer>(inputs, join, method);
  }

  /// Reports it if there is one already.
  bool lacks(const nv::ILayer* layer, const char* what,
             const char* method = __builtin_FUNCTION()) const {
    const auto work = [&] {
      if (layer) fail(Fault::invalid_argument, "'{}' has {} already", construct_->name, what);
    };
    return reporter_.succeeds(work, method);
  }

 private:
  NetworkAdapter& network_;
  Reporter reporter_;
  std::shared_ptr<Construct> construct_;
};

template <class Interface>
struct LoopBoundary : LayerAdapter<Interface> {
  using LayerAdapter<Interface>::LayerAdapter;
  nv::ILoop* getLoop() const noexcept final { return owner; }

  nv::ILoop* owner = nullptr;
};

struct TripLimitLayer final : LoopBoundary<nv::ITripLimitLayer> {
  using LoopBoundary::LoopBoundary;
  static LayerKind describe() { return {kTRIP_LIMIT, "TripLimit", 1, {}, 0}; }

  nv::TripLimit getTripLimit() const noexcept override { return get<nv::TripLimit>("is_test"); }
};

struct RecurrenceLayer final : LoopBoundary<nv::IRecurrenceLayer> {
  using LoopBoundary::LoopBoundary;
  static LayerKind describe() { return {kRECURRENCE, "Recurrence", 2}; }
};

struct IteratorLayer final : LoopBoundary<nv::IIteratorLayer> {
  using LoopBoundary::LoopBoundary;
  static LayerKind describe() { return {kITERATOR, "Iterator"}; }

  void setAxis(int32_t value) noexcept override { set_integer("axis", value); }
  int32_t getAxis() const noexcept override { return get<int32_t>("axis"); }
  void setReverse(bool value) noexcept override { set_integer("reverse", value); }
  bool getReverse() const noexcept override { return get<bool>("reverse"); }
};

struct LoopOutputLayer final : LoopBoundary<nv::ILoopOutputLayer> {
  using LoopBoundary::LoopBoundary;
  static LayerKind describe() { return {kLOOP_OUTPUT, "LoopOutput", 2}; }

  nv::LoopOutput getLoopOutput() const noexcept override {
    const auto kind = get<nv::LoopOutput>("operation");
    return kind == nv::LoopOutput::kLAST_VALUE && input(1) ? nv::LoopOutput::kCONCATENATE : kind;
  }
  void setAxis(int32_t value) noexcept override { set_integer("axis", value); }
  int32_t getAxis() const noexcept override { return get<int32_t>("axis"); }
};

class Loop final : public ConstructAdapter<nv::ILoop> {
 public:
  using ConstructAdapter::ConstructAdapter;

  nv::IRecurrenceLayer* addRecurrence(nv::ITensor& initial) noexcept override {
    return add<RecurrenceLayer>({&initial}, keep_defaults);
  }

  nv::ITripLimitLayer* addTripLimit(nv::ITensor& tensor, nv::TripLimit kind) noexcept override {
    const bool is_test = kind == nv::TripLimit::kWHILE;
    nv::ITripLimitLayer*& limit = is_test ? test_ : count_;
    if (!lacks(limit, is_test ? "a kWHILE limit" : "a kCOUNT limit")) return nullptr;
    return limit = add<TripLimitLayer>(
               {&tensor}, [&](auto& layer) { layer.set_enum("is_test", kind, "addTripLimit"); });
  }

  nv::IIteratorLayer* addIterator(nv::ITensor& tensor, int32_t axis,
                                  bool reverse) noexcept override {
    return add<IteratorLayer>({&tensor}, [&](auto& layer) {
      layer.setAxis(axis);
      layer.setReverse(reverse);
    });
  }

  nv::ILoopOutputLayer* addLoopOutput(nv::ITensor& tensor, nv::LoopOutput kind,
                                      int32_t axis) noexcept override {
    return add<LoopOutputLayer>({&tensor}, [&](auto& layer) {
      layer.set_enum("operation", kind, "addLoopOutput");
      layer.setAxis(axis);
    });
  }

 private:
  nv::ITripLimitLayer* count_ = nullptr;
  nv::ITripLimitLayer* test_ = nullptr;
};

template <class Interface>
struct ConditionalBoundary : LayerAdapter<Interface> {
  using LayerAdapter<Interface>::LayerAdapter;
  nv::IIfConditional* getConditional() const noexcept final { return owner; }

  nv::IIfConditional* owner = nullptr;
};

struct ConditionLayer final : ConditionalBoundary<nv::IConditionLayer> {
  using ConditionalBoundary::ConditionalBoundary;
  static LayerKind describe() { return {kCONDITION, "Condition", 1, {}, 0}; }
};

struct ConditionalInputLayer final : ConditionalBoundary<nv::IIfConditionalInputLayer> {
  using ConditionalBoundary::ConditionalBoundary;
  static LayerKind describe() { return {kCONDITIONAL_INPUT, "ConditionalInput"}; }
};

struct ConditionalOutputLayer final : ConditionalBoundary<nv::IIfConditionalOutputLayer> {
  using ConditionalBoundary::ConditionalBoundary;
  static LayerKind describe() { return {kCONDITIONAL_OUTPUT, "ConditionalOutput"}; }
};

class Conditional final : public ConstructAdapter<nv::IIfConditional> {
 public:
  using ConstructAdapter::ConstructAdapter;

  nv::IConditionLayer* setCondition(nv::ITensor& condition) noexcept override {
    if (!lacks(condition_, "a condition")) return nullptr;
    return condition_ = add<ConditionLayer>({&condition}, keep_defaults);
  }
  nv::IIfConditionalOutputLayer* addOutput(nv::ITensor& a, nv::ITensor& b) noexcept override {
    return add<ConditionalOutputLayer>({&a, &b}, keep_defaults);
  }
  nv::IIfConditionalInputLayer* addInput(nv::ITensor& input) noexcept override {
    return add<ConditionalInputLayer>({&input}, keep_defaults);
  }

 private:
  nv::IConditionLayer* condition_ = nullptr;
};

struct AssertionLayer final : LayerAdapter<nv::IAssertionLayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {kASSERTION, "Assertion", 1, {}, 0}; }

  void setMessage(const char* value) noexcept override {
    edit([&] { settings_to_edit()["message"] = std::string(checked_text(value, "the message")); });
  }
  const char* getMessage() const noexcept override { return text("message"); }
};

}  // namespace

nv::ILoop* NetworkAdapter::addLoop() noexcept {
  return attempt(nullptr, [&] {
    const auto loop =
        std::make_shared<Loop>(*this, "ILoop", str("(Unnamed Loop* {})", constructs_.size()));
    constructs_.push_back(loop);
    return loop.get();
  });
}

nv::IIfConditional* NetworkAdapter::addIfConditional() noexcept {
  return attempt(nullptr, [&] {
    const auto conditional = std::make_shared<Conditional>(
        *this, "IIfConditional", str("(Unnamed Conditional* {})", constructs_.size()));
    constructs_.push_back(conditional);
    return conditional.get();
  });
}

nv::IAssertionLayer* NetworkAdapter::addAssertion(nv::ITensor& condition,
                                                  const char* message) noexcept {
  return add_layer<AssertionLayer>({&condition}, [&](auto& layer) { layer.setMessage(message); });
}

}  // namespace tk::api
