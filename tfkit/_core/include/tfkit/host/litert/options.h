// A LiteRT node's attrs, from its custom options and the dtypes of its tensors.
#pragma once

#include "tfkit/host/litert/flexbuffer.h"
#include "tfkit/host/op_def.h"

namespace tk::host::lite {

// The key of a serialized NodeDef that holds exact values for what the converter drops or bends.
inline constexpr char kCarriedAttrs[] = "_tfkit_attrs";

// A Flex node's options are a vector: the op's name, then its NodeDef.
inline bool flex_node_def(Bytes options, Bytes* node_def) {
  const Flex root = Flex::root(options);
  if (root.type != Flex::kVector || root.size() != 2 || !root[1].is_text()) return false;
  *node_def = root[1].text();
  return true;
}

// The count is -1 if `value` is not of that kind.
TK_COLD inline tk_attr decode_option(int kind, bool is_list, const Flex& value, Arena& arena) {
  const tk_attr none{kind, is_list, -1, nullptr, nullptr, nullptr, nullptr};
  if (is_list != value.is_vector() || kind > TK_ATTR_STRING) return none;
  AttrBuilder out(kind, is_list, is_list ? value.size() : 1, arena);
  for (int64_t i = 0; i < out.attr.count; i++) {
    const Flex item = is_list ? value[i] : value;
    if (out.strings && item.is_text()) {
      const Bytes text = item.text();
      out.strings[i] = {text.data(), text.size()};
    } else if (out.floats && (item.is_integer() || item.type == Flex::kFloat)) {
      out.floats[i] = item.real();
    } else if (out.ints && item.is_integer()) {
      out.ints[i] = item.integer();
      if (kind == TK_ATTR_TYPE) out.ints[i] = dtype_where(&DType::lite_schema, out.ints[i]);
    } else {
      return none;
    }
  }
  return out.attr;
}

// Sets the type attrs and list lengths that the tensors of `args` imply.
TK_COLD inline void read_tensors(Attrs& attrs, const Args& args, const std::vector<int64_t>& dtypes,
                                 bool override_types) {
  std::vector<char> was_known(attrs.op.attr_count);
  for (int i = 0; i < attrs.op.attr_count; i++) was_known[i] = attrs.has(i);
  attrs.infer_length(args, dtypes.size());
  const int32_t* starts = attrs.starts(args);
  if (!starts || size_t(starts[args.count]) != dtypes.size()) return;
  for (int k = 0; k < args.count; k++) {
    const int index = args.items[k].type_attr, count = starts[k + 1] - starts[k];
    if (index < 0 || !count || (was_known[index] && !override_types)) continue;
    attrs.set_ints(index, &dtypes[starts[k]], attrs.op.attrs[index].is_list ? count : 1);
  }
}

// Options that are neither a Flex node's nor a map are a raw struct, left to the kernel.
TK_COLD inline void read_attrs(Attrs& attrs, Bytes options, const std::vector<int64_t>& input_dtypes,
                               const std::vector<int64_t>& output_dtypes) {
  const OpDef& op = attrs.op;
  if (!op.attr_count) return;
  Bytes node_def;
  const bool is_flex = flex_node_def(options, &node_def);
  const Flex map = Flex::root(options);
  if (const Flex carried = map.find(kCarriedAttrs); carried.is_text()) node_def = carried.text();
  attrs.read_node_def(node_def);
  for (int i = 0; i < op.attr_count; i++) {
    const AttrDef& def = op.attrs[i];
    const Flex value = map.find(def.name);
    if (attrs.has(i) || value.type == Flex::kNull) continue;
    attrs[i] = decode_option(def.kind, def.is_list, value, attrs.arena);
    if (!attrs.has(i)) raise(TK_REFUSED, "the node's attr '%s' is not of the declared kind", def.name);
  }
  // Writers of maps disagree on how dtypes are numbered; the tensors leave no doubt.
  read_tensors(attrs, op.outputs, output_dtypes, !is_flex);
  read_tensors(attrs, op.inputs, input_dtypes, !is_flex);
  read_tensors(attrs, op.outputs, output_dtypes, false);
}

}  // namespace tk::host::lite
