// The hosts, in the forms that host.pyx can call.
#pragma once

#include "gil.h"
#include "op_stub.h"
#include "tfkit/host/in_process.h"
#include "tfkit/host/litert/host.h"
#include "tfkit/host/litert/flex_registration.h"
#include "tfkit/host/litert/flex_takeover.h"
#include "tfkit/host/tensorflow/host.h"
#include "xla_host.h"

namespace tk::host {

// Never freed: TensorFlow cannot forget an op.
struct StubbedOp : tk_stub_link, tf::Registration {
  void* (*create)(void*) = nullptr;

  StubbedOp() {
    on_load = [](tk_stub_link* link, void (*shape_function)(void*, void*), void* (*create)(void*)) {
      of(link).create = create;
      tf::register_op(of(link), shape_function);
    };
    infer_shapes = [](tk_stub_link* link, void* context, void* status) {
      tf::infer_shapes(*of(link).slot, context, status);
    };
    create_node = [](tk_stub_link* link, void* construction) {
      return tf::create_node(of(link).slot, construction);
    };
  }

  static StubbedOp& of(tk_stub_link* link) { return *static_cast<StubbedOp*>(link); }
  size_t link_address() { return reinterpret_cast<size_t>(static_cast<tk_stub_link*>(this)); }
  void register_kernel() {
    tf::register_kernel(name.c_str(), create);
    if (xla::register_handler()) xla::nodes.add_op(name, slot);
  }
};

inline std::shared_ptr<void> own(PyObject* object, bool release_has_gil) {
  Py_INCREF(object);
  if (release_has_gil) return {object, Py_DecRef};
  return {static_cast<void*>(object), python::release_later};
}

// A node's attrs, as the LiteRT host will read them.
struct NodeAttrs {
  OpDef op;
  Attrs attrs{op};
  std::string options;

  NodeAttrs(const std::string& op_def, const std::string& node_options,
            const std::vector<int64_t>& inputs, const std::vector<int64_t>& outputs)
      : op(op_def), options(node_options) {
    lite::read_attrs(attrs, options, inputs, outputs);
    attrs.complete();
  }
};

// What can be told of a node's options without a spec: a NodeDef, or attrs of guessed kinds.
struct GuessedAttrs {
  Arena arena;
  std::string options, node_def;
  std::vector<std::string> names;
  std::vector<tk_attr> values;

  explicit GuessedAttrs(const std::string& node_options) : options(node_options) {
    Bytes found;
    if (lite::flex_node_def(options, &found)) node_def = found;
    const Flex map = Flex::root(options);
    for (size_t i = 0; map.type == Flex::kMap && i < map.size(); i++) {
      const Flex value = map[i], item = value.is_vector() && value.size() ? value[0] : value;
      const int kind = item.is_text()               ? TK_ATTR_STRING
                       : item.type == Flex::kFloat ? TK_ATTR_FLOAT
                       : item.type == Flex::kBool  ? TK_ATTR_BOOL
                                                   : TK_ATTR_INT;
      const tk_attr attr = lite::decode_option(kind, value.is_vector(), value, arena);
      if (map.key(i) == lite::kCarriedAttrs && value.is_text()) node_def = value.text();
      else if (attr.count >= 0) names.emplace_back(map.key(i)), values.push_back(attr);
    }
  }
};

// The class that `translate` raises, with a code and a message.
inline PyObject* failure_class = nullptr;

inline void translate() {
  Failure failure;
  TK_GUARD(failure, throw)
  PyObject* arguments = Py_BuildValue("(iy)", failure.code, failure.message.c_str());
  if (arguments) PyErr_SetObject(failure_class, arguments);
  Py_XDECREF(arguments);
}

}  // namespace tk::host
