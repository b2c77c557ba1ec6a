#pragma once

#include <set>

#include "boundary/reporter.h"
#include "kiln/trt/refitter.h"

namespace tk {
class Network;
}

namespace tk::api {

/// Fails if the engine is not refittable.
nv::IRefitter* new_refitter(nv::ICudaEngine& engine, nv::ILogger& logger);

const Reporter& reporter_of(const nv::IRefitter& refitter);

/// Sets all the weights of a model, and refits. If the engine misses others as well, it warns and
/// only sets them. A failure changes nothing. Gives the names of those that it set.
std::set<std::string> refit_from(nv::IRefitter& refitter, const Network& model);

}  // namespace tk::api
