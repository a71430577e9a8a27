// Reading one element of a string view, whichever of its two layouts it has.
#ifndef TFKIT_VIEW_STRINGS_H_
#define TFKIT_VIEW_STRINGS_H_

#include <cstdint>
#include <cstring>

#include "tfkit/abi.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void*) == 8,
              "TF_TString and the wire formats are read as 64-bit little-endian memory");

namespace tfkit_view {

constexpr size_t kTStringSize = 24;

// A TF_TString's layout is part of TensorFlow's C ABI (ctstring_internal.h). Reading it here
// saves two calls into the library for each element.
inline tk_string ReadTString(const char* item) {
  enum { kSmall, kLarge, kOffset, kView };
  const auto first = static_cast<unsigned char>(item[0]);
  if ((first & 3) == kSmall) return {item + 1, static_cast<size_t>(first >> 2)};
  uint64_t words[3];
  std::memcpy(words, item, sizeof words);
  if ((first & 3) == kOffset) return {item + (words[0] >> 32), (words[0] & 0xffffffff) >> 2};
  return {reinterpret_cast<const char*>(words[(first & 3) == kLarge ? 2 : 1]), words[0] >> 2};
}

// `items` holds TF_TStrings or tk_strings; the item size tells which.
inline tk_string StringAt(const char* items, size_t item_size, size_t index) {
  if (item_size == kTStringSize) return ReadTString(items + index * kTStringSize);
  return reinterpret_cast<const tk_string*>(items)[index];
}

}  // namespace tfkit_view

#endif
