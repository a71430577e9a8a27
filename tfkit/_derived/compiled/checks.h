// What makes Pythran's operations behave as NumPy's do. Each of these either gives NumPy's result
// or gives way: it ends the call, which the NumPy kernel then makes again if it is at hand.
namespace {
namespace numpy_kernel {

namespace types = pythonic::types;
using Here = const char*;  // "line 3 of soft_dtw"

[[noreturn]] TK_COLD inline void give_way(Here here, const char* why, int code = TK_BROKEN) {
  tk::Failure failure{code, ""};
  __builtin_snprintf(failure.message, sizeof failure.message, "%s: %s", here, why);
  throw failure;
}

TK_INLINE void require(Here here, bool condition, const char* why) {
  if (TK_UNLIKELY(!condition)) give_way(here, why);
}

template <class T> using Bare = std::decay_t<T>;
template <class T> constexpr bool is_array = types::is_array<Bare<T>>::value;
template <class T> constexpr bool is_whole = std::is_integral_v<Bare<T>>;
template <class T> constexpr bool is_real = std::is_floating_point_v<Bare<T>>;
template <class T> constexpr bool is_number = std::is_arithmetic_v<Bare<T>>;
template <class T, class = void> constexpr bool has_size = false;  // a slice has none
template <class T>
constexpr bool has_size<T, decltype(std::declval<T>().size(), std::declval<T>().begin(), void())> =
    true;
template <class T, class = void> constexpr bool has_shape = false;  // lists and tuples too
template <class T>
constexpr bool has_shape<T, std::void_t<typename Bare<T>::shape_t>> = true;
template <class T, class = void> constexpr bool is_tuple = false;
template <class T>
constexpr bool is_tuple<T, std::void_t<decltype(std::tuple_size<Bare<T>>::value)>> = true;
template <class T> constexpr bool is_expression = false;
template <class Op, class... Args>
constexpr bool is_expression<types::numpy_expr<Op, Args...>> = true;
template <class T> constexpr bool is_broadcast_number = false;
template <class T, class B> constexpr bool is_broadcast_number<types::broadcast<T, B>> = true;

template <class A>
TK_INLINE auto shape_of(const A& a) {
  if constexpr (has_shape<A> && !is_broadcast_number<A>) return pythonic::sutils::getshape(a);
  else return std::array<long, 0>{};
}

// std::apply, for Pythran's own tuples too.
template <class Tuple, class F, size_t... k>
TK_INLINE auto unpacked(const Tuple& tuple, F f, std::index_sequence<k...>) {
  return f(std::get<k>(tuple)...);
}
template <class Tuple, class F>
TK_INLINE auto unpacked(const Tuple& tuple, F f) {
  return unpacked(tuple, f, std::make_index_sequence<std::tuple_size_v<Tuple>>{});
}

// Whether `test` holds for a number, or for each one in an array or a sequence.
template <class A, class Test>
inline bool all_of(const A& a, Test test) {
  if constexpr (is_number<A>) {
    return test(a);
  } else if constexpr (has_size<A> && !std::is_same_v<A, types::str>) {
    for (auto&& item : a)
      if (!all_of(item, test)) return false;
    return true;
  } else if constexpr (is_tuple<A>) {
    return unpacked(a, [&](const auto&... items) { return (all_of(items, test) && ...); });
  } else {
    return true;
  }
}

template <class From, class To>
TK_INLINE void require_broadcast(Here here, const From& from, const To& to) {
  for (size_t k = 1; k <= from.size(); ++k) {
    const long size = from[from.size() - k], wanted = k <= to.size() ? to[to.size() - k] : 1;
    require(here, size == 1 || size == wanted, "the shapes can't be broadcast together");
  }
}

template <class Result>
TK_INLINE Result checked(Here here, Result&& result) {
  if constexpr (is_expression<Bare<Result>>) {
    const auto shape = shape_of(result);
    std::apply([&](auto&... each) { (require_broadcast(here, shape_of(each), shape), ...); },
               result.args);
  }
  return std::forward<Result>(result);
}

// Indexing.

template <class I>
TK_INLINE void require_index(Here here, const I& index, long size, bool is_positive = false) {
  auto fits = [&](long i) { return uint64_t(i < 0 && !is_positive ? i + size : i) < uint64_t(size); };
  if constexpr (is_array<I>) {
    if constexpr (std::is_same_v<typename I::dtype, bool>)
      return require(here, shape_of(index)[0] == size, "a mask has the wrong length");
  }
  if constexpr (std::is_same_v<I, types::slice>)
    require(here, index.step.is_none() || long(index.step) != 0, "a slice's step is zero");
  require(here, all_of(index, fits), "an index is out of range");
}

template <class V, class... I>
TK_INLINE void require_indices(Here here, const V& value, const I&... indices) {
  static_assert((!std::is_same_v<I, types::none_type> + ...) <= V::value, "too many indices");
  const auto shape = shape_of(value);
  size_t axis = 0;
  ((std::is_same_v<I, types::none_type> ? void() : require_index(here, indices, shape[axis++])),
   ...);
}

template <size_t index, class V>
TK_INLINE decltype(auto) item(Here here, V&& value) {
  if constexpr (is_array<V>) require_index(here, long(index), shape_of(value)[0]);
  else if constexpr (has_size<V>) require_index(here, long(index), value.size());
  using Item = decltype(std::get<index>(std::forward<V>(value)));
  if constexpr (std::is_rvalue_reference_v<Item>) return Bare<Item>(std::get<index>(value));
  else return std::get<index>(std::forward<V>(value));
}

template <bool is_positive, class V, class I>
TK_INLINE decltype(auto) any_at(Here here, V&& value, I&& index) {
  if constexpr (is_array<V> && is_tuple<I>) {
    unpacked(index, [&](const auto&... each) { require_indices(here, value, each...); });
  } else if constexpr (is_array<V>) {
    require_index(here, index, shape_of(value)[0], is_positive);
    if constexpr (is_array<I>)
      if constexpr (Bare<I>::value > 1 && std::is_same_v<typename Bare<I>::dtype, bool>)
        require(here, shape_of(index) == shape_of(value), "a mask has the wrong shape");
  } else if constexpr (has_size<V>) {
    require_index(here, index, value.size(), is_positive);
  }
  if constexpr (is_positive) return std::forward<V>(value).fast(std::forward<I>(index));
  else return std::forward<V>(value)[std::forward<I>(index)];
}

template <class V> constexpr bool is_dense = false;
template <class T, class Shape> constexpr bool is_dense<types::ndarray<T, Shape>> = true;
template <class V, class I, class = void> constexpr bool counts_to_element = false;
template <class V>
constexpr bool counts_to_element<V, long, std::enable_if_t<V::value == 1>> = true;
template <class V, size_t rank>
constexpr bool counts_to_element<V, types::array_tuple<long, rank>,
                                 std::enable_if_t<V::value == rank>> = true;

// An index that is worked out before its loop. Only Python's ints count, and none that overflows.
struct Exact {
  long value;
  bool is_known;
};
template <class T>
TK_INLINE Exact exact(const T& value) {
  if constexpr (std::is_same_v<T, long>) return {value, true};
  else return {0, false};
}
#define TK_EXACT_OPERATOR(sign, builtin)                                     \
  TK_INLINE Exact operator sign(Exact a, Exact b) {                          \
    a.is_known &= b.is_known & !builtin(a.value, b.value, &a.value);         \
    return a;                                                                \
  }
TK_EXACT_OPERATOR(+, __builtin_add_overflow)
TK_EXACT_OPERATOR(-, __builtin_sub_overflow)
TK_EXACT_OPERATOR(*, __builtin_mul_overflow)

// Whether `at` may be told that these indices are proven. It checks any but an element's anyway.
template <class V, class... I>
TK_INLINE bool within(const V& value, I... indices) {
  if constexpr (is_dense<V> && counts_to_element<V, types::array_tuple<long, sizeof...(I)>>) {
    const auto shape = shape_of(value);
    size_t axis = 0;
    return ((indices.is_known && uint64_t(indices.value) < uint64_t(shape[axis++])) && ...);
  } else {
    return (indices.is_known && ...);
  }
}

template <bool is_positive, bool is_proven = false, class V, class I>
TK_INLINE decltype(auto) at(Here here, V&& value, I&& index) {
  if constexpr (is_dense<Bare<V>> && counts_to_element<Bare<V>, Bare<I>>) {
    long offset = 0;  // the commonest case, which Pythran would check for negatives once more
    const auto shape = shape_of(value);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      long i;
      if constexpr (is_whole<I>) i = index;
      else i = index[axis];
      if (!is_proven && TK_UNLIKELY(uint64_t(i) >= uint64_t(shape[axis]))) {
        require_index(here, i, shape[axis]);
        i += shape[axis];
      }
      offset = offset * shape[axis] + i;
    }
    using Element = decltype(std::forward<V>(value)[std::forward<I>(index)]);
    return static_cast<Element>(value.buffer[offset]);
  } else {
    return any_at<is_positive>(here, std::forward<V>(value), std::forward<I>(index));
  }
}

template <class V, class... I>
TK_INLINE decltype(auto) part(Here here, V&& value, I&&... indices) {
  require_indices(here, value, indices...);
  return std::forward<V>(value)(std::forward<I>(indices)...);
}

// Arithmetic. A rule has `on_numbers`, and `for_arrays`, which refuses what Pythran gets wrong.

// A `long` may be Python's int or NumPy's int64, which differ once a result overflows.
template <class A, class B>
TK_INLINE long fitted(Here here, long result, bool has_overflowed) {
  using Wider = std::conditional_t<sizeof(A) >= sizeof(B), A, B>;
  using Narrower = std::conditional_t<sizeof(A) >= sizeof(B), B, A>;
  using Kept = std::conditional_t<sizeof(Wider) == sizeof(long) && !std::is_same_v<Narrower, bool>,
                                  Narrower, Wider>;
  require(here, !has_overflowed && long(Kept(result)) == result, "an integer overflows");
  return result;
}

struct Plain {
  template <class F, class A, class B>
  static TK_INLINE auto on_numbers(Here, F pythrans, A a, B b) { return pythrans(a, b); }
  template <class A, class B>
  static TK_INLINE void for_arrays(Here, const A&, const B&) {}
};

#define TK_CHECKED_OPERATOR(Name, builtin)                          \
  struct Name : Plain {                                             \
    template <class F, class A, class B>                            \
    static TK_INLINE auto on_numbers(Here here, F pythrans, A a, B b) { \
      if constexpr (is_whole<A> && is_whole<B>) {                   \
        long result;                                                \
        const bool has_overflowed = builtin(long(a), long(b), &result); \
        return decltype(pythrans(a, b))(fitted<A, B>(here, result, has_overflowed)); \
      } else {                                                      \
        return pythrans(a, b);                                      \
      }                                                             \
    }                                                               \
  };
TK_CHECKED_OPERATOR(Add, __builtin_add_overflow)
TK_CHECKED_OPERATOR(Subtract, __builtin_sub_overflow)
TK_CHECKED_OPERATOR(Multiply, __builtin_mul_overflow)

// Python's numbers can't be divided by zero, and NumPy's can. Only a narrow one is surely NumPy's.
struct Divide : Plain {
  template <class F, class A, class B>
  static TK_INLINE auto on_numbers(Here here, F pythrans, A a, B b) {
    if constexpr (!std::is_same_v<A, float> && !std::is_same_v<B, float>)
      require(here, b != 0, "division by zero");
    return pythrans(a, b);
  }
};

template <class T>
TK_INLINE std::pair<T, T> floored_division(Here here, T a, T b) {
  require(here, b != 0, "division by zero");
  T quotient, rest;
  if constexpr (is_whole<T>) {
    require(here, b != -1 || a != std::numeric_limits<T>::min(), "an integer overflows");
    quotient = a / b, rest = a % b;
  } else {
    rest = std::fmod(a, b), quotient = std::round((a - rest) / b);
  }
  if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1, rest += b;
  return {quotient, rest};
}

template <size_t which>
struct Floored {
  template <class F, class A, class B>
  static TK_INLINE auto on_numbers(Here here, F pythrans, A a, B b) {
    using T = std::conditional_t<is_whole<A> && is_whole<B>, long, decltype(a + b)>;
    return Bare<decltype(pythrans(a, b))>(std::get<which>(floored_division<T>(here, a, b)));
  }
  template <class A, class B>
  static void for_arrays(Here here, const A&, const B& b) {
    using Element = decltype(typename types::dtype_of<A>::type() + typename types::dtype_of<B>::type());
    static_assert(which == 1 || is_whole<Element>, "// of float arrays; write np.floor(a / b)");
    require(here, all_of(b, [](auto x) { return x > 0; }), "an array's divisor is not positive");
  }
};
using FloorDivide = Floored<0>;
using Remainder = Floored<1>;

struct Power {
  template <class F, class A, class B>
  static TK_INLINE auto on_numbers(Here here, F pythrans, A a, B b) {
    for_arrays(here, a, b);
    const auto result = pythrans(a, b);
    if constexpr (is_whole<A> && is_whole<B>)
      fitted<A, B>(here, result, std::abs(std::pow(double(a), double(b))) >= 0x1p63);
    else if constexpr (!std::is_same_v<A, float> && !std::is_same_v<B, float>)
      require(here, std::isfinite(result) || !std::isfinite(a + b), "a power is out of range");
    return result;
  }
  template <class A, class B>
  static TK_INLINE void for_arrays(Here here, const A&, const B& b) {
    if constexpr (is_whole<typename types::dtype_of<A>::type>)
      require(here, all_of(b, [](auto x) { return is_real<decltype(x)> || x >= 0; }),
              "an integer has a negative power");
  }
};

template <bool is_left>
struct Shift {
  template <class F, class A, class B>
  static TK_INLINE auto on_numbers(Here here, F pythrans, A a, B b) {
    for_arrays(here, a, b);
    const long result = is_left ? long(uint64_t(a) << b) : long(a) >> b;
    return decltype(pythrans(a, b))(fitted<A, B>(here, result, is_left && result >> b != a));
  }
  template <class A, class B>
  static TK_INLINE void for_arrays(Here here, const A&, const B& b) {
    constexpr uint64_t bits = 8 * sizeof(typename types::dtype_of<A>::type);
    require(here, all_of(b, [](auto x) { return uint64_t(x) < bits; }), "a shift is out of range");
  }
};
using ShiftLeft = Shift<true>;
using ShiftRight = Shift<false>;

template <class Rule, class F, class A, class B>
TK_INLINE auto operate(Here here, F pythrans, A&& a, B&& b) {
  if constexpr (is_number<A> && is_number<B>) {
    return Rule::on_numbers(here, pythrans, a, b);
  } else {
    if constexpr (is_array<A> || is_array<B>) Rule::for_arrays(here, a, b);
    return checked(here, pythrans(std::forward<A>(a), std::forward<B>(b)));
  }
}

// NumPy rounds a literal to float32 before it compares a float32 with it.
template <class Other>
TK_INLINE double rounded_for(double literal) {
  return std::is_same_v<Bare<Other>, float> ? float(literal) : literal;
}

// Assignment.

// Pythran's assignments don't stretch an axis of size one.
template <class Array, class Shape>
auto broadcast(Here here, const Array& array, const Shape& shape) {
  using Result = types::ndarray<typename Array::dtype, Shape>;
  const auto from = shape_of(array);
  require_broadcast(here, from, shape);
  long count = 1;
  for (long size : shape) count *= size;
  if (count == array.flat_size()) return Result(array.mem, shape);
  Result result(shape, pythonic::builtins::None);
  for (long i = 0; i < count; ++i) {
    long rest = i, source = 0, stride = 1;
    for (size_t k = 1; k <= std::min(from.size(), shape.size()); ++k) {
      const long size = from[from.size() - k], wanted = shape[shape.size() - k];
      source += size == 1 ? 0 : rest % wanted * stride;
      rest /= wanted, stride *= size;
    }
    result.buffer[i] = array.buffer[source];
  }
  return result;
}

template <class F, class Target, class Value>
TK_INLINE void store(Here here, F assign, Target&& target, Value&& value) {
  if constexpr (is_array<Target> && has_shape<Value>) {
    const auto copy = pythonic::numpy::functor::array{}(value);  // it may read the target
    assign(target, broadcast(here, copy, shape_of(target)));
  } else {
    if constexpr (is_whole<Target> && is_number<Value> && !std::is_same_v<Bare<Target>, bool>) {
      using Limits = std::numeric_limits<Bare<Target>>;
      require(here, value >= Limits::min() && value <= Limits::max(), "a value does not fit");
    }
    assign(target, value);
  }
}

template <class Rule, class F, class G, class Target, class Value>
TK_INLINE void update(Here here, F pythrans, G in_place, Target&& target, Value&& value) {
  constexpr bool is_simple = std::is_base_of_v<Plain, Rule>;
  if constexpr (is_number<Target>) {
    const auto result = operate<Rule>(here, pythrans, Bare<Target>(target), value);
    store(here, [](auto& a, auto b) { a = b; }, target, result);
  } else if constexpr (is_array<Target> && !is_simple) {
    store(here, [](auto& a, auto&& b) { a[types::cstride_slice<1>()] = b; }, target,
          operate<Rule>(here, pythrans, target, value));
  } else {
    store(here, in_place, target, value);
  }
}

// Calls. backend.py says which function follows which of these rules.

template <class F, class... A>
TK_INLINE auto plain(Here here, F f, A&&... a) -> decltype(f(std::forward<A>(a)...)) {
  if constexpr (is_expression<decltype(f(std::forward<A>(a)...))>)
    return checked(here, f(std::forward<A>(a)...));
  else return f(std::forward<A>(a)...);
}

// Pythran orders NaN otherwise than NumPy does.
template <class F, class... A>
TK_INLINE decltype(auto) orders(Here here, F f, A&&... a) {
  require(here, (all_of(a, [](auto x) { return x == x; }) && ...), "a value to compare is NaN");
  return plain(here, f, std::forward<A>(a)...);
}

template <class F, class S, class... A>
auto sizes(Here here, F f, S&& shape, A&&... a) {
  double count = 1;
  require(here, all_of(shape, [&](auto size) { return count *= size, size >= 0; }),
          "a size is negative");
  require(here, count < 0x1p48, "an array is too large");
  return f(std::forward<S>(shape), std::forward<A>(a)...);
}

template <class F, class A>
auto reduces(Here, F f, A&& a) { return f(std::forward<A>(a)); }

template <class F, class A, class Axis, class... Rest>
auto reduces(Here here, F f, A&& a, Axis axis, Rest&&... rest) {
  if constexpr (is_whole<Axis>) {
    constexpr long rank = Bare<A>::value;
    require(here, -rank <= axis && axis < rank, "an axis is out of range");
    require(here, a.flat_size() > 0, "an empty array is reduced along an axis");
    if constexpr (rank == 1 && sizeof...(Rest) == 0) return f(std::forward<A>(a));
    else return f(std::forward<A>(a), axis < 0 ? axis + rank : axis, std::forward<Rest>(rest)...);
  } else {
    return f(std::forward<A>(a), axis, std::forward<Rest>(rest)...);
  }
}

template <class F, class A, class... Rest>
auto finds(Here here, F f, A&& a, Rest&&... rest) {
  require(here, all_of(shape_of(a), [](long size) { return size > 0; }), "an array is empty");
  require(here, all_of(a, [](auto x) { return x == x; }), "a value to compare is NaN");
  return reduces(here, f, std::forward<A>(a), std::forward<Rest>(rest)...);
}

template <class F, class A, class... S>
auto reshapes(Here here, F f, A&& a, S&&... shape) {
  long known = 1, free = 0;
  const bool is_valid = (all_of(shape, [&](long size) {
    return size == -1 ? ++free == 1 : size >= 0 && !__builtin_mul_overflow(known, size, &known);
  }) && ...);
  require(here, is_valid && (free ? known && a.flat_size() % known == 0 : known == a.flat_size()),
          "an array can't take that shape");
  return f(std::forward<A>(a), std::forward<S>(shape)...);
}

template <class F, class Parts>
auto joins(Here here, F f, const Parts& parts, long axis = 0) {
  static_assert(is_tuple<Parts>, "concatenate takes a tuple of arrays here");
  const auto first = shape_of(std::get<0>(parts));
  const long rank = first.size();
  require(here, -rank <= axis && axis < rank, "an axis is out of range");
  axis += axis < 0 ? rank : 0;
  unpacked(parts, [&](const auto&... each) {
    for (const auto& shape : {shape_of(each)...})
      for (long d = 0; d < rank; ++d)
        require(here, d == axis || shape[d] == first[d], "the arrays to join differ in shape");
  });
  return f(parts, axis);
}

template <class F, class... A>
TK_INLINE auto counts(Here here, F f, A... a) {
  if constexpr (sizeof...(A) == 3) require(here, (a, ...) != 0, "a range's step is zero");
  return f(a...);
}

template <class F, class A>
TK_INLINE auto rounds(Here here, F f, A a) {
  if constexpr (is_real<A>) require(here, std::abs(a) < 0x1p63, "a float is no integer's value");
  return f(a);
}

template <class F, class... A>
TK_INLINE auto stays_finite(Here here, F f, A... a) {
  const auto result = f(double(a)...);
  require(here, std::isfinite(result) || !(std::isfinite(a) && ...), "math domain or range error");
  return result;
}

// As in Python, the first of the extremes wins, and a comparison with NaN changes nothing.
template <bool is_greatest, class F, class A, class... Rest>
TK_INLINE auto extreme(Here here, F f, A&& a, Rest&&... rest) {
  if constexpr (sizeof...(Rest) > 0 && is_number<A> && (is_number<Rest> && ...)) {
    Bare<decltype(f(a, rest...))> best = a;
    ((best = (is_greatest ? rest > best : rest < best) ? rest : best), ...);
    return best;
  } else {
    if constexpr (sizeof...(Rest) == 0 && has_size<A>) require(here, a.size(), "nothing to compare");
    return orders(here, f, std::forward<A>(a), std::forward<Rest>(rest)...);
  }
}
template <class... A>
TK_INLINE auto greatest(A&&... a) { return extreme<true>(std::forward<A>(a)...); }
template <class... A>
TK_INLINE auto least(A&&... a) { return extreme<false>(std::forward<A>(a)...); }

template <class F, class List>
auto pops(Here here, F f, List& list, long index = -1) {
  require_index(here, index, list.size());
  return f(list, index);
}

}  // namespace numpy_kernel
}  // namespace
