// The `kiln` command's grammar, and the one place where an error becomes exit status 1.

#include <CLI/CLI.hpp>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <new>

#include "commands.h"
#include "exec.h"
#include "kiln/plugins.h"
#include "terminal.h"
#include "text.h"
#include "trtexec/trtexec.h"

namespace cli {
namespace {

std::string check_device(const std::string& name) {
  const bool numbered = name.starts_with("cuda:") && name.size() > 5 &&
                        name.find_first_not_of("0123456789", 5) == std::string::npos;
  if (numbered || name == "auto" || name == "cuda" || name == "cpu") return "";
  return "'" + name + "' is not a device; choose auto, cuda, cuda:N or cpu";
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("kiln ") + kiln::version());
    app_.require_subcommand(0, 1);
    app_.footer("MODEL is an ONNX file or an engine. `kiln COMMAND --help` lists its options.");
    add_build();
    add_refit();
    add_run();
    add_bench();
    add_inspect();
    add_compare();
    app_.add_subcommand("trtexec", "Build and time an engine, with trtexec's flags");
    app_.add_subcommand("exec", "Run a command with Tensorkiln standing in for TensorRT");
    app_.add_subcommand("generate", "Generate text with a language model");
    app_.add_subcommand("serve", "Serve a model over HTTP, with Ray Serve");
  }

  void execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return;
    } catch (const CLI::ParseError& error) {
      const auto chosen = app_.get_subcommands();
      fail("{}\nSee `kiln {}--help`.", error.what(),
           chosen.empty() ? "" : chosen[0]->get_name() + " ");
    }
    if (!command_) fail("no command given\n{}", app_.help());
    request_.inputs.insert(request_.inputs.end(), more_inputs_.begin(), more_inputs_.end());
    request_.options.log = [verbose = verbose_](kiln::Severity severity, const std::string& text) {
      if (severity == kiln::Severity::error) return say("error", text);
      if (severity == kiln::Severity::warning) return say("warning", text);
      if (verbose) say("note", text);
    };
    request_.options.progress = [](const std::string& phase, int done, int total) {
      show_progress(phase, done, total);
      return true;
    };
    for (const std::string& library : plugins_) kiln::load_plugins(library).value();
    if (embeds_plugins_) request_.options.embedded_plugins = plugins_;
    command_(request_);
  }

 private:
  using Command = void (*)(const Request&);
  static constexpr const char* kRange = "NAME=MIN:OPT:MAX";
  static constexpr const char* kRangeHelp = "The shapes an input may have, each like 1x3x224x224";

  /// With the options that every command has.
  CLI::App& add_command(const char* name, const char* summary, Command command) {
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.callback([this, command] { command_ = command; });
    kiln::Options& options = request_.options;
    app.add_option("MODEL", request_.model, "An ONNX file or an engine")->required()->type_name("");
    app.add_option("--device", options.device, "By default $KILN_DEVICE, or else auto")
        ->type_name("auto|cuda[:N]|cpu")
        ->check(check_device);
    app.add_flag("--fp16", options.fp16, "Compute in float16 where that is safe");
    app.add_flag("--bf16", options.bf16, "Compute in bfloat16 where that is safe");
    app.add_flag("--int4", options.int4, "Store the weights of matrix products in 4 bits");
    add_number(app, "--threads", options.threads, 1, 4096, "CPU threads; by default one a core");
    add_list(app, "--plugin", plugins_, "FILE", "Load a shared library of plugins");
    app.add_flag("--allow-host-code", options.allow_host_code,
                 "Run the plugin libraries that an engine carries");
    app.add_flag("-v,--verbose", verbose_, "Say what is being done");
    return app;
  }

  static void add_number(CLI::App& app, const char* name, int& value, int min, int max,
                         const char* help) {
    app.add_option(name, value, help)->type_name("N")->check(CLI::Range(min, max).description(""));
  }

  /// One value each time, so that the option cannot swallow MODEL.
  static void add_list(CLI::App& app, const char* name, std::vector<std::string>& values,
                       const char* form, const char* help) {
    app.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
  }

  void add_device_options(CLI::App& app) {
    kiln::Options& options = request_.options;
    app.add_flag_callback(
        "--no-tf32", [&options] { options.tf32 = false; }, "Keep float32 products in float32");
    app.add_flag_callback(
        "--no-vendor", [&options] { options.cublas = options.cudnn = false; },
        "Use neither cuBLASLt nor cuDNN");
    app.add_flag_callback(
        "--no-cuda-graphs", [&options] { options.cuda_graphs = false; },
        "Launch each kernel by itself");
    app.add_option_function<std::string>(
           "--cache-dir", [&options](const std::string& folder) { options.cache_folder = folder; },
           "Where compiled kernels are kept, instead of ~/.cache/tensorkiln")
        ->type_name("DIR");
    app.add_option("--weight-budget", options.weight_budget,
                   "Keep this much of the weights on the GPU, and stream the rest")
        ->type_name("auto|N%|N[K|M|G]");
  }

  void add_tensor_files(CLI::App& app) {
    add_list(app, "-i,--input", request_.inputs, "NAME=FILE", "A .npy or ONNX .pb tensor");
    app.add_option("INPUT", more_inputs_, "The same as --input")->type_name("");
    CLI::Option* folder =
        app.add_option("--output-dir", request_.output_folder, "Write output_0.npy and so on here");
    folder->type_name("DIR");
    app.add_option_function<std::string>(
           "--output-format",
           [this, folder](const std::string& format) {
             request_.output_format = format;
             if (folder->empty()) request_.output_folder = ".";
           },
           "By default npy")
        ->type_name("npy|pb")
        ->check(CLI::IsMember({"npy", "pb"}).description(""));
  }

  /// Gives the option for the folder.
  CLI::Option* add_samples(CLI::App& app, std::optional<double>& tolerance) {
    app.add_option("--tolerance", tolerance, "The relative L2 error that an output may have")
        ->type_name("X");
    return app
        .add_option("--samples", request_.samples_folder,
                    "Typical inputs: .npz files, or ONNX test_data_set_* folders")
        ->type_name("DIR");
  }

  void add_build() {
    CLI::App& app = add_command("build", "Build an engine file, for any device", build);
    app.add_option("-o,--output", request_.engine_file, "The engine file to write")
        ->required()
        ->type_name("FILE");
    app.add_flag("--embed-plugins", embeds_plugins_, "Put the --plugin libraries in the engine")
        ->needs("--plugin");
    add_list(app, "--shape", request_.shapes, kRange, kRangeHelp);
    CLI::Option* samples = add_samples(app, request_.sampled.tolerance);
    app.get_option("--tolerance")->needs(samples);
    const auto add_quantization = [&](const char* name, kiln::Quantization kind, const char* help) {
      const auto choose = [this, kind] { request_.sampled.quantization = kind; };
      return app.add_flag_callback(name, choose, help)->needs(samples);
    };
    add_quantization("--int8", kiln::Quantization::int8, "Calibrate, and quantize to int8")
        ->excludes(add_quantization("--fp8", kiln::Quantization::fp8, "The same to float8 (e4m3)"));
    kiln::Options& options = request_.options;
    app.add_flag("--refit", options.refit, "Let the weights be replaced later");
    app.add_flag("--strip", options.strip, "Leave the weights out, for `kiln refit` to put in");
    app.add_flag("--weight-streaming", options.weight_streaming,
                 "Let TensorRT's API set a weight budget");
  }

  void add_refit() {
    CLI::App& app = *app_.add_subcommand("refit", "Give an engine the weights of a model");
    app.callback([this] { command_ = refit; });
    app.add_option("ENGINE", request_.old_engine, "Built with --refit or --strip")
        ->required()
        ->type_name("");
    app.add_option("MODEL", request_.model, "An ONNX export of the same network")
        ->required()
        ->type_name("");
    app.add_option("-o,--output", request_.engine_file, "The engine file to write; may be ENGINE")
        ->required()
        ->type_name("FILE");
    add_number(app, "--threads", request_.options.threads, 1, 4096,
               "CPU threads; by default one a core");
  }

  void add_run() {
    CLI::App& app = add_command("run", "Run a model once and show its outputs", run);
    add_tensor_files(app);
    add_list(app, "--shape", request_.shapes, kRange, kRangeHelp);
    add_device_options(app);
  }

  void add_bench() {
    CLI::App& app = add_command("bench", "Measure a model's speed and memory", bench);
    add_list(app, "--shape", request_.shapes, "NAME=DIMS", "An input's shape, like 1x3x224x224");
    add_tensor_files(app);
    add_device_options(app);
    constexpr int kMostRuns = 1'000'000;
    kiln::BenchmarkOptions& benchmark = request_.benchmark;
    add_number(app, "--runs", benchmark.runs, 1, kMostRuns, "Timed runs; by default 100");
    add_number(app, "--warmup", benchmark.warmup, 0, kMostRuns, "Runs before those; by default 10");
    benchmark.tune = false;
    app.add_flag("--tune", benchmark.tune, "Tune at once, rather than wait for the background");
    app.add_flag("--layers", benchmark.layers, "Also give each layer's time and tactic");
    app.add_option("--trace", request_.trace_file, "Write a trace for Perfetto")->type_name("FILE");
    app.add_flag("--json", request_.json, "Print JSON");
  }

  void add_inspect() {
    CLI::App& app = add_command("inspect", "List inputs, outputs, profiles and layers", inspect);
    add_list(app, "--shape", request_.shapes, kRange, kRangeHelp);
    CLI::Option* json = app.add_flag("--json", request_.json, "Print JSON");
    app.add_option("--html", request_.html_file, "Run it, and draw it on a self-contained page")
        ->type_name("FILE")
        ->excludes(json);
    add_list(app, "-i,--input", request_.inputs, "NAME=FILE", "For --html: a .npy or .pb tensor");
    app.get_option("--input")->needs("--html");
    add_device_options(app);
  }

  void add_compare() {
    CLI::App& app =
        add_command("compare", "Find where a precision or a device goes wrong", compare);
    kiln::CompareOptions& comparison = request_.comparison;
    add_list(app, "-i,--input", request_.inputs, "NAME=FILE", "A .npy or ONNX .pb tensor");
    add_list(app, "--shape", request_.shapes, "NAME=DIMS", "The shape of an input to make up");
    add_samples(app, comparison.tolerance)->excludes("--input", "--shape");
    app.add_option_function<std::string>(
           "--engine", [&comparison](const std::string& file) { comparison.engine = file; },
           "Test this engine, which was built from MODEL")
        ->type_name("FILE");
    app.add_option("--reference-device", comparison.reference_device, "By default cpu")
        ->type_name("auto|cuda[:N]|cpu")
        ->check(check_device);
    app.add_flag("--tune", comparison.tune, "Test the kernels that tuning chooses");
    add_device_options(app);
  }

  CLI::App app_{"Tensorkiln builds ONNX models into engines and runs them.", "kiln"};
  Request request_;
  Command command_ = nullptr;
  std::vector<std::string> more_inputs_;
  std::vector<std::string> plugins_;
  bool embeds_plugins_ = false;
  bool verbose_ = false;
};

}  // namespace
}  // namespace cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails a write, as a full disk does.
  try {
    // These have grammars of their own.
    const std::string_view command = argc > 1 ? argv[1] : "";
    if (argc > 0 && cli::is_trtexec(argv[0])) return cli::trtexec::run({argv + 1, argv + argc});
    if (command == "trtexec") return cli::trtexec::run({argv + 2, argv + argc});
    if (command == "exec") return cli::exec({argv + 2, argv + argc});
    if (command == "generate") cli::generate({argv + 2, argv + argc});
    if (command == "serve") cli::serve({argv + 2, argv + argc});
    cli::CommandLine().execute(argc, argv);
    if (std::fflush(stdout) != 0) cli::fail("cannot write the report: {}", std::strerror(errno));
    return 0;
  } catch (const std::bad_alloc&) {
    cli::say("error", "out of memory");
  } catch (const std::exception& error) {
    cli::say("error", error.what());
  }
  return 1;
}
