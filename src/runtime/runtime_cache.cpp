#include "runtime/runtime_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/file.h"

// A serialized cache is the magic, the digest of all that follows it, and then for each entry its
// key, the size of its value, and the value. A file of the folder is such a cache with one entry.

namespace tk {
namespace {

using Entries = std::map<Digest, Bytes>;

constexpr std::string_view kMagic = "KILNRTC1";
constexpr std::string_view kChoiceTag = "tactic";

template <class T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

[[noreturn]] void fail_damaged() {
  fail(Fault::invalid_model, "the runtime cache is truncated or damaged: delete it, to start anew");
}

std::string_view take(std::string_view& bytes, uint64_t size) {
  if (size > bytes.size()) fail_damaged();
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

template <class T>
T take(std::string_view& bytes) {
  T value{};
  take(bytes, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string encode(const Entries& entries) {
  std::string body;
  for (const auto& [key, value] : entries) {
    append(body, key);
    append(body, uint64_t{value.size()});
    body += value.view();
  }
  std::string bytes(kMagic);
  append(bytes, digest(body));
  return bytes + body;
}

Entries decode(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    fail(Fault::invalid_model, "the data is not a runtime cache of this version of Tensorkiln");
  }
  bytes.remove_prefix(kMagic.size());
  const auto checksum = take<Digest>(bytes);
  if (checksum != digest(bytes)) fail_damaged();

  Entries entries;
  while (!bytes.empty()) {
    const auto key = take<Digest>(bytes);
    const auto size = take<uint64_t>(bytes);
    const std::string_view value = take(bytes, size);
    entries[key] = Bytes::copy(value.data(), value.size());
  }
  return entries;
}

std::optional<TacticChoice> decode_choice(std::string_view bytes) {
  constexpr size_t kSize = kChoiceTag.size() + 2 * sizeof(uint64_t) + sizeof(float);
  if (bytes.size() != kSize || take(bytes, kChoiceTag.size()) != kChoiceTag) return std::nullopt;
  return TacticChoice{take<uint64_t>(bytes), take<uint64_t>(bytes), take<float>(bytes)};
}

/// Private to the user, since what is in it gets executed.
void make_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), 0700);
  }
}

/// Touches only files that are named as entries are, since the folder may be any of the user's.
void trim(const std::string& folder, size_t limit) {
  std::vector<std::tuple<time_t, size_t, std::string>> files;
  size_t total = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.size() != 32 || name.find_first_not_of("0123456789abcdef") != name.npos) continue;
    struct stat status{};
    if (lstat(entry->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.emplace_back(std::max(status.st_atime, status.st_mtime), status.st_size, entry->path());
    total += static_cast<size_t>(status.st_size);
  }
  std::ranges::sort(files);
  for (const auto& [used, size, path] : files) {
    if (total <= limit) return;
    if (!map_file(path).view().starts_with(kMagic) || unlink(path.c_str()) == 0) total -= size;
  }
}

}  // namespace

std::string default_cache_folder() {
  if (const char* const chosen = secure_getenv("KILN_CACHE_DIR")) return chosen;
  // The XDG specification says to ignore a relative path.
  const char* const cache = secure_getenv("XDG_CACHE_HOME");
  if (cache && *cache == '/') return str("{}/tensorkiln", cache);
  const char* const home = secure_getenv("HOME");
  return home && *home == '/' ? str("{}/.cache/tensorkiln", home) : "";
}

std::optional<Bytes> RuntimeCache::find(const Digest& key) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  }
  const std::optional<Bytes> value = read_entry(key);
  if (!value) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return entries_.try_emplace(key, *value).first->second;
}

void RuntimeCache::insert(const Digest& key, std::string_view value) {
  const Bytes copy = Bytes::copy(value.data(), value.size());
  {
    const std::scoped_lock lock(mutex_);
    entries_[key] = copy;
  }
  write_entry(key, copy);
}

std::optional<TacticChoice> RuntimeCache::find_choice(const Digest& key) {
  const std::optional<Bytes> value = find(key);
  return value ? decode_choice(value->view()) : std::nullopt;
}

void RuntimeCache::insert(const Digest& key, const TacticChoice& choice) {
  std::string value(kChoiceTag);
  append(value, choice.fastest);
  append(value, choice.own);
  append(value, choice.milliseconds);
  insert(key, value);
}

TacticChoices RuntimeCache::choices() const {
  const std::scoped_lock lock(mutex_);
  TacticChoices choices;
  for (const auto& [key, value] : entries_) {
    if (const auto choice = decode_choice(value.view())) choices.emplace(key, *choice);
  }
  return choices;
}

std::string RuntimeCache::serialize() const {
  const std::scoped_lock lock(mutex_);
  return encode(entries_);
}

void RuntimeCache::merge(std::string_view serialized) {
  for (const auto& [key, value] : decode(serialized)) {
    if (!find(key)) insert(key, value.view());
  }
}

void RuntimeCache::erase(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  entries_.erase(key);
}

void RuntimeCache::reset() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

size_t RuntimeCache::size() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

std::optional<Bytes> RuntimeCache::read_entry(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string path = str("{}/{}", folder_, key);
  if (!is_regular_file(path)) return std::nullopt;
  try {
    const Entries entries = decode(read_file(path).view());
    const auto found = entries.find(key);
    return found != entries.end() ? std::optional(found->second) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void RuntimeCache::write_entry(const Digest& key, const Bytes& value) const {
  if (folder_.empty()) return;
  make_folders(folder_);
  try {
    write_file(str("{}/{}", folder_, key), encode({{key, value}}));
    // At the first write, and then now and again.
    const size_t left = until_trim_;
    until_trim_ = left > value.size() ? left - value.size() : limit_ / 16;
    if (left <= value.size()) trim(folder_, limit_);
  } catch (const Error&) {
    return;  // The next process computes it again.
  }
}

}  // namespace tk
