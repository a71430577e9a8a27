// TensorFlow's C plugin API, found in the loaded process: no headers and no link step.
#pragma once

#include <dlfcn.h>

#include "tfkit/host/pool.h"

namespace tk::host::tf {

using P = void*;

struct Buffer {
  const char* data;
  size_t length;
  P deallocator;
};

inline constexpr size_t kStringSize = 24;  // sizeof(TF_TString)

#define TK_TENSORFLOW_API(X)                                                \
  X(P, NewStatus, void)                                                     \
  X(void, DeleteStatus, P)                                                  \
  X(int, GetCode, P)                                                        \
  X(const char*, Message, P)                                                \
  X(void, SetStatus, P, int, const char*)                                   \
  X(void, DeleteBuffer, Buffer*)                                            \
  X(Buffer*, GetRegisteredKernelsForOp, const char*, P)                     \
  X(P, NewOpDefinitionBuilder, const char*)                                 \
  X(void, OpDefinitionBuilderAddAttr, P, const char*)                       \
  X(void, OpDefinitionBuilderAddInput, P, const char*)                      \
  X(void, OpDefinitionBuilderAddOutput, P, const char*)                     \
  X(void, OpDefinitionBuilderSetIsStateful, P, bool)                        \
  X(void, OpDefinitionBuilderSetShapeInferenceFunction, P, void (*)(P, P))  \
  X(void, RegisterOpDefinition, P, P)                                       \
  X(P, NewKernelBuilder, const char*, const char*, P (*)(P), void (*)(P, P), void (*)(P)) \
  X(void, RegisterKernelBuilder, const char*, P, P)                         \
  X(Buffer*, OpKernelConstruction_GetNodeDef, P, P)                         \
  X(void, OpKernelConstruction_Failure, P, P)                               \
  X(void, OpKernelContext_Failure, P, P)                                    \
  X(int64_t, StepId, P)                                                     \
  X(void, GetInput, P, int, P*, P)                                          \
  X(P, AllocateOutput, P, int, int, const int64_t*, int, size_t, P)         \
  X(void, SetOutput, P, int, P, P)                                          \
  X(P, TensorMaybeMove, P)                                                  \
  X(P, TensorData, P)                                                       \
  X(int, NumDims, P)                                                        \
  X(int64_t, Dim, P, int)                                                   \
  X(void, DeleteTensor, P)                                                  \
  X(const char*, StringGetDataPointer, P)                                   \
  X(size_t, StringGetSize, P)                                               \
  X(void, StringCopy, P, const char*, size_t)                               \
  X(P, NewShapeHandle, void)                                                \
  X(void, DeleteShapeHandle, P)                                             \
  X(P, NewDimensionHandle, void)                                            \
  X(void, DeleteDimensionHandle, P)                                         \
  X(int64_t, DimensionHandleValue, P)                                       \
  X(int64_t, ShapeInferenceContextNumInputs, P)                             \
  X(void, ShapeInferenceContextGetInput, P, int, P, P)                      \
  X(int64_t, ShapeInferenceContextRank, P, P)                               \
  X(void, ShapeInferenceContextDim, P, P, int64_t, P)                       \
  X(P, ShapeInferenceContextScalar, P)                                      \
  X(P, ShapeInferenceContextVectorFromSize, P, size_t)                      \
  X(void, ShapeInferenceContextConcatenateShapes, P, P, P, P, P)            \
  X(void, ShapeInferenceContextSetOutput, P, int, P, P)                     \
  X(void, ShapeInferenceContextSetUnknownShape, P, P)                       \
  X(void, ShapeInferenceContext_GetAttrType, P, const char*, int*, P)

#define TK_DECLARE(result, name, ...) inline result (*name)(__VA_ARGS__);
TK_TENSORFLOW_API(TK_DECLARE)
#undef TK_DECLARE

// The C API can't tell the thread setting. OpKernelContext::eigen_device<ThreadPoolDevice> can.
struct ThreadPoolDevice {
  P pool;
  int threads;
};
inline constexpr char kEigenDevice[] =
    "_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen16ThreadPoolDeviceEEERKT_v";
inline const ThreadPoolDevice* (*eigen_device)(P context);

inline int intra_op_threads(P context) {
  return eigen_device ? eigen_device(context)->threads : processor_count();
}

// Returns the name of what is missing, or NULL.
TK_COLD inline const char* load_api() {
  // TensorFlow is loaded RTLD_LOCAL, and symbols move between its libraries. A lookup in the
  // first of these searches the last too.
  void* library = nullptr;
  for (const char* name : {"libtensorflow_cc.so.2", "libtensorflow.so.2",
                           "libtensorflow_framework.so.2"})
    if (!library) library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return "libtensorflow_framework.so.2";
#define TK_FIND(result, name, ...) \
  if (!(name = reinterpret_cast<decltype(name)>(dlsym(library, "TF_" #name)))) return "TF_" #name;
  TK_TENSORFLOW_API(TK_FIND)
#undef TK_FIND
  eigen_device = reinterpret_cast<decltype(eigen_device)>(dlsym(library, kEigenDevice));
  return nullptr;
}

// A C API object that is deleted at the end of the scope.
class Owned {
 public:
  Owned(P object, void (*destroy)(P)) : object_(object), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  ~Owned() { destroy_(object_); }
  operator P() const { return object_; }

 private:
  P object_;
  void (*destroy_)(P);
};

inline void check(P status) {
  if (int code = GetCode(status)) raise(code, "%s", Message(status));
}

}  // namespace tk::host::tf
