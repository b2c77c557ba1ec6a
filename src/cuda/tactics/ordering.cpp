#include "cuda/tactics/ordering.h"

#include "cuda/tactics/tactics.h"

namespace tk::cuda {

Candidates ordering_candidates(const GroupContext& context) {
  switch (context.root().op) {
    case Op::arg_reduce: return reduce_candidates(context);
    case Op::sort: return {{"sort", [&context] { return sort_tactic(context); }}};
    case Op::scatter: return {{"scatter", [&context] { return scatter_tactic(context); }}};
    case Op::suppress: return {{"suppress", [&context] { return suppress_tactic(context); }}};
    default: return scan_candidates(context);
  }
}

}  // namespace tk::cuda
