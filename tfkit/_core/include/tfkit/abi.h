/* The kernel ABI. A kernel never knows its runtime; a runtime never knows its kernel's language. */
#ifndef TFKIT_ABI_H_
#define TFKIT_ABI_H_

#include <stddef.h>
#include <stdint.h>

#define TK_ABI_VERSION 2
#define TK_MAX_RANK 32

/* TensorFlow's status codes. */
enum tk_code {
  TK_OK = 0,
  TK_CANCELLED = 1,
  TK_FAILED = 2,       /* the kernel raised something unplanned */
  TK_REFUSED = 3,      /* the inputs or attrs were refused on purpose */
  TK_NO_MEMORY = 8,
  TK_OUT_OF_RANGE = 11, /* not for kernels: tf.data takes it for the end of the input */
  TK_UNSUPPORTED = 12, /* from init: this kernel doesn't cover the node, so try the next one */
  TK_BROKEN = 13,      /* the kernel's own fault: a bad index, a result that breaks the spec */
  TK_UNAVAILABLE = 14
};

/* Dtypes are TensorFlow's DataType numbers; these are the ones without a fixed-size element. */
enum { TK_STRING = 7, TK_RESOURCE = 20, TK_VARIANT = 21 };

typedef struct tk_string {
  const char* data;
  size_t size;
} tk_string;

/* The value of a resource or variant. The host calls `release` once it has no more use for it. */
typedef struct tk_handle {
  void* object;
  void (*release)(void*);
} tk_handle;

/* Row-major and dense. A string tensor's data is an array of tk_string; a resource's or a
 * variant's is one tk_handle, whatever its shape. */
typedef struct tk_tensor {
  void* data;
  const int64_t* shape; /* -1 is unknown, in infer_shapes and in shape attrs only */
  int64_t size;
  int32_t rank;         /* -1 is unknown; for an output, not allocated yet */
  int32_t dtype;
} tk_tensor;

enum tk_attr_kind { TK_ATTR_INT, TK_ATTR_FLOAT, TK_ATTR_BOOL, TK_ATTR_TYPE, TK_ATTR_STRING,
                    TK_ATTR_SHAPE, TK_ATTR_TENSOR, TK_ATTR_FUNC };

/* A single value is a list of one. It stays valid for as long as the node's state does. */
typedef struct tk_attr {
  int32_t kind;
  int32_t is_list;
  int64_t count;
  const int64_t* ints;      /* int, bool and type */
  const float* floats;
  const tk_string* strings;
  const tk_tensor* tensors; /* tensor; and shape, which has no data */
} tk_attr;

/* How a kernel learns of Ctrl-C. It lasts as long as the process. When `attention` is not zero, a
 * kernel calls `check`: as it starts, and then often. Unless that gives NULL, the kernel fails with
 * TK_CANCELLED and that message. */
typedef struct tk_stop {
  volatile int attention;
  const char* (*check)(int is_starting);
} tk_stop;

typedef struct tk_context tk_context;
struct tk_context {
  /* Tensors are numbered flat. Argument k has the indices from starts[k] up to starts[k + 1]. */
  int32_t num_inputs, num_outputs;
  const int32_t* input_starts;
  const int32_t* output_starts;
  /* NULL in init. In invoke, an output that the shape rule fixes is allocated and not zeroed
   * (strings start empty); any other has rank -1 until `output` is called. */
  const tk_tensor* inputs;
  const tk_tensor* outputs;
  /* The node's raw custom options in LiteRT; its NodeDef in the other runtimes. */
  tk_string options;

  /* An input with its data. In infer_shapes it is NULL unless the input is a constant. */
  const tk_tensor* (*input)(tk_context*, int32_t index);
  /* Allocates an output and returns &outputs[index]; in infer_shapes, declares its shape. Asking
   * again for the same shape is fine. On NULL the failure is recorded: return any non-zero code. */
  const tk_tensor* (*output)(tk_context*, int32_t index, int32_t rank, const int64_t* shape);
  /* NULL if the op has no such attr. Defaults are filled in. */
  const tk_attr* (*attr)(tk_context*, const char* name);
  /* Records the failure (the first one wins; the host adds the op's name) and returns `code`. */
  int (*fail)(tk_context*, int code, const char* message);
  /* Memory that lasts until the outputs are stored, for the characters of output strings, which
   * may also point into inputs and attrs. On NULL the failure is recorded. */
  char* (*scratch)(tk_context*, size_t size);
  /* Shares ownership of an input's or output's buffer past the call: returns a handle for
   * `*release`. This member is NULL where the runtime only lends its buffers. */
  void* (*retain)(tk_context*, const tk_tensor*, void (**release)(void*));
  /* Calls run(data, part) for each part below `count`, on up to `most_threads` of the threads that
   * the runtime allows, which may all use this context. Once a part returns a code, those after it
   * are dropped, and the result is not TK_OK. */
  int (*parallel)(tk_context*, int32_t count, int32_t most_threads, int (*run)(void*, int32_t),
                  void* data);
  const tk_stop* stop; /* NULL in an exported library */
};

/* No C++ exception may leave these functions. Each int is a tk_code. */
typedef struct tk_kernel {
  int32_t abi_version;
  void* self;
  int (*init)(void* self, tk_context*, void** state); /* before a node's first call */
  int (*invoke)(void* state, tk_context*);            /* concurrent, unless the op is stateful */
  void (*destroy)(void* state);                       /* after a successful init; on any thread */
  int (*infer_shapes)(void* self, tk_context*);       /* may be NULL */
} tk_kernel;

#endif
