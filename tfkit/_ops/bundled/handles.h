// Lists and tables as the values of variant and resource tensors. Each op is compiled apart, so
// an object is plain data, and starts with a tag that says what it is.
#include <stdlib.h>
#include <string.h>

template <class Object>
Object& handle_object(const tk::AnyIn& tensor) {
  void* object = static_cast<const tk_handle*>(tensor.data())->object;
  if (memcmp(object, &Object::kTag, sizeof Object::kTag))
    tk::refuse("its handle is not a ", Object::kName, " that tfkit's bundled kernels made");
  return *static_cast<Object*>(object);
}

inline tk_handle& new_handle(tk::AnyOut& tensor) {
  tensor.resizing().to();
  return *static_cast<tk_handle*>(tensor.data());
}

// The value of a type attr, or 0 if the op has none of that name.
inline int64_t type_attr(tk_context* call, const char* name) {
  const tk_attr* attr = call->attr(call, name);
  return attr ? attr->ints[0] : 0;
}
