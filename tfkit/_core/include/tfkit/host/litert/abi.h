// The LiteRT C structs that a custom op needs. The wheel has no headers and exports no symbol,
// so everything goes through the context's function pointers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tk::host::lite {

enum Allocation { kConstant = 1, kDynamic = 4, kVariantObject = 7 };
inline constexpr int kCustomOp = 32;
inline constexpr int kCpuBackendContext = 3;
inline constexpr int64_t kAllowDynamicTensors = 1;

struct Ints {
  int size;
  int data[];
};

struct Tensor {
  int type;
  char* data;
  Ints* dims;
  float scale;
  int zero_point;
  int allocation;
  size_t bytes;
  void *mapping, *name, *delegate;
  int buffer_handle;
  bool is_stale, is_variable;
  struct {
    int type;
    void* params;
  } quantization;
  void *sparsity, *dims_signature;
};

// Only a prefix of LiteRT's struct, as are Delegate and Runtime.
struct Operation {
  Ints *inputs, *outputs, *intermediates, *temporaries;
  void *user_data, *builtin_data;
  const char* options;
  int options_size;
};

struct Runtime;

struct Registration {
  void* (*init)(Runtime*, const char*, size_t);
  void (*free)(Runtime*, void*);
  int (*prepare)(Runtime*, Operation*);
  int (*invoke)(Runtime*, Operation*);
  void* profiling_string;
  int32_t builtin_code;
  const char* custom_name;
  int version;
  void *external, *async_kernel;
  uint64_t inplace_operator;
};

struct Delegate {
  void* data;
  int (*prepare)(Runtime*, Delegate*);
  void* buffer_handle_functions[3];
  int64_t flags;
  void* opaque_builder;
};

// TfLiteContext.
struct Runtime {
  size_t tensors_size;
  int (*GetExecutionPlan)(Runtime*, Ints**);
  Tensor* tensors;
  void* impl;
  int (*ResizeTensor)(Runtime*, Tensor*, Ints*);
  void (*ReportError)(Runtime*, const char*, ...);
  void* AddTensors;
  int (*GetNodeAndRegistration)(Runtime*, int, Operation**, Registration**);
  void* ReplaceNodeSubsetsWithDelegateKernels;
  int recommended_num_threads;
  void* (*GetExternalContext)(Runtime*, int type);
};

// What a tensor of allocation kVariantObject points to. LiteRT calls these in this order.
struct VariantData {
  virtual ~VariantData() = default;
  virtual VariantData* CloneTo(VariantData* target) const = 0;
};

static_assert(sizeof(Tensor) == (sizeof(void*) == 8 ? 112 : 64), "LiteRT's tensors are an array");

}  // namespace tk::host::lite
