#include "NvOnnxParser.h"
#include "parts.h"

namespace kiln::python::trt {
namespace {

using nvonnxparser::IParser;
using nvonnxparser::IParserRefitter;
using Path = std::optional<nb::object>;

/// The network or the refitter that a parser writes to.
const INoCopy& target_of(nb::handle parser) { return *nb::inst_ptr<INoCopy>(parent_of(parser)); }

template <class Parser>
bool on_target(nb::pointer_and_handle<Parser> self, const std::function<bool()>& work) {
  const InUse use(target_of(self.h));
  return released(work);
}

template <class Parser>
void define_reader(nb::class_<Parser>& type, const char* name,
                   bool (Parser::*method)(const void*, size_t, const char*) noexcept) {
  const auto call = [method](nb::pointer_and_handle<Parser> self, const BytesLike& model,
                             const Path& file) {
    const Bytes bytes(model);
    const std::string path = file ? path_of(*file) : "";
    return on_target(self, [&] {
      return (self.p->*method)(bytes.data, bytes.size, file ? path.c_str() : nullptr);
    });
  };
  type.def(name, call, "model"_a, "path"_a = nb::none());
}

/// A copy, since `clear_errors` deletes the original.
nb::object copy_error(const nvonnxparser::IParserError* error) {
  if (!error) return nb::none();
  return from_package("values", "ParserError")(
      error->code(), text(error->desc()), text(error->file()), error->line(), error->func(),
      error->node(), text(error->nodeName()), text(error->nodeOperator()),
      strings(error->localFunctionStack(), error->localFunctionStackSize()));
}

template <class Parser>
void define_shared(nb::class_<Parser>& type) {
  using Self = nb::pointer_and_handle<Parser>;
  static constexpr auto idle = [](Self self) {
    InUse::refuse_other_threads(&target_of(self.h));
    return self.p;
  };
  define_reader(type, "load_model_proto", &Parser::loadModelProto);
  type.def(
          "load_initializer",
          [](Self self, const char* name, Address data, size_t size) {
            return idle(self)->loadInitializer(name, data, size);
          },
          "name"_a, "data"_a, "size"_a)
      .def_prop_ro("num_errors", [](Self self) { return idle(self)->getNbErrors(); })
      .def(
          "get_error", [](Self self, int index) { return copy_error(idle(self)->getError(index)); },
          "index"_a,
          nb::sig("def get_error(self, index: int) -> tensorkiln._trt.values.ParserError"))
      .def("clear_errors", [](Self self) { idle(self)->clearErrors(); });
}

Shape subgraph_nodes(IParser& parser, int64_t index) {
  int64_t size = 0;
  const int64_t* const nodes = parser.getSubgraphNodes(index, size);
  return nodes ? Shape(nodes, nodes + size) : Shape();
}

void bind_network_parser(nb::module_& module) {
  using P = IParser;
  using Self = nb::pointer_and_handle<P>;
  nb::class_<P> type = define<P>(module, "OnnxParser");
  define_shared(type);
  define_reader(type, "parse", &P::parse);
  define_reader(type, "supports_model_v2", &P::supportsModelV2);
  type.def(nb::new_([](INetworkDefinition& network, ILogger& logger) {
             return required(Owned(nvonnxparser::createParser(network, logger)),
                             "cannot make a parser");
           }),
           "network"_a, "logger"_a, nb::call_policy<Parent<1>>(), kHolds<0, 3>)
      .def(
          "parse_from_file",
          [](Self self, nb::handle file) {
            const std::string path = path_of(file);
            return on_target(self, [&] { return self.p->parseFromFile(path.c_str(), 0); });
          },
          "model"_a)
      .def(
          "parse_with_weight_descriptors",
          [](nb::handle self, const BytesLike& model) {
            return nb::cast<bool>(self.attr("parse")(model));
          },
          "model"_a)
      .def("parse_model_proto",
           [](Self self) { return on_target(self, [&] { return self.p->parseModelProto(); }); })
      .def(
          "supports_model",
          [](Self self, const BytesLike& model, const Path& file) {
            const bool supported = nb::cast<bool>(self.h.attr("supports_model_v2")(model, file));
            std::vector<std::pair<Shape, bool>> subgraphs;
            for (int64_t i = 0; i < self.p->getNbSubgraphs(); ++i) {
              subgraphs.emplace_back(subgraph_nodes(*self.p, i), self.p->isSubgraphSupported(i));
            }
            return std::pair(supported, subgraphs);
          },
          "model"_a, "path"_a = nb::none())
      .def("supports_operator", &P::supportsOperator, "op_name"_a)
      .def_prop_ro("num_subgraphs", &P::getNbSubgraphs)
      .def("is_subgraph_supported", &P::isSubgraphSupported, "index"_a)
      .def("get_subgraph_nodes", subgraph_nodes, "index"_a)
      .def_prop_rw("flags", &P::getFlags, &P::setFlags)
      .def("set_flag", &P::setFlag, "flag"_a)
      .def("clear_flag", &P::clearFlag, "flag"_a)
      .def("get_flag", &P::getFlag, "flag"_a)
      .def("get_layer_output_tensor", &P::getLayerOutputTensor, "name"_a, "i"_a, kPart)
      .def("set_builder_config", &P::setBuilderConfig, "builder_config"_a, kBorrows)
      .def("get_used_vc_plugin_libraries", [](const P& self) {
        int64_t size = 0;
        const char* const* const paths = self.getUsedVCPluginLibraries(size);
        return strings(paths, size);
      });
  module.def("get_nv_onnx_parser_version", getNvOnnxParserVersion);
}

void bind_refitting_parser(nb::module_& module) {
  using P = IParserRefitter;
  using Self = nb::pointer_and_handle<P>;
  nb::class_<P> type = define<P>(module, "OnnxParserRefitter");
  define_shared(type);
  define_reader(type, "refit_from_bytes", &P::refitFromBytes);
  type.def(nb::new_([](IRefitter& refitter, ILogger& logger) {
             return required(Owned(nvonnxparser::createParserRefitter(refitter, logger)),
                             "cannot make a parser");
           }),
           "refitter"_a, "logger"_a, nb::call_policy<Parent<1>>(), kHolds<0, 3>)
      .def(
          "refit_from_file",
          [](Self self, nb::handle file) {
            const std::string path = path_of(file);
            return on_target(self, [&] { return self.p->refitFromFile(path.c_str()); });
          },
          "model"_a)
      .def("refit_model_proto",
           [](Self self) { return on_target(self, [&] { return self.p->refitModelProto(); }); });
}

}  // namespace

void bind_parser(nb::module_& module) {
  bind_network_parser(module);
  bind_refitting_parser(module);
}

}  // namespace kiln::python::trt
