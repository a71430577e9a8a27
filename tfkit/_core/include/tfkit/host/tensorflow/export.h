// All of a standalone TensorFlow library but its table. It is compiled as a source file.
#include "tfkit/host/export_slot.h"
#include "tfkit/host/tensorflow/host.h"

namespace tk::exported {

namespace tf = host::tf;

// Never freed: TensorFlow cannot forget an op, and its threads may outlive static destructors.
static std::shared_ptr<host::Slot>* slots;

void infer_shapes(int op, void* context, void* status) {
  tf::infer_shapes(*slots[op], context, status);
}

void* create_node(int op, void* construction) { return tf::create_node(slots[op], construction); }

static bool has_kernel(const char* name) {
  tf::Buffer* kernels = tf::GetRegisteredKernelsForOp(name, tf::Owned(tf::NewStatus(), tf::DeleteStatus));
  const bool found = kernels && kernels->length;
  if (kernels) tf::DeleteBuffer(kernels);
  return found;
}

// A shared library runs this when it is loaded; a program calls it to link a static one in.
extern "C" TK_COLD __attribute__((constructor, visibility("default"))) void tfkit_register_ops() {
  if (slots) return;
  if (const char* missing = tf::load_api()) {
    fprintf(stderr, "This op library registers nothing, since %s is not in the process. Load "
                    "TensorFlow first; for LiteRT, build with runtime=\"litert\".\n", missing);
    return;
  }
  slots = new std::shared_ptr<host::Slot>[kOpCount];
  for (int k = 0; k < kOpCount; k++) {
    const Op& op = kOps[k];
    if (has_kernel(op.name)) continue;  // under a plain dlopen, a duplicate would end the process
    slots[k] = make_slot(op);
    tf::register_op({op.name, texts(op.attrs), texts(op.inputs), texts(op.outputs), slots[k]},
                    op.shape_function);
    tf::register_kernel(op.name, op.create);
  }
}

}  // namespace tk::exported
