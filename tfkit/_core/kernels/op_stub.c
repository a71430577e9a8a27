/* A library that is copied and loaded once for each op.
 *
 * Inside TF_LoadLibrary a bad op definition is a status, not the end of the process. Each copy
 * also has functions of its own, which stand in for the user data that TensorFlow's callbacks
 * lack. The copy's file name is the address of its link, in hexadecimal. */
#define _GNU_SOURCE
#include "op_stub.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static tk_stub_link* op;

static void shape_function(void* context, void* status) { op->infer_shapes(op, context, status); }

static void* create(void* construction) { return op->create_node(op, construction); }

__attribute__((constructor)) static void on_load(void) {
  Dl_info self;
  const char* name = dladdr(&op, &self) ? strrchr(self.dli_fname, '/') : NULL;
  if (!name || strncmp(name, "/0x", 3)) return;
  op = (tk_stub_link*)(uintptr_t)strtoull(name + 1, NULL, 16);
  op->on_load(op, shape_function, create);
}
