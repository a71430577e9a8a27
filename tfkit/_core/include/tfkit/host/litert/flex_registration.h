// A classic registration for Flex nodes, for the converter's calibrator, which takes no delegate.
#pragma once

#include "tfkit/host/litert/host.h"

namespace tk::host::lite {

// LiteRT gives a registration's functions no user data, and tells them no op name. So nodes find
// their binder here, and their name in their options.
inline thread_local const Binder* flex_binder = nullptr;

TK_COLD inline int bind_and_prepare(Runtime* runtime, Operation* node) {
  Failure failure;
  if (!node->user_data) {
    const Bytes options(node->options, node->options_size);
    TK_GUARD(failure, {
      const std::string name = "Flex" + std::string(Flex::root(options)[0].text());
      node->user_data =
          new CustomNode(flex_binder->resolve(flex_binder->user, runtime, node, name.c_str()), options);
    })
  }
  return failure.code ? 1 : CustomNode::prepare(runtime, node);
}

// It serves the nodes that this thread prepares, while `binder` lives.
inline const Registration* flex_registration(const Binder& binder) {
  static const Registration registration{[](Runtime*, const char*, size_t) -> void* { return nullptr; },
                                         CustomNode::free, bind_and_prepare, CustomNode::invoke};
  flex_binder = &binder;
  return &registration;
}

}  // namespace tk::host::lite
