#include "base/pages.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/parts.h"

namespace tk {
namespace {

/// A huge page. Memory is spilled and released in these.
constexpr size_t kChunk = 2 << 20;
/// Less is not worth a file.
constexpr size_t kLeastSpillable = 32 << 20;

size_t chunks_for(size_t size) { return (size + kChunk - 1) / kChunk; }

/// Whether `size` bytes in the file would free memory, and leave the disk most of its room.
bool can_take(int file, size_t size) {
  struct statfs disk{};
  rlimit limit{};  // A write past it would end the process.
  if (fstatfs(file, &disk) != 0 || getrlimit(RLIMIT_FSIZE, &limit) != 0) return false;
  if (disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC) return false;
  if (size > limit.rlim_cur || size > disk.f_bavail * disk.f_bsize / 4) return false;
  // A failure to map over memory may take that memory away, so the file is tried elsewhere first.
  void* const trial = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return trial != MAP_FAILED && munmap(trial, 1) == 0;
}

/// -1 if the folder will not do. O_TMPFILE is not used, as many containers' file systems lack it.
int open_spill_file(const std::string& folder, size_t size) {
  std::string name = folder + "/tensorkiln-XXXXXX";
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file < 0 || (unlink(name.c_str()) == 0 && can_take(file, size))) return file;
  close(file);
  return -1;
}

/// Memory that was mapped here: a file's, or anonymous memory that can be spilled to `folder`.
class Region {
 public:
  Region(void* start, size_t size, std::optional<std::string> folder)
      : start_(static_cast<std::byte*>(start)),
        size_(size),
        folder_(std::move(folder)),
        is_in_file_(chunks_for(size), !folder_) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() {
    const std::lock_guard lock(all().mutex);
    all().by_end.erase(start_ + size_);
    munmap(start_, folder_ ? is_in_file_.size() * kChunk : size_);
    if (file_.value_or(-1) >= 0) close(*file_);
  }

  static Bytes adopt(void* start, size_t size, std::optional<std::string> folder) {
    const auto region = std::make_shared<Region>(start, size, std::move(folder));
    const std::lock_guard lock(all().mutex);
    all().by_end[region->start_ + size] = {region->start_, region};
    return whole(region);
  }

  /// Null if there is none.
  static std::shared_ptr<Region> holding(const std::byte* address) {
    const std::lock_guard lock(all().mutex);
    const auto found = all().by_end.upper_bound(address);
    if (found == all().by_end.end() || std::less()(address, found->second.first)) return nullptr;
    return found->second.second.lock();
  }

  static Bytes whole(const std::shared_ptr<Region>& region) {
    return {region, region->start_, region->size_};
  }

  bool is_spillable() const { return folder_.has_value(); }

  /// The chunks that lie wholly inside `part`, each once `prepare` has had its end in `part`.
  void spill(const Bytes& part, const std::function<void(size_t end)>& prepare) {
    const size_t begin = part.data() - start_;
    const size_t end = begin + part.size();
    const size_t last = end == size_ ? is_in_file_.size() : end / kChunk;
    for (size_t chunk = chunks_for(begin); chunk < last; ++chunk) {
      prepare(std::min(end, (chunk + 1) * kChunk) - begin);
      const std::lock_guard lock(mutex_);
      if (is_in_file_[chunk]) {
        madvise(start_ + chunk * kChunk, kChunk, MADV_DONTNEED);
      } else if (!move_to_file(chunk)) {
        return;
      }
    }
  }

  /// The pages that `part` touches, where a file has them.
  void release(std::string_view part) {
    const size_t begin = reinterpret_cast<const std::byte*>(part.data()) - start_;
    const size_t end = begin + part.size();
    const std::lock_guard lock(mutex_);
    for (size_t chunk = begin / kChunk; chunk < chunks_for(end); ++chunk) {
      const size_t from = std::max(begin - begin % getpagesize(), chunk * kChunk);
      const size_t to = std::min(end, (chunk + 1) * kChunk);
      if (is_in_file_[chunk]) madvise(start_ + from, to - from, MADV_DONTNEED);
    }
  }

 private:
  struct All {
    std::mutex mutex;
    std::map<const std::byte*, std::pair<const std::byte*, std::weak_ptr<Region>>> by_end;
  };
  /// Never destroyed, since a static object may hold a region.
  static All& all() {
    static All& all = *new All;
    return all;
  }

  bool move_to_file(size_t chunk) {
    if (!file_) file_ = open_spill_file(*folder_, is_in_file_.size() * kChunk);
    const auto offset = static_cast<off_t>(chunk * kChunk);
    // A reader sees the old pages or the new ones, which are the same.
    is_in_file_[chunk] = *file_ >= 0 &&
                         std::cmp_equal(pwrite(*file_, start_ + offset, kChunk, offset), kChunk) &&
                         mmap(start_ + offset, kChunk, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_FIXED, *file_, offset) != MAP_FAILED;
    return is_in_file_[chunk];
  }

  std::byte* const start_;
  const size_t size_;
  const std::optional<std::string> folder_;

  std::mutex mutex_;
  std::vector<bool> is_in_file_;  ///< By chunk.
  std::optional<int> file_;       ///< Once the folder has been tried.
};

}  // namespace

void advise_huge_pages(void* start, size_t size) {
  if (std::align(kChunk, kChunk, start, size))
    madvise(start, size / kChunk * kChunk, MADV_HUGEPAGE);
}

Bytes adopt_mapping(void* start, size_t size) { return Region::adopt(start, size, std::nullopt); }

std::string default_spill_folder() {
  const char* const chosen = secure_getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

Bytes allocate_spillable(size_t size, std::string folder) {
  if (size < kLeastSpillable || folder.empty()) {
    Bytes bytes = Bytes::allocate(size);
    advise_huge_pages(bytes.mutable_data(), size);
    return bytes;
  }
  // A size that wraps around here is 0, which is refused too.
  const size_t mapped = chunks_for(size) * kChunk;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail(Fault::out_of_memory, "cannot allocate {} bytes of host memory", size);
  }
  advise_huge_pages(start, mapped);
  return Region::adopt(start, size, std::move(folder));
}

Bytes spillable_copy(std::string_view bytes, std::string folder) {
  Bytes copy = allocate_spillable(bytes.size(), std::move(folder));
  bytes.copy(reinterpret_cast<char*>(copy.mutable_data()), bytes.size());
  return copy;
}

Bytes spillable_around(const Bytes& part) {
  const std::shared_ptr<Region> region = Region::holding(part.data());
  return region && region->is_spillable() ? Region::whole(region) : Bytes();
}

void spill(const Bytes& bytes, const std::function<void()>& checkpoint) {
  const std::shared_ptr<Region> region = Region::holding(bytes.data());
  if (!region || !region->is_spillable()) return;
  region->spill(bytes, [&](size_t) {
    if (checkpoint) checkpoint();
  });
}

void read_and_release(std::string_view bytes, const std::function<void(std::string_view)>& read) {
  const auto region = Region::holding(reinterpret_cast<const std::byte*>(bytes.data()));
  if (!region) return read(bytes);
  for (size_t done = 0; done < bytes.size(); done += kChunk) {
    const std::string_view part = bytes.substr(done, kChunk);
    read(part);
    region->release(part);
  }
}

void copy_and_release(const Bytes& from, std::byte* to) {
  in_parts(static_cast<int64_t>(from.size()), kChunk, [&](int64_t begin, int64_t end) {
    char* next = reinterpret_cast<char*>(to) + begin;
    read_and_release(from.view().substr(begin, end - begin),
                     [&](std::string_view part) { next += part.copy(next, part.size()); });
  });
}

void copy_and_spill(const Bytes& from, std::byte* to) {
  size_t done = 0;
  const auto copy_until = [&](size_t end) {
    copy_and_release(from.slice(done, end - done), to + done);
    done = end;
  };
  const std::shared_ptr<Region> region = Region::holding(to);
  if (region && region->is_spillable()) region->spill(Bytes::borrow(to, from.size()), copy_until);
  copy_until(from.size());
}

}  // namespace tk
