// The tk_kernel around a compiled NumPy kernel. An instance is the kernel for one choice of dtypes
// and ranks; `run_instance` runs the one that fits, and returns false if it has none.
namespace {
namespace numpy_kernel {

bool run_instance(tk_context* call);

bool holds(tk_context* call, int index, int32_t dtype, int32_t rank) {
  return call->inputs[index].dtype == dtype && call->inputs[index].rank == rank;
}

// A copy keeps the runtime's buffer as it is, whatever the kernel writes.
template <class T, size_t rank, bool is_copied>
auto input(tk_context* call, int index) {
  const tk_tensor& tensor = call->inputs[index];
  T* data = static_cast<T*>(tensor.data);
  if constexpr (rank == 0) {
    return *data;
  } else {
    types::array_tuple<long, rank> shape;
    std::copy_n(tensor.shape, rank, shape.begin());
    types::ndarray<T, decltype(shape)> view(data, shape, types::ownership::external);
    if constexpr (is_copied) return view.copy();
    else return view;
  }
}

template <class T, class Stored>
types::list<T> list_of(const Stored* values, int64_t count) {
  return types::list<T>(values, values + count);
}

// As for a Python kernel, a result is cast within its kind or up, and an integer must fit.
template <class T, class Value>
void output(tk_context* call, int index, const Value& value) {
  using From = typename types::dtype_of<Value>::type;
  static_assert(!is_whole<T> || is_whole<From>, "it returns floats for an output of integers");
  static_assert(!std::is_same_v<T, bool> || std::is_same_v<From, bool>, "it returns no bools");
  auto write = [&](const From* data, const auto& sizes) {
    int64_t shape[TK_MAX_RANK];
    std::copy(sizes.begin(), sizes.end(), shape);
    const tk_tensor* tensor = call->output(call, index, sizes.size(), shape);
    if (!tensor) tk::host_refused();
    T* out = static_cast<T*>(tensor->data);
    bool fits = true;
    if constexpr (std::is_same_v<T, From>) return void(std::copy_n(data, tensor->size, out));
    for (int64_t i = 0; i < tensor->size; ++i) {
      out[i] = T(data[i]);
      if constexpr (is_whole<T>) fits &= long(out[i]) == long(data[i]);
    }
    require("the result", fits, "an integer does not fit the declared dtype");
  };
  if constexpr (has_shape<Value>) {
    const auto array = pythonic::numpy::functor::asarray{}(value);
    write(array.buffer, shape_of(array));
  } else {
    write(&value, std::array<long, 0>{});
  }
}

// In a notebook, `self` points to this. In a library it is null.
struct Others {
  const tk_kernel* python;  // it compiles what is missing, and words a failure as before
  const tk_kernel* instances[64];
};

struct Node {
  const Others* others;
  void* python_state;
};

int init(void* self, tk_context* call, void** state) {
  Node node{static_cast<const Others*>(self), nullptr};
  if (const tk_kernel* python = self ? node.others->python : nullptr)
    if (int code = python->init(python->self, call, &node.python_state)) return code;
  *state = new (std::nothrow) Node(node);
  return *state ? TK_OK : call->fail(call, TK_NO_MEMORY, "out of memory");
}

// Another library of the same op asks with no state.
int invoke(void* state, tk_context* call) {
  const Node* node = static_cast<Node*>(state);
  const bool is_alone = node && !node->others;
  tk::Failure failure;
  try {
    tk::watch(call);
    tk::poll(true);
    if (run_instance(call)) return TK_OK;
    failure = {TK_UNSUPPORTED, "it was not compiled for inputs of these dtypes and ranks"};
  } catch (const tk::Failure& thrown) {
    failure = thrown;
  } catch (const types::BaseException& error) {
    failure = {TK_FAILED, ""};
    __builtin_snprintf(failure.message, sizeof failure.message, "%s",
                       error.args.size() ? error.args[0].c_str() : "it failed");
  } catch (const std::exception& error) {
    failure = {TK_FAILED, ""};
    __builtin_snprintf(failure.message, sizeof failure.message, "%s", error.what());
  }
  int code = failure.code;
  if (is_alone || code == TK_CANCELLED) return call->fail(call, code, failure.message);
  if (!node) return code;
  for (auto* other = node->others->instances; code == TK_UNSUPPORTED && *other; ++other)
    code = (*other)->invoke(nullptr, call);
  if (code == TK_OK || code == TK_CANCELLED) return code;
  return node->others->python->invoke(node->python_state, call);
}

void destroy(void* state) {
  const Node* node = static_cast<Node*>(state);
  if (node->others) node->others->python->destroy(node->python_state);
  delete node;
}

}  // namespace numpy_kernel
}  // namespace

extern "C" __attribute__((visibility("default"))) const tk_kernel tk_native_kernel = {
    TK_ABI_VERSION, nullptr, numpy_kernel::init, numpy_kernel::invoke, numpy_kernel::destroy,
    nullptr};
