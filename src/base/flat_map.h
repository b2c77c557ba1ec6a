#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "base/hash.h"

namespace tk {

/// A hash map that only grows, for tables with an entry for each node of a graph. Where
/// `std::unordered_map` chases pointers all over the heap, this probes one small array, which stays
/// in the cache for far longer graphs. An insertion invalidates pointers to the values.
template <class Key, class Mapped, class Hash = std::hash<Key>, class Equal = std::equal_to<Key>>
class FlatMap {
 public:
  /// Null if there is none.
  const Mapped* find(const Key& key) const {
    const Slot& slot = slots_[probe(key, hash_of(key))];
    return slot.is_free() ? nullptr : &entries_[slot.entry].second;
  }

  /// The key's value, and whether that is the one given: an earlier value stays.
  std::pair<Mapped*, bool> insert(Key key, Mapped value) {
    if (2 * entries_.size() >= slots_.size()) grow();
    const uint32_t hash = hash_of(key);
    Slot& slot = slots_[probe(key, hash)];
    const bool is_new = slot.is_free();
    if (is_new) {
      entries_.emplace_back(std::move(key), std::move(value));
      slot = {hash, static_cast<uint32_t>(entries_.size() - 1)};
    }
    return {&entries_[slot.entry].second, is_new};
  }

  void set(Key key, Mapped value) { *insert(std::move(key), {}).first = std::move(value); }

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t entry = UINT32_MAX;
    bool is_free() const { return entry == UINT32_MAX; }
  };

  static uint32_t hash_of(const Key& key) { return hash_combine(0, Hash()(key)); }

  /// The slot that has the key, or the free one that would.
  size_t probe(const Key& key, uint32_t hash) const {
    const size_t mask = slots_.size() - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
      const Slot& slot = slots_[at];
      if (slot.is_free() || (slot.hash == hash && Equal()(entries_[slot.entry].first, key))) {
        return at;
      }
    }
  }

  void grow() {
    std::vector<Slot> wider(2 * slots_.size());
    const size_t mask = wider.size() - 1;
    for (const Slot& slot : slots_) {
      if (slot.is_free()) continue;
      size_t at = slot.hash & mask;
      while (!wider[at].is_free()) at = (at + 1) & mask;
      wider[at] = slot;
    }
    slots_ = std::move(wider);
  }

  std::vector<Slot> slots_ = std::vector<Slot>(8);  ///< A power of two, at most half of them used.
  std::vector<std::pair<Key, Mapped>> entries_;
};

}  // namespace tk
