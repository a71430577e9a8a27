// The names that Cython's output takes from its own preamble and from Python.h. Any other such
// name fails to compile, which is how a construct that needs Python is caught.
#ifndef TFKIT_DIALECT_CYTHON_H_
#define TFKIT_DIALECT_CYTHON_H_

#include <stddef.h>

typedef ptrdiff_t Py_ssize_t;
#define PY_LONG_LONG long long
#define CYTHON_INLINE inline
#define CYTHON_UNUSED [[maybe_unused]]
#define CYTHON_UNUSED_VAR(x) (void)(x)
#define CYTHON_MAYBE_UNUSED_VAR(x) (void)(x)
#define CYTHON_FALLTHROUGH [[fallthrough]]
#define CYTHON_CCOMPLEX 0  // plain structs, as <complex> is slow to compile
#define HAVE_HYPOT 1
#define __PYX_ENUM_CLASS_DECL enum class
#define __PYX_STD_MOVE_IF_SUPPORTED(x) static_cast<std::remove_reference_t<decltype(x)>&&>(x)
#define __PYX_NAN() __builtin_nan("")
#define Py_HUGE_VAL __builtin_huge_val()
#define __Pyx_abs_longlong __builtin_llabs
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

// A reference that can be declared first and bound later, for Cython's temporaries.
template <class T>
class __Pyx_FakeReference {
 public:
  __Pyx_FakeReference() = default;
  __Pyx_FakeReference(const T& target) : target_(const_cast<T*>(&target)) {}
  T* operator->() const { return target_; }
  T* operator&() const { return target_; }
  operator T&() const { return *target_; }

 private:
  T* target_ = nullptr;
};

#endif
