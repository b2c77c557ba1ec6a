#include "kiln/metadata.h"

#include "session/session.h"

const kiln::Metadata& kiln::metadata_of(const Session& session) {
  return SessionState::of(session).loaded.engine->file().metadata;
}
