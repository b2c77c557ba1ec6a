from tools.check_includes import violations


def test_only_includes_that_point_up_or_sideways_are_reported(tmp_path):
    sources = {
        "src/base/a.h": '#include <vector>\n#include "../ir/b.h"',
        "src/ir/b.h": '#include "base/a.h"',
        "src/cpu/c.h": '#include "base/a.h"\n#include "passes/d.h"',
        "src/passes/d.h": "",
        "include/kiln/e.h": "#include <base/a.h>",
        "cli/f.cpp": '#include "kiln/e.h"\n#include "ir/b.h"',
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(violations(tmp_path)) == [
        "cli/f.cpp:2: cli may not include src/ir/b.h",
        "include/kiln/e.h:1: include may not include src/base/a.h",
        "src/base/a.h:2: src/base may not include src/ir/b.h",
        "src/cpu/c.h:2: src/cpu may not include src/passes/d.h",
    ]
