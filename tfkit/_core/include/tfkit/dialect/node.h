// A kernel as a tk_kernel: choosing the instance for a node's dtypes, its attrs and its state.
#ifndef TFKIT_DIALECT_NODE_H_
#define TFKIT_DIALECT_NODE_H_

#include <new>

#include "tfkit/dialect/stop.h"
#include "tfkit/dialect/views.h"

namespace tk {

// An attr that the kernel takes, looked up once for each node.
struct Attr {
  const char* name = nullptr;
  const tk_attr* value = nullptr;
  bool* flags = nullptr;  // a list(bool), which the ABI holds as integers

  ~Attr() { delete[] flags; }

  template <class T>
  TK_INLINE T integer() const {
    T result;
    if (__builtin_add_overflow(value->ints[0], 0, &result))
      refuse("attr ", name, " is ", value->ints[0],
             ", which does not fit the native kernel's parameter; declare that as int64_t");
    return result;
  }
  TK_INLINE float real() const { return value->floats[0]; }
  TK_INLINE bool flag() const { return value->ints[0]; }
  TK_INLINE String string() const { return String(value->strings[0]); }

  template <class V>
  TK_INLINE V values() const {
    const void* data = value->kind == TK_ATTR_FLOAT    ? (const void*)value->floats
                       : value->kind == TK_ATTR_STRING ? (const void*)value->strings
                       : value->kind == TK_ATTR_BOOL   ? (const void*)flags
                                                       : (const void*)value->ints;
    V view;
    view.start = const_cast<void*>(data), view.count = value->count, view.name = name;
    view.extent = {&value->count, 1};
    view.element = dtype_of<std::remove_const_t<typename V::Element>>();
    return view;
  }

  template <class V>
  TK_INLINE V tensor() const {
    check_dtypes<V>();
    return view_at<V>(nullptr, value->tensors, name);
  }

  template <class L>
  TK_INLINE L tensors() const {
    check_dtypes<typename L::Item>();
    return {nullptr, value->tensors, value->count, name};
  }

 private:
  template <class V>
  TK_INLINE void check_dtypes() const {
    if constexpr (!std::is_same_v<V, Shape> && !std::is_same_v<V, AnyIn>) {
      int32_t wanted = dtype_of<std::remove_const_t<typename V::Element>>();
      for (int64_t i = 0; i < value->count; ++i)
        if (value->tensors[i].dtype != wanted) wrong_dtype(value->tensors[i].dtype, wanted);
    }
  }

  [[noreturn]] TK_COLD void wrong_dtype(int32_t given, int32_t wanted) const {
    Failure failure{TK_UNSUPPORTED, ""};
    __builtin_snprintf(failure.message, sizeof failure.message,
                       "the native kernel takes %s in attr %s, not %s", dtype_name(wanted), name,
                       dtype_name(given));
    throw failure;
  }
};

template <class V>
TK_INLINE V argument(tk_context* call, const tk_tensor* tensors, const int32_t* start,
                     const char* name) {
  return view_at<V>(call, tensors + *start, name);
}

template <class L>
TK_INLINE L list_argument(tk_context* call, const tk_tensor* tensors, const int32_t* start,
                          const char* name) {
  return {call, tensors + start[0], start[1] - start[0], name};
}

// Unchecked code that never resizes has no other chance to notice an output without memory.
TK_INLINE void require_outputs(tk_context* call, const int32_t* start, const char* name, TK_LINE) {
  if (TK_KERNEL_CHECKED || TK_KERNEL_RESIZES) return;
  for (int32_t index = start[0]; index < start[1]; ++index)
    view_at<AnyOut>(call, call->outputs + index, name).sized(line);
}

// Module-level statements run again if Ctrl-C ended them, and must not find their earlier work.
template <class T>
void reset(T& variable) {
  if constexpr (std::is_array_v<T>) {
    for (auto& item : variable) reset(item);
  } else if constexpr (!std::is_const_v<T>) {
    variable.~T();
    new (const_cast<std::remove_volatile_t<T>*>(&variable)) T();
  }
}

template <class State>
void drop(void* state) {
  delete static_cast<State*>(state);
}

// Zeroes a new State and runs `init` on it.
template <class State, class Init>
void* make_state(Init init) {
  State* state = new State();
  try {
    init(*state);
  } catch (...) {
    delete state;
    throw;
  }
  return state;
}

using Run = void (*)(void* state, const Attr*, tk_context*);

// The kernel compiled for one choice of dtypes, or the reason why it could not be.
struct Instance {
  const int32_t* dtypes;  // one for each type attr; 0 matches any
  const char* refusal;
  void* (*start)(const Attr*, tk_context*);
  void (*drop)(void* state);  // null if the kernel has no State
  Run run, run_avx2;
};

struct Program {
  const char* const* type_attrs;  // ends in a null
  const char* const* attrs;
  int attr_count;
  const Instance* instances;
  int instance_count;
  const char* (*why_absent)(int32_t dtype);  // null unless no kernel can take the dtype
};

class Node {
 public:
  Node(const Instance& instance, int attr_count)
      : instance_(instance), run_(instance.run), attrs_(new Attr[attr_count]) {
#if TK_KERNEL_AVX2
    if (instance.run_avx2 && __builtin_cpu_supports("avx2")) run_ = instance.run_avx2;
#endif
  }

  ~Node() {
    while (Spare* spare = spares_) {
      spares_ = spare->next;
      instance_.drop(spare->state);
      delete spare;
    }
    delete[] attrs_;
  }

  void start(const Program& program, tk_context* call) {
    for (int k = 0; k < program.attr_count; ++k) {
      Attr& attr = attrs_[k];
      attr.name = program.attrs[k];
      attr.value = find(call, attr.name);
      if (attr.value->kind != TK_ATTR_BOOL || !attr.value->is_list) continue;
      attr.flags = new bool[attr.value->count];
      for (int64_t i = 0; i < attr.value->count; ++i) attr.flags[i] = attr.value->ints[i];
    }
    if (instance_.drop) {
      spares_ = new_spare(call);
    } else {
      instance_.start(attrs_, call);
    }
  }

  TK_INLINE void run(tk_context* call) {
    if (!instance_.drop) return run_(nullptr, attrs_, call);
    Loan loan(*this, call);
    run_(loan.spare->state, attrs_, call);
  }

  static const tk_attr* find(tk_context* call, const char* name) {
    const tk_attr* value = call->attr(call, name);
    if (!value) refuse("the node has no value for attr ", name);
    return value;
  }

 private:
  struct Spare {
    void* state;
    Spare* next;
  };

  Spare* new_spare(tk_context* call) { return new Spare{instance_.start(attrs_, call), nullptr}; }

  // Calls that overlap each get a State of their own, so that a kernel may use it as scratch
  // space. A stateful op's calls never overlap, and so all see the same one.
  struct Loan {
    Node& node;
    Spare* spare;
    Loan(Node& node, tk_context* call) : node(node) {
      pthread_mutex_lock(&node.lock_);
      if ((spare = node.spares_)) node.spares_ = spare->next;
      pthread_mutex_unlock(&node.lock_);
      if (!spare) spare = node.new_spare(call);
    }
    ~Loan() {
      pthread_mutex_lock(&node.lock_);
      spare->next = node.spares_;
      node.spares_ = spare;
      pthread_mutex_unlock(&node.lock_);
    }
  };

  const Instance& instance_;
  Run run_;
  Attr* attrs_;
  Spare* spares_ = nullptr;
  pthread_mutex_t lock_ = PTHREAD_MUTEX_INITIALIZER;
};

TK_COLD inline int report_exception(tk_context* call) {
  const Failure failure = caught_failure();
  return call->fail(call, failure.code, failure.message);
}

[[noreturn]] TK_COLD inline void unsupported(const Program& program, tk_context* call,
                                             const char* reason) {
  Failure failure{TK_UNSUPPORTED, "the native kernel does not take"};
  auto append = [&](const char* text) {
    __builtin_strncat(failure.message, text,
                      sizeof failure.message - 1 - __builtin_strlen(failure.message));
  };
  for (const char* const* name = program.type_attrs; *name; ++name) {
    int32_t dtype = Node::find(call, *name)->ints[0];
    append(name == program.type_attrs ? " " : ", "), append(*name), append("=");
    append(dtype_name(dtype));
    if (!reason) reason = program.why_absent(dtype);
  }
  append(": ");
  append(reason ? reason : "it was not compiled for that; list the dtypes in the op's type attrs");
  throw failure;
}

TK_COLD inline const Instance& choose(const Program& program, tk_context* call) {
  for (const Instance* it = program.instances; it != program.instances + program.instance_count; ++it) {
    bool matches = true;
    for (int k = 0; matches && program.type_attrs[k]; ++k)
      matches = !it->dtypes[k] || it->dtypes[k] == Node::find(call, program.type_attrs[k])->ints[0];
    if (matches && it->refusal) unsupported(program, call, it->refusal);
    if (matches) return *it;
  }
  unsupported(program, call, nullptr);
}

TK_INLINE void enter(tk_context* call) {
  if (TK_KERNEL_STRINGS || TK_KERNEL_PARALLEL) running_call = call;
  poll(true);
}

TK_COLD inline int init_node(void* self, tk_context* call, void** state) {
  const Program& program = *static_cast<const Program*>(self);
  Node* node = nullptr;
  try {
    watch(call);
    enter(call);
    node = new Node(choose(program, call), program.attr_count);
    node->start(program, call);
    *state = node;
    return TK_OK;
  } catch (...) {
    delete node;
    return report_exception(call);
  }
}

inline int invoke_node(void* state, tk_context* call) {
  try {
    enter(call);
    static_cast<Node*>(state)->run(call);
    return TK_OK;
  } catch (...) {
    return report_exception(call);
  }
}

TK_COLD inline void destroy_node(void* state) { delete static_cast<Node*>(state); }

}  // namespace tk

#endif
