#pragma once

// Tells the family of code that calls a function without a version, such as `getPluginRegistry`.
// The library in which the call arrives does not settle that: in a process with code of several
// families, the loader binds all their calls to the first library that has the name.

#include "api/binary/family.h"

namespace tk::api {

/// Remembers what the program or library with this address has told a factory.
void note_caller(const void* address, Family family);

/// Of the program or library with this address, by the libraries that it was linked to, or else by
/// the one that it has `called`. If those are ours, by what it last told a factory.
Family family_of_caller(const void* address, Family called) noexcept;

}  // namespace tk::api
