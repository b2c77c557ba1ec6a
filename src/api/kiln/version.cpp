#include "kiln/kiln.h"

const char* kiln::version() { return KILN_VERSION; }
