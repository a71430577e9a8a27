// In place of Pythran's own: its products need BLAS, and its expand_dims can't take a number.
PYTHONIC_NS_BEGIN
namespace numpy::functor {

struct dot {
  using callable = void;

  template <class A, class B>
  auto operator()(const A& left, const B& right) const {
    const auto a = asarray{}(left);
    const auto b = asarray{}(right);
    constexpr size_t a_rank = decltype(a)::value, b_rank = decltype(b)::value;
    static_assert(a_rank <= 2 && b_rank <= 2, "a product takes vectors and matrices here");
    using T = typename __combined<typename decltype(a)::dtype, typename decltype(b)::dtype>::type;
    const auto a_shape = sutils::getshape(a);
    const auto b_shape = sutils::getshape(b);
    const long rows = a_rank == 2 ? a_shape[0] : 1, inner = a_shape[a_rank - 1];
    const long columns = b_rank == 2 ? b_shape[b_rank - 1] : 1;
    numpy_kernel::require("a product", inner == b_shape[0], "the shapes are not aligned");
    auto add_to = [&](T* out) {
      for (long i = 0; i < rows; ++i, tk::poll())
        for (long k = 0; k < inner; ++k)
          for (long j = 0; j < columns; ++j)
            out[i * columns + j] += T(a.buffer[i * inner + k]) * T(b.buffer[k * columns + j]);
    };
    if constexpr (a_rank + b_rank == 2) {
      T sum{};
      return add_to(&sum), sum;
    } else {
      types::array_tuple<long, a_rank + b_rank - 2> shape;
      shape[0] = rows, shape[a_rank + b_rank - 3] = b_rank == 2 ? columns : rows;
      types::ndarray<T, decltype(shape)> result(shape, T{});
      return add_to(result.buffer), result;
    }
  }
};
using matmul = dot;

struct with_new_axis {
  using callable = void;

  template <class A>
  auto operator()(const A& value, long axis) const {
    const auto old = numpy_kernel::shape_of(value);
    constexpr long rank = std::tuple_size_v<decltype(old)> + 1;
    numpy_kernel::require("expand_dims", -rank <= axis && axis < rank, "an axis is out of range");
    axis += axis < 0 ? rank : 0;
    types::array_tuple<long, rank> shape;
    for (long k = 0; k < rank; ++k) shape[k] = k == axis ? 1 : old[k - (k > axis)];
    if constexpr (rank == 1) return types::ndarray<A, decltype(shape)>(shape, value);
    else return asarray{}(value).reshape(shape);
  }
};

}  // namespace numpy::functor
namespace operator_::functor {
using matmul = numpy::functor::dot;
}
PYTHONIC_NS_END
