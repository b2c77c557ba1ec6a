#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>

#include "boundary/reporter.h"
#include "format/profile.h"
#include "kiln/trt/optimization_profile.h"

namespace tk::api {

/// Shared by its builder and the configs that it is added to, which see later changes.
class ProfileAdapter final : public nv::IOptimizationProfile,
                             public std::enable_shared_from_this<ProfileAdapter> {
 public:
  explicit ProfileAdapter(const Reporter& creator)
      : reporter_(creator.follower("IOptimizationProfile")) {}

  /// Fails, with the reason, if it is not valid.
  Profile profile() const;

  bool setDimensions(const char* name, nv::OptProfileSelector selector,
                     const nv::Dims& dims) noexcept override;
  nv::Dims getDimensions(const char* name, nv::OptProfileSelector selector) const noexcept override;
  bool setShapeValuesV2(const char* name, nv::OptProfileSelector selector, const int64_t* values,
                        int32_t count) noexcept override;
  const int64_t* getShapeValuesV2(const char* name,
                                  nv::OptProfileSelector selector) const noexcept override;
  bool setShapeValues(const char* name, nv::OptProfileSelector selector, const int32_t* values,
                      int32_t count) noexcept override;
  const int32_t* getShapeValues(const char* name,
                                nv::OptProfileSelector selector) const noexcept override;
  int32_t getNbShapeValues(const char* name) const noexcept override;
  bool isValid() const noexcept override;
  bool setExtraMemoryTarget(float target) noexcept override;
  float getExtraMemoryTarget() const noexcept override { return extra_memory_target_; }

 private:
  struct Entry {
    Ints values;
    std::vector<int32_t> narrow;  ///< The same, if they were set as 32-bit values.
  };
  /// By input name, and then by selector.
  using Table = std::map<std::string, std::array<std::optional<Entry>, 3>, std::less<>>;

  static void store(Table& table, const char* name, nv::OptProfileSelector selector, Entry entry);
  static const Entry* find(const Table& table, const char* name, nv::OptProfileSelector selector);
  static std::map<std::string, Bounds> bounds_of(const Table& table, std::string_view what);

  Reporter reporter_;
  Table shapes_;
  Table values_;
  float extra_memory_target_ = 1;
};

}  // namespace tk::api
