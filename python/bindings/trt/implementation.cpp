#include "implementation.h"

#include <atomic>
#include <cstring>
#include <map>

namespace kiln::python::trt {
namespace {

// Guarded by the GIL.
auto& instances = *new std::map<const IVersionedInterface*, nb::handle>;

template <class Interface>
class Face : public Interface, public Implementation {
 public:
  explicit Face(nb::handle instance) : Implementation(this, instance) {}
  APILanguage getAPILanguage() const noexcept override { return APILanguage::kPYTHON; }
};

template <class Interface>
struct Adapter;

template <>
struct Adapter<ILogger> : Face<ILogger> {
  using Face::Face;
  void log(Severity severity, const char* message) noexcept override {
    with("log", [&](nb::handle call) { call(severity, text(message)); });
  }
};

template <>
struct Adapter<IErrorRecorder> : Face<IErrorRecorder> {
  using Face::Face;
  int32_t getNbErrors() const noexcept override { return ask(0, "num_errors"); }
  nvinfer1::ErrorCode getErrorCode(int32_t index) const noexcept override {
    return ask(nvinfer1::ErrorCode::kUNSPECIFIED_ERROR, "get_error_code", index);
  }
  ErrorDesc getErrorDesc(int32_t index) const noexcept override {
    thread_local std::string description;
    description = ask(std::string(), "get_error_desc", index);
    return description.c_str();
  }
  bool hasOverflowed() const noexcept override { return ask(false, "has_overflowed"); }
  void clear() noexcept override { tell("clear"); }
  bool reportError(nvinfer1::ErrorCode code, ErrorDesc description) noexcept override {
    bool fatal = true;
    with("report_error",
         [&](nb::handle call) { fatal = as<bool>(call(code, text(description)), ""); });
    return fatal;
  }
  RefCount incRefCount() noexcept override { return ++users; }
  RefCount decRefCount() noexcept override { return --users; }

  std::atomic<RefCount> users = 0;
};

template <>
struct Adapter<IProfiler> : Face<IProfiler> {
  using Face::Face;
  void reportLayerTime(const char* layer, float ms) noexcept override {
    with("report_layer_time", [&](nb::handle call) { call(text(layer), ms); });
  }
};

template <>
struct Adapter<IProgressMonitor> : Face<IProgressMonitor> {
  using Face::Face;
  void phaseStart(const char* phase, const char* parent, int32_t steps) noexcept override {
    raised = !tell("phase_start", phase, parent, steps);
  }
  bool stepComplete(const char* phase, int32_t step) noexcept override {
    return !raised && ask(false, "step_complete", phase, step);
  }
  void phaseFinish(const char* phase) noexcept override { tell("phase_finish", phase); }

  std::atomic<bool> raised = false;
};

template <>
struct Adapter<IDebugListener> : Face<IDebugListener> {
  using Face::Face;
  bool processDebugTensor(const void* address, TensorLocation location, nvinfer1::DataType type,
                          const Dims& shape, const char* name, cudaStream_t stream) override {
    return tell("process_debug_tensor", Address{address}, location, type, shape, name,
                Address{stream});
  }
};

template <>
struct Adapter<IGpuAllocator> : Face<IGpuAllocator> {
  using Face::Face;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept override {
    return ask(Address(), "allocate", size, alignment, flags);
  }
  void* reallocate(void* memory, uint64_t alignment, uint64_t size) noexcept override {
    return ask(Address(), "reallocate", Address{memory}, alignment, size);
  }
  bool deallocate(void* memory) noexcept override {
    return ask(false, "deallocate", Address{memory});
  }
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                      cudaStream_t stream) noexcept override {
    return ask(Address(), "allocate_async", size, alignment, flags, Address{stream});
  }
  bool deallocateAsync(void* memory, cudaStream_t stream) noexcept override {
    return ask(false, "deallocate_async", Address{memory}, Address{stream});
  }
};

template <>
struct Adapter<IOutputAllocator> : Face<IOutputAllocator> {
  using Face::Face;
  void* reallocateOutputAsync(const char* name, void* memory, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) override {
    return ask(Address(), "reallocate_output_async", name, Address{memory}, size, alignment,
               Address{stream});
  }
  void notifyShape(const char* name, const Dims& shape) noexcept override {
    tell("notify_shape", name, shape);
  }
};

int64_t copy_read(nb::handle given, void* destination, int64_t size) {
  const Bytes bytes(given);
  if (std::cmp_greater(bytes.size, size)) {
    throw nb::value_error("read gave more bytes than it was asked for");
  }
  std::memcpy(destination, bytes.data, bytes.size);
  return static_cast<int64_t>(bytes.size);
}

template <>
struct Adapter<IStreamReader> : Face<IStreamReader> {
  using Face::Face;
  int64_t read(void* destination, int64_t size) override {
    int64_t count = -1;
    with("read", [&](nb::handle call) { count = copy_read(call(size), destination, size); });
    return count;
  }
};

template <>
struct Adapter<IStreamReaderV2> : Face<IStreamReaderV2> {
  using Face::Face;
  int64_t read(void* destination, int64_t size, cudaStream_t stream) noexcept override {
    int64_t count = -1;
    with("read", [&](nb::handle call) {
      count = copy_read(call(size, Address{stream}), destination, size);
    });
    return count;
  }
  bool seek(int64_t offset, SeekPosition where) noexcept override {
    return ask(false, "seek", offset, where);
  }
};

template <>
struct Adapter<IStreamWriter> : Face<IStreamWriter> {
  using Face::Face;
  int64_t write(const void* data, int64_t size) override {
    constexpr int64_t kMostCopied = int64_t{64} << 20;
    int64_t done = 0;
    const bool has_run = with("write", [&](nb::handle call) {
      for (bool took_all = true; took_all && done < size;) {
        const int64_t offered = std::min(size - done, kMostCopied);
        const nb::bytes part(static_cast<const char*>(data) + done, offered);
        const auto count = as<int64_t>(call(part), "write");
        took_all = count == offered;
        done += count;
      }
    });
    return has_run ? done : -1;
  }
};

template <class Interface>
Interface* find_or_adapt(nb::handle instance, const char* name) {
  if (!nb::isinstance(instance, from_package("interfaces", name))) return nullptr;
  return adapter_for<Adapter<Interface>>(instance, name);
}

}  // namespace

#define KILN_DEFINE_ADAPTER(Interface)                     \
  template <>                                              \
  Interface* adapter_of<Interface>(nb::handle instance) {  \
    return find_or_adapt<Interface>(instance, #Interface); \
  }
KILN_CALLBACK_INTERFACES(KILN_DEFINE_ADAPTER)

nb::object instance_of(const IVersionedInterface* adapter) {
  const auto found = instances.find(adapter);
  return found == instances.end() ? nb::none() : nb::borrow(found->second);
}

Implementation::Implementation(const IVersionedInterface* face, nb::handle instance)
    : instance_(instance), face_(face) {
  instances[face] = instance;
}

Implementation::~Implementation() {
  call_back("a destructor", [&] { instances.erase(face_); });
}

bool Implementation::with(const char* attribute,
                          const std::function<void(nb::handle)>& use) const noexcept {
  return call_back(attribute, [&] { use(nb::object(instance_.attr(attribute))); });
}

void Implementation::refuse(nb::handle value, const char* source) const {
  PyErr_Format(PyExc_TypeError, "%s.%s cannot give %R", nb::inst_name(instance_).c_str(), source,
               value.ptr());
  throw nb::python_error();
}

}  // namespace kiln::python::trt
