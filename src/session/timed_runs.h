#pragma once

#include "kiln/benchmark.h"
#include "session/session.h"

namespace tk::api {

/// Warms up and times on every stream, and fills in the result's times. The session's own runner,
/// which already has the inputs, is the first stream. The caller holds the session's turn.
void time_runs(kiln::SessionState& session, const kiln::Tensors& inputs,
               const kiln::BenchmarkOptions& options, kiln::Benchmark& result);

}  // namespace tk::api
