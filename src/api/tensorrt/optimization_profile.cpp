#include "api/tensorrt/optimization_profile.h"

#include <algorithm>

#include "boundary/arguments.h"

namespace tk::api {
namespace {

size_t position_of(nv::OptProfileSelector selector) {
  return static_cast<size_t>(checked_enum(selector));
}

template <class T>
std::vector<T> checked_values(const T* values, int32_t count) {
  if (count < 0 || (count > 0 && !values)) {
    fail(Fault::invalid_argument, "the values are null, or their count of {} is negative", count);
  }
  return {values, values + count};
}

}  // namespace

void ProfileAdapter::store(Table& table, const char* name, nv::OptProfileSelector selector,
                           Entry entry) {
  const size_t position = position_of(selector);
  auto& entries = table[std::string(checked_text(name, "the input's name"))];
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i != position && entries[i] && entries[i]->values.size() != entry.values.size()) {
      fail(Fault::invalid_argument, "input '{}' is given {}, but has {} for another selector", name,
           entry.values, entries[i]->values);
    }
  }
  entries[position] = std::move(entry);
}

const ProfileAdapter::Entry* ProfileAdapter::find(const Table& table, const char* name,
                                                  nv::OptProfileSelector selector) {
  const auto found = table.find(checked_text(name, "the input's name"));
  if (found == table.end()) return nullptr;
  const std::optional<Entry>& entry = found->second[position_of(selector)];
  return entry ? &*entry : nullptr;
}

std::map<std::string, Bounds> ProfileAdapter::bounds_of(const Table& table, std::string_view what) {
  std::map<std::string, Bounds> all;
  for (const auto& [name, entries] : table) {
    const auto& [min, opt, max] = entries;
    const std::string subject = str("the {} of input '{}'", what, name);
    if (!min || !opt || !max) {
      fail(Fault::invalid_argument, "{} need all of kMIN, kOPT and kMAX", subject);
    }
    all[name] = {min->values, opt->values, max->values};
    check_bounds(all[name], min->values.size(), subject);
  }
  return all;
}

Profile ProfileAdapter::profile() const {
  return {bounds_of(shapes_, "dimensions"), bounds_of(values_, "shape values")};
}

bool ProfileAdapter::setDimensions(const char* name, nv::OptProfileSelector selector,
                                   const nv::Dims& dims) noexcept {
  return reporter_.succeeds([&] {
    const Ints sizes = from_dims(dims);
    if (std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < 0; })) {
      fail(Fault::invalid_argument, "the shape {} has a negative size", sizes);
    }
    store(shapes_, name, selector, {sizes});
  });
}

nv::Dims ProfileAdapter::getDimensions(const char* name,
                                       nv::OptProfileSelector selector) const noexcept {
  return reporter_.attempt(kNoDims, [&] {
    const Entry* const entry = find(shapes_, name, selector);
    return entry ? to_dims(entry->values) : kNoDims;
  });
}

bool ProfileAdapter::setShapeValuesV2(const char* name, nv::OptProfileSelector selector,
                                      const int64_t* values, int32_t count) noexcept {
  return reporter_.succeeds(
      [&] { store(values_, name, selector, {checked_values(values, count)}); });
}

const int64_t* ProfileAdapter::getShapeValuesV2(const char* name,
                                                nv::OptProfileSelector selector) const noexcept {
  return reporter_.attempt(nullptr, [&] {
    const Entry* const entry = find(values_, name, selector);
    return entry ? entry->values.data() : nullptr;
  });
}

bool ProfileAdapter::setShapeValues(const char* name, nv::OptProfileSelector selector,
                                    const int32_t* values, int32_t count) noexcept {
  return reporter_.succeeds([&] {
    const std::vector<int32_t> narrow = checked_values(values, count);
    store(values_, name, selector, {{narrow.begin(), narrow.end()}, narrow});
  });
}

const int32_t* ProfileAdapter::getShapeValues(const char* name,
                                              nv::OptProfileSelector selector) const noexcept {
  return reporter_.attempt(nullptr, [&] {
    const Entry* const entry = find(values_, name, selector);
    return entry && !entry->narrow.empty() ? entry->narrow.data() : nullptr;
  });
}

int32_t ProfileAdapter::getNbShapeValues(const char* name) const noexcept {
  return reporter_.attempt(-1, [&] {
    using enum nv::OptProfileSelector;
    for (const auto selector : {kMIN, kOPT, kMAX}) {
      const Entry* const entry = find(values_, name, selector);
      if (entry) return static_cast<int32_t>(entry->values.size());
    }
    return -1;
  });
}

bool ProfileAdapter::isValid() const noexcept {
  return static_cast<bool>(capture([&] { return profile(); }));
}

bool ProfileAdapter::setExtraMemoryTarget(float target) noexcept {
  return reporter_.succeeds([&] {
    if (!(target >= 0 && target <= 1)) {
      fail(Fault::invalid_argument, "the target is {}, but must be from 0 to 1", target);
    }
    extra_memory_target_ = target;
  });
}

}  // namespace tk::api
