/* What passes between the TensorFlow host and a copy of op_stub.c. */
#pragma once

typedef struct tk_stub_link tk_stub_link;
struct tk_stub_link {
  void (*on_load)(tk_stub_link*, void (*shape_function)(void*, void*), void* (*create)(void*));
  void (*infer_shapes)(tk_stub_link*, void* context, void* status);
  void* (*create_node)(tk_stub_link*, void* construction);
};
