// A bounds-checked reader of the flexbuffers in a LiteRT node's custom options.
#pragma once

#include "tfkit/host/support.h"

namespace tk::host {

class Flex {
 public:
  enum Type { kNull = 0, kInt = 1, kUint = 2, kFloat = 3, kKey = 4, kString = 5,
              kIndirectInt = 6, kIndirectFloat = 8, kMap = 9, kVector = 10, kIntVector = 11,
              kStringVector = 15, kIntPair = 16, kFloatQuad = 24, kBlob = 25, kBool = 26,
              kBoolVector = 36 };

  int type = kNull;

  // kNull unless `buffer` ends as a flexbuffer does.
  static Flex root(Bytes buffer) {
    const size_t size = buffer.size();
    const size_t width = size >= 3 ? uint8_t(buffer[size - 1]) : 0;
    if ((width != 1 && width != 2 && width != 4 && width != 8) || width + 2 > size) return {};
    return Flex(buffer, size - 2 - width, width, buffer[size - 2]);
  }

  bool is_typed_vector() const {
    return (type >= kIntVector && type <= kFloatQuad) || type == kBoolVector;
  }
  bool is_vector() const { return type == kVector || is_typed_vector(); }
  bool is_text() const { return type == kKey || type == kString || type == kBlob; }
  bool is_integer() const { return type == kInt || type == kUint || type == kBool; }

  int64_t integer() const {
    const uint64_t bits = read(at_, parent_width_);
    const int unused = 64 - 8 * parent_width_;
    return type == kInt ? int64_t(bits << unused) >> unused : bits;
  }

  double real() const {
    if (type != kFloat) return integer();
    const uint64_t bits = read(at_, parent_width_);
    float narrow;
    double wide;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return parent_width_ == 8 ? wide : narrow;
  }

  Bytes text() const {
    const size_t start = target();
    if (type != kKey) return span(start, read(start - width_, width_));
    const size_t end = buffer_.find('\0', start);
    if (end == Bytes::npos) malformed();
    // A typed vector doesn't record the width of its strings' lengths. Take the narrowest that
    // fits, so that a string with a zero byte in it is read whole.
    for (size_t width = 1; has_length_ && width <= 4 && width <= start; width *= 2) {
      const size_t size = read(start - width, width);
      if (size >= end - start && size < buffer_.size() - start && !buffer_[start + size])
        return span(start, size);
    }
    return span(start, end - start);
  }

  // Of a vector or a map.
  size_t size() const {
    if (has_fixed_size()) return 2 + (type - kIntPair) / 3;
    const uint64_t count = read(target() - width_, width_);
    if (count > buffer_.size()) malformed();
    return count;
  }

  Flex operator[](size_t index) const {
    const size_t start = target(), at = start + index * width_;
    if (!is_typed_vector())
      return Flex(buffer_, at, width_, read(start + size() * width_ + index, 1)).direct();
    const int element = type == kBoolVector ? kBool
                        : has_fixed_size()  ? kInt + (type - kIntPair) % 3
                                            : std::min(type - kIntVector + kInt, int(kKey));
    Flex item(buffer_, at, width_, element << 2);
    item.has_length_ = type == kStringVector;
    return item;
  }

  Bytes key(size_t index) const {
    const size_t at = target() - 3 * width_, width = read(at + width_, width_);
    if (width < 1 || width > 8) malformed();
    return Flex(buffer_, Flex(buffer_, at, width_, 0).target() + index * width, width, kKey << 2).text();
  }

  Flex find(Bytes name) const {
    for (size_t i = 0; type == kMap && i < size(); i++)
      if (key(i) == name) return (*this)[i];
    return {};
  }

 private:
  Flex() = default;
  Flex(Bytes buffer, size_t at, size_t parent_width, uint8_t packed)
      : type(packed >> 2), buffer_(buffer), at_(at), parent_width_(parent_width),
        width_(size_t{1} << (packed & 3)) {}

  // Two, three or four numbers. The types go: int, uint and float pairs, then triples, then quads.
  bool has_fixed_size() const { return type >= kIntPair && type <= kFloatQuad; }

  // The number that an indirect one points to; any other value as it is.
  Flex direct() const {
    if (type < kIndirectInt || type > kIndirectFloat) return *this;
    return Flex(buffer_, target(), width_, (type - kIndirectInt + kInt) << 2);
  }

  [[noreturn]] static void malformed() { raise(TK_REFUSED, "its options are a malformed flexbuffer"); }

  Bytes span(size_t start, uint64_t size) const {
    if (start > buffer_.size() || size > buffer_.size() - start) malformed();
    return {buffer_.data() + start, size_t(size)};
  }

  __attribute__((noinline)) uint64_t read(size_t at, size_t width) const {
    uint64_t value = 0;
    memcpy(&value, span(at, width).data(), width);
    return value;
  }

  size_t target() const {
    const uint64_t offset = read(at_, parent_width_);
    if (offset > at_) malformed();
    return at_ - offset;
  }

  Bytes buffer_;
  size_t at_ = 0, parent_width_ = 1, width_ = 1;
  bool has_length_ = false;
};

}  // namespace tk::host
