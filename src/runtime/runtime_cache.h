#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "format/tactic_choice.h"

namespace tk {

/// $KILN_CACHE_DIR, or else tensorkiln in the user's folder of caches. Empty if there is none.
std::string default_cache_folder();

/// What is specific to a machine and slow to find again: cubins and tactic choices. A key is the
/// digest of everything that its value depends on, so no entry goes stale. Safe to share between
/// threads, and its folder between processes.
class RuntimeCache {
 public:
  RuntimeCache() = default;
  /// Also keeps each entry as a file in `folder`, which is made when first needed. A damaged file
  /// counts as absent, and a folder that cannot be written is left alone. Once the files take more
  /// than `limit` bytes, those that were used longest ago go.
  explicit RuntimeCache(std::string folder, size_t limit = size_t{4} << 30)
      : folder_(std::move(folder)), limit_(limit) {}

  std::optional<Bytes> find(const Digest& key);
  /// Replaces any earlier value.
  void insert(const Digest& key, std::string_view value);

  /// Nothing if the entry is not a choice of tactic.
  std::optional<TacticChoice> find_choice(const Digest& key);
  void insert(const Digest& key, const TacticChoice& choice);
  /// Those among the entries in memory.
  TacticChoices choices() const;

  /// The entries in memory: those inserted, merged or found. Equal entries give equal bytes.
  std::string serialize() const;
  /// Adds the entries of a serialized cache whose keys are new. Fails with `Fault::invalid_model`,
  /// and changes nothing, if the bytes are damaged or are not a cache.
  void merge(std::string_view serialized);
  /// Forgets one entry in memory, or all. The folder keeps its files.
  void erase(const Digest& key);
  void reset();
  /// The number of entries in memory.
  size_t size() const;

 private:
  std::optional<Bytes> read_entry(const Digest& key) const;
  void write_entry(const Digest& key, const Bytes& value) const;

  std::string folder_;
  size_t limit_ = 0;
  mutable std::atomic<size_t> until_trim_ = 0;  ///< In bytes written.
  mutable std::mutex mutex_;
  std::map<Digest, Bytes> entries_;
};

}  // namespace tk
