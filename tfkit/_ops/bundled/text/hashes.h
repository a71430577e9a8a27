// The hash functions behind TensorFlow's buckets, on a little-endian machine.
#include <string.h>

namespace hashes {

template <class Word = uint64_t>
inline uint64_t load(const char* bytes) {
  Word word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

inline uint64_t right(uint64_t word, int bits) { return word >> bits | word << (64 - bits); }
inline uint64_t fold(uint64_t word) { return word ^ word >> 47; }

inline uint64_t pair(uint64_t u, uint64_t v, uint64_t factor) {
  return fold((v ^ fold((u ^ v) * factor)) * factor) * factor;
}

constexpr uint64_t k0 = 0xc3a5c85c97cb3127, k1 = 0xb492b66fbe98f273, k2 = 0x9ae16a3b2f90404f;

// Mixes 32 bytes and two seeds into `sums`.
inline void absorb(uint64_t (&sums)[2], const char* bytes, uint64_t a, uint64_t b) {
  const uint64_t first = a + load(bytes), most = first + load(bytes + 8) + load(bytes + 16);
  sums[0] = most + load(bytes + 24);
  sums[1] = right(b + first + load(bytes + 24), 21) + right(most, 44) + first;
}

__attribute__((noinline)) inline uint64_t long_fingerprint(const char* bytes, uint64_t size) {
  uint64_t x = 81 * k2 + load(bytes), y = 81 * k1 + 113, z = fold(y * k2 + 113) * k2;
  uint64_t v[2] = {}, w[2] = {};
  auto mix = [&](const char* block, uint64_t factor, uint64_t weight) {
    const uint64_t next_z = right(x + y + v[0] + load(block + 8), 37) * factor ^ w[1] * weight;
    y = right(y + v[1] + load(block + 48), 42) * factor + v[0] * weight + load(block + 40);
    x = right(z + w[0], 33) * factor, z = next_z;
    absorb(v, block, v[1] * factor, z + w[0]);
    absorb(w, block + 32, x + w[1], y + load(block + 16));
  };
  for (uint64_t at = 0; at + 64 < size; at += 64) mix(bytes + at, k1, 1);
  const uint64_t factor = k1 + 2 * (z & 255);
  w[0] += (size - 1) % 64, v[0] += w[0], w[0] += v[0];
  mix(bytes + size - 64, factor, 9);
  return pair(pair(v[0], w[0], factor) + fold(y) * k0 + z, pair(v[1], w[1], factor) + x, factor);
}

// FarmHash's Fingerprint64.
inline uint64_t fingerprint(const tk::String& text) {
  const uint64_t size = text.size(), factor = k2 + 2 * size;
  const char *bytes = text.data(), *end = bytes + size;
  if (!size) return k2;
  if (size < 4) {
    const uint8_t* b = text.begin();
    return fold((b[0] + 256 * b[size / 2]) * k2 ^ (size + 4 * b[size - 1]) * k0) * k2;
  }
  if (size < 8) return pair(size + 8 * load<uint32_t>(bytes), load<uint32_t>(end - 4), factor);
  if (size <= 16) {
    const uint64_t a = load(bytes) + k2, b = load(end - 8);
    return pair(right(b, 37) * factor + a, (right(a, 25) + b) * factor, factor);
  }
  if (size > 64) return long_fingerprint(bytes, size);
  const uint64_t a = load(bytes) * (size <= 32 ? k1 : k2), b = load(bytes + 8), c = load(end - 8) * factor;
  const uint64_t y = right(a + b, 43) + right(c, 30) + load(end - 16) * k2;
  const uint64_t z = pair(y, a + right(b + k2, 18) + c, factor);
  if (size <= 32) return z;
  const uint64_t e = load(bytes + 16) * factor, f = load(bytes + 24), g = (y + load(end - 32)) * factor;
  return pair(right(e + f, 43) + right(g, 30) + (z + load(end - 24)) * factor,
              e + right(f + a, 18) + g, factor);
}

// One fingerprint from two, in order.
inline uint64_t combine(uint64_t first, uint64_t second) {
  constexpr uint64_t factor = 0xc6a4a7935bd1e995;
  return fold(fold((first ^ factor ^ fold(second * factor) * factor) * factor) * factor);
}

// SipHash-2-4.
inline uint64_t keyed(const tk::String& text, uint64_t key0, uint64_t key1) {
  uint64_t a = key0 ^ 0x736f6d6570736575, b = key1 ^ 0x646f72616e646f6d;
  uint64_t c = key0 ^ 0x6c7967656e657261, d = key1 ^ 0x7465646279746573;
  auto round = [&] {
    a += b, c += d, b = right(b, 51) ^ a, d = right(d, 48) ^ c, a = right(a, 32);
    c += b, a += d, b = right(b, 47) ^ c, d = right(d, 43) ^ a, c = right(c, 32);
  };
  auto take = [&](uint64_t word) { d ^= word, round(), round(), a ^= word; };
  const uint64_t size = text.size(), whole = size - size % 8;
  uint64_t last = size << 56;
  for (uint64_t at = 0; at < whole; at += 8) take(load(text.data() + at));
  for (uint64_t at = whole; at < size; ++at) last |= uint64_t(text.begin()[at]) << 8 * (at % 8);
  take(last);
  c ^= 255, round(), round(), round(), round();
  return a ^ b ^ c ^ d;
}

}  // namespace hashes
