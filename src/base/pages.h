#pragma once

// Large runs of bytes that a file can stand behind. Their pages can then leave the process, and a
// read brings them back at the same addresses, so no reader has to know.

#include <functional>
#include <string>

#include "base/bytes.h"

namespace tk {

/// For memory that is about to be written whole: a huge page takes one fault instead of 512. It is
/// only advice, which a system without such pages refuses.
void advise_huge_pages(void* start, size_t size);

/// Takes over a read-only mapping of a file.
Bytes adopt_mapping(void* start, size_t size);

/// TMPDIR, or else /var/tmp: unlike /tmp, that is meant to be on a disk.
std::string default_spill_folder();

/// As `Bytes::allocate`, for an engine's file. It takes huge pages, since the CPU streams weights
/// from it. If it is large it can be spilled, to a file without a name in `folder`, unless that is
/// empty.
Bytes allocate_spillable(size_t size, std::string folder = default_spill_folder());
Bytes spillable_copy(std::string_view bytes, std::string folder = default_spill_folder());
/// The whole of such memory that holds `part`, or no bytes if `part` cannot be spilled.
Bytes spillable_around(const Bytes& part);

/// Moves bytes that are seldom read to that file. Others may read them meanwhile, but not write.
/// They stay in memory if they are not spillable, or if the folder is not on a disk with room.
/// `checkpoint` may throw to leave the rest.
void spill(const Bytes& bytes, const std::function<void()>& checkpoint = {});

/// Reads bytes part by part. The pages of a mapping, and those that were spilled, leave the process
/// again on the way.
void read_and_release(std::string_view bytes, const std::function<void(std::string_view)>& read);
void copy_and_release(const Bytes& from, std::byte* to);
/// `copy_and_release`, and `spill` of the copy, so that neither is ever in memory whole.
void copy_and_spill(const Bytes& from, std::byte* to);

}  // namespace tk
