// Inverse Fourier transforms of any length. Several rows are transformed at once, interleaved, so
// that every inner loop runs over adjacent numbers and vectorizes.
#include <math.h>

#include <vector>

#ifdef __clang__
#define FFT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define FFT_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace fft {

template <class Real>
struct Complex {
  Real re, im;

  Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  Complex operator*(Complex z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
  Complex operator*(Real x) const { return {re * x, im * x}; }
  Complex conjugate() const { return {re, -im}; }
  Complex times_i() const { return {-im, re}; }

  TK_COLD static Complex turn(int64_t part, int64_t whole) {
    const double angle = 6.283185307179586477 * part / whole;
    return {Real(cos(angle)), Real(sin(angle))};
  }
};

// Complex numbers, with the real and the imaginary parts apart.
template <class Real>
struct Parts {
  Real *re, *im;

  Complex<Real> operator[](int64_t i) const { return {re[i], im[i]}; }
  void set(int64_t i, Complex<Real> z) const { re[i] = z.re, im[i] = z.im; }
  Parts from(int64_t i) const { return {re + i, im + i}; }
  Parts swapped() const { return {im, re}; }
};

// The inverse of a real transform, as np.fft.irfft.
template <class Real>
class Inverse {
  using Number = Complex<Real>;
  using Numbers = Parts<Real>;

 public:
  // `input` has `rows` rows of `bins` complex numbers, and `output` as many of `length` real ones.
  void run(const void* input, int64_t rows, int64_t bins, Real* output, int64_t length) {
    if (length != length_) plan(length);
    const int64_t most = std::min<int64_t>(rows, padded_ > 1 << 14 ? 1 : 16);
    const size_t room = (padded_ + 1) * most + 16;  // 16 keeps the parts in different cache sets
    memory_.resize(4 * room);
    for (int64_t row = 0; row < rows; row += most) {
      const int64_t lanes = std::min(most, rows - row);
      Numbers data{&memory_[0], &memory_[room]}, spare{&memory_[2 * room], &memory_[3 * room]};
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const Number* source = static_cast<const Number*>(input) + (row + lane) * bins;
        for (int64_t k = 0; k <= length / 2; ++k) spare.set(k * lanes + lane, source[k]);
      }
      unfold(spare, data, lanes);
      transform(data, spare, lanes);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        Real* target = output + (row + lane) * length;
        for (int64_t k = 0; k < size_; ++k) {
          if (length % 2) target[k] = data.re[k * lanes + lane];
          else target[2 * k] = data.re[k * lanes + lane], target[2 * k + 1] = data.im[k * lanes + lane];
        }
      }
    }
  }

 private:
  static constexpr int kLargestRadix = 61;

  TK_COLD void plan(int64_t length) {
    length_ = 0, size_ = length % 2 ? length : length / 2;
    int64_t rest = size_;
    for (int radix = 2; radix <= kLargestRadix; ++radix)
      while (rest % radix == 0) rest /= radix;
    for (padded_ = rest == 1 ? size_ : 1; rest > 1 && padded_ < 2 * size_;) padded_ *= 2;
    if (uint64_t(padded_) > SIZE_MAX / 64) throw std::bad_alloc();
    roots_.resize(padded_), half_turns_.resize(size_), chirp_.resize(rest == 1 ? 0 : size_);
    for (int64_t k = 0; k < padded_; ++k) roots_[k] = Number::turn(k, padded_);
    for (int64_t k = 0; k < size_; ++k) half_turns_[k] = Number::turn(k, length);
    if (rest > 1) plan_chirp();
    length_ = length;
  }

  // Bluestein: a size with a large prime factor becomes a convolution, of a power of two.
  TK_COLD void plan_chirp() {
    memory_.assign(4 * padded_, 0), filter_.resize(padded_);
    Real* start = memory_.data();
    Numbers data{start, start + padded_}, spare = data.from(2 * padded_);
    for (int64_t k = 0; k < size_; ++k) {
      chirp_[k] = Number::turn(k * k % (2 * size_), 2 * size_);
      data.set(k, chirp_[k].conjugate()), data.set((padded_ - k) % padded_, chirp_[k].conjugate());
    }
    passes(data, spare, 1);
    for (int64_t k = 0; k < padded_; ++k) filter_[k] = data[k] * (Real(1) / padded_);
  }

  // An odd length gets its whole spectrum. An even one gets that of its samples, paired up as
  // complex numbers.
  void unfold(Numbers bins, Numbers data, int64_t lanes) const {
    const Real scale = Real(1) / length_;
    for (int64_t q = 0; q < lanes; ++q) {
      bins.im[q] = 0;
      if (length_ % 2 == 0) bins.im[size_ * lanes + q] = 0;
    }
    for (int64_t k = 0; k < size_; ++k) {
      const Numbers own = bins.from(k * lanes), mirror = bins.from((size_ - k) * lanes), to = data.from(k * lanes);
      if (length_ % 2) {
        for (int64_t q = 0; q < lanes; ++q) to.set(q, (2 * k < size_ ? own[q] : mirror[q].conjugate()) * scale);
        continue;
      }
      const Number turn = half_turns_[k].times_i();
      FFT_INDEPENDENT for (int64_t q = 0; q < lanes; ++q) {
        const Number a = own[q] * scale, b = mirror[q].conjugate() * scale;
        to.set(q, a + b + (a - b) * turn);
      }
    }
  }

  void transform(Numbers& data, Numbers& spare, int64_t lanes) const {
    // With the parts swapped before and after it, the second transform runs the other way.
    for (int round = 0; round < (chirp_.empty() ? 1 : 2); ++round) {
      if (!chirp_.empty()) multiply(data, round ? filter_ : chirp_, lanes);
      if (round) data = data.swapped();
      passes(data, spare, lanes);
      if (round) multiply(data = data.swapped(), chirp_, lanes);
    }
  }

  // Past the end of the factors, the numbers become zero.
  __attribute__((noinline)) void multiply(Numbers data, const std::vector<Number>& factors, int64_t lanes) const {
    for (int64_t k = 0; k < padded_; ++k)
      for (int64_t i = k * lanes; i < (k + 1) * lanes; ++i)
        data.set(i, k < int64_t(factors.size()) ? data[i] * factors[k] : Number{});
  }

  // Stockham's passes, which go back and forth between two buffers and need no reordering.
  void passes(Numbers& data, Numbers& spare, int64_t width) const {
    for (int64_t left = padded_, step = 1; left > 1;) {
      int radix = left % 4 ? 2 : 4;
      while (left % radix) ++radix;
      left /= radix;
      for (int64_t j = 0; j < left; ++j) {
        const Numbers from = data.from(j * width), to = spare.from(j * radix * width);
        if (radix == 4) four(from, left * width, to, width, j * step);
        else if (radix == 5) five(from, left * width, to, width, j * step);
        else any(radix, from, left * width, to, width, j * step);
      }
      std::swap(data, spare), width *= radix, step *= radix;
    }
  }

  void four(Numbers from, int64_t apart, Numbers to, int64_t width, int64_t root) const {
    const Number w1 = roots_[root], w2 = roots_[2 * root], w3 = roots_[3 * root];
    FFT_INDEPENDENT for (int64_t q = 0; q < width; ++q) {
      const Number a = from[q], b = from[q + apart], c = from[q + 2 * apart], d = from[q + 3 * apart];
      to.set(q, (a + c) + (b + d));
      to.set(q + width, ((a - c) + (b - d).times_i()) * w1);
      to.set(q + 2 * width, ((a + c) - (b + d)) * w2);
      to.set(q + 3 * width, ((a - c) - (b - d).times_i()) * w3);
    }
  }

  void five(Numbers from, int64_t apart, Numbers to, int64_t width, int64_t root) const {
    const Number u = roots_[padded_ / 5], v = roots_[padded_ / 5 * 2];
    const Number w1 = roots_[root], w2 = roots_[2 * root], w3 = roots_[3 * root], w4 = roots_[4 * root];
    FFT_INDEPENDENT for (int64_t q = 0; q < width; ++q) {
      const Number a = from[q], b = from[q + apart], c = from[q + 2 * apart], d = from[q + 3 * apart];
      const Number e = from[q + 4 * apart];
      const Number even1 = a + (b + e) * u.re + (c + d) * v.re, odd1 = ((b - e) * u.im + (c - d) * v.im).times_i();
      const Number even2 = a + (b + e) * v.re + (c + d) * u.re, odd2 = ((b - e) * v.im - (c - d) * u.im).times_i();
      to.set(q, a + (b + e) + (c + d));
      to.set(q + width, (even1 + odd1) * w1), to.set(q + 2 * width, (even2 + odd2) * w2);
      to.set(q + 3 * width, (even2 - odd2) * w3), to.set(q + 4 * width, (even1 - odd1) * w4);
    }
  }

  void any(int radix, Numbers from, int64_t apart, Numbers to, int64_t width, int64_t root) const {
    const int64_t sector = padded_ / radix;
    for (int k = 0; k < radix; ++k) {
      const Numbers sum = to.from(k * width);
      for (int r = 0, turns = 0; r < radix; ++r, turns += turns + k < radix ? k : k - radix) {
        const int64_t angle = turns * sector + k * root;
        const Number w = roots_[angle < padded_ ? angle : angle - padded_];
        FFT_INDEPENDENT for (int64_t q = 0; q < width; ++q)
          sum.set(q, r ? sum[q] + from[q + r * apart] * w : from[q] * w);
      }
    }
  }

  int64_t length_ = 0, size_ = 0, padded_ = 0;  // of a row, its complex transform, and the passes
  std::vector<Number> roots_, half_turns_, chirp_, filter_;
  std::vector<Real> memory_;
};

}  // namespace fft
