// All of a standalone LiteRT delegate but its table. It is compiled as a source file.
#include "tfkit/host/export_slot.h"
#include "tfkit/host/litert/flex_takeover.h"

namespace tk::exported {

namespace lite = host::lite;

static bool is_named(const Op& op, const char* name) {
  return !strcmp(name, op.name) || (!strncmp(name, "Flex", 4) && !strcmp(name + 4, op.name));
}

TK_COLD static bool fits(const host::Slot& slot, lite::Runtime* runtime, lite::Operation* node) {
  host::Attrs attrs(slot.load()->op);
  host::Failure failure;
  TK_GUARD(failure,
           lite::read_attrs(attrs, {node->options, size_t(node->options ? node->options_size : 0)},
                            lite::dtypes_of(runtime, node->inputs),
                            lite::dtypes_of(runtime, node->outputs));
           attrs.complete())
  return !failure.code;
}

// All of an op's nodes share one slot. They may outlive static destructors, so it is never freed.
TK_COLD static const std::shared_ptr<host::Slot>* make_slots() {
  auto* slots = new std::shared_ptr<host::Slot>[kOpCount];
  for (int k = 0; k < kOpCount; k++) slots[k] = make_slot(kOps[k]);
  return slots;
}

// An op may have several kernels, for different attrs. If none fits, the last one says why.
TK_COLD static std::shared_ptr<host::Slot> resolve(void*, lite::Runtime* runtime,
                                                   lite::Operation* node, const char* name) {
  static const auto* slots = make_slots();
  std::shared_ptr<host::Slot> slot;
  for (int k = 0; k < kOpCount; k++) {
    if (!is_named(kOps[k], name)) continue;
    if (slot && fits(*slot, runtime, node)) break;
    slot = slots[k];
  }
  return slot;
}

}  // namespace tk::exported

// LiteRT's external delegate interface.
#pragma GCC visibility push(default)

extern "C" void* tflite_plugin_create_delegate(const char* const*, const char* const*, size_t,
                                               void (*)(const char*)) {
  auto* binder = new (std::nothrow) tk::host::lite::Binder;
  if (!binder) return nullptr;
  binder->resolve = binder->replace = tk::exported::resolve;
  take_over_flex_nodes(*binder);
  return &binder->delegate;
}

extern "C" void tflite_plugin_destroy_delegate(tk::host::lite::Delegate* delegate) {
  if (delegate) delete static_cast<tk::host::lite::Binder*>(delegate->data);
}

#pragma GCC visibility pop
