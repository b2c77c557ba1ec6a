#include "emulator/emulator.h"

#include <cstdlib>

#include "base/error.h"
#include "emulator/driver_state.h"
#include "emulator/host_compiler.h"

namespace tk::emulator {
namespace {

ThreadOrder order_from_environment(ThreadOrder otherwise) {
  const char* chosen = secure_getenv("KILN_EMULATOR_ORDER");
  if (chosen == nullptr) return otherwise;
  const std::string_view name = chosen;
  if (name == "forward") return ThreadOrder::forward;
  if (name == "reverse") return ThreadOrder::reverse;
  fail(Fault::invalid_argument, "KILN_EMULATOR_ORDER is '{}', not forward or reverse", name);
}

cuda::Driver make_table() {
  cuda::Driver table;
  add_device_calls(table);
  add_stream_calls(table);
  add_graph_calls(table);
#define KILN_CHECK_PRESENT(name) KILN_ASSERT(table.name != nullptr);
  KILN_DRIVER_FUNCTIONS(KILN_CHECK_PRESENT)
#undef KILN_CHECK_PRESENT
  return table;
}

}  // namespace

DriverState& state() {
  static auto* const instance = new DriverState;
  return *instance;
}

void install(const Options& options) {
  static const cuda::Driver table = make_table();
  const std::scoped_lock lock(state().mutex);
  state().options = options;
  state().options.order = order_from_environment(options.order);
  cuda::install_driver(&table);
  cuda::install_compiler(&host_compiler());
}

void uninstall() {
  cuda::install_driver(nullptr);
  cuda::install_compiler(nullptr);
}

Counters counters() {
  const std::scoped_lock lock(state().mutex);
  return state().counters;
}

}  // namespace tk::emulator
