// An op's spec, read from a serialized OpDef, and the attrs and tensors of one of its nodes.
#pragma once

#include <vector>

#include "tfkit/host/attr_value.h"

namespace tk::host {

struct AttrDef {
  const char* name;
  int kind;
  bool is_list, has_minimum;
  int64_t minimum;
  tk_attr fallback, allowed;  // count is -1 where there is none
};

struct ArgDef {
  const char* name;
  int dtype;
  int type_attr, length_attr;  // indices into OpDef::attrs, or -1; both are set for list(type)
};

struct Args {
  ArgDef* items = nullptr;
  int count = 0;
};

class OpDef {
 public:
  const char* name = "";
  Args inputs, outputs;
  AttrDef* attrs = nullptr;
  int attr_count = 0;
  bool is_stateful = false;

  TK_COLD explicit OpDef(Bytes serialized) {
    Bytes message(keep(serialized), serialized.size());
    size_t fields = 0;
    for (Wire op(message); op.next();) fields++;
    attrs = arena_.make<AttrDef>(fields);
    inputs.items = arena_.make<ArgDef>(fields);
    outputs.items = arena_.make<ArgDef>(fields);
    for (Wire op(message); op.next();) {
      if (op.field == 1) name = keep(op.bytes);
      if (op.field == 4) attrs[attr_count] = read_attr(op.bytes), attr_count++;
      if (op.field == 17) is_stateful = op.number;
    }
    for (Wire op(message); op.next();) {
      Args& args = op.field == 2 ? inputs : outputs;
      if (op.field == 2 || op.field == 3) args.items[args.count++] = read_arg(op.bytes);
    }
  }

  int attr_index(Bytes attr_name) const {
    for (int i = 0; i < attr_count; i++)
      if (attr_name == attrs[i].name) return i;
    return -1;
  }

 private:
  const char* keep(Bytes text) {
    char* kept = arena_.make<char>(text.size() + 1);
    *std::copy(text.begin(), text.end(), kept) = 0;
    return kept;
  }

  AttrDef read_attr(Bytes message) {
    static constexpr char kKinds[][7] = {"int",    "float", "bool",   "type",
                                         "string", "shape", "tensor", "func"};
    AttrDef attr{};
    attr.fallback.count = attr.allowed.count = -1;
    for (Wire def(message); def.next();) {  // the type comes before the values
      if (def.field == 1) attr.name = keep(def.bytes);
      if (def.field == 2) {
        attr.is_list = def.bytes.substr(0, 5) == "list(";
        Bytes kind = attr.is_list ? def.bytes.substr(5, def.bytes.size() - 6) : def.bytes;
        while (attr.kind < TK_ATTR_FUNC && kind != kKinds[attr.kind]) attr.kind++;
      }
      if (def.field == 3) attr.fallback = decode_attr(attr.kind, attr.is_list, def.bytes, arena_);
      if (def.field == 5) attr.has_minimum = def.number;
      if (def.field == 6) attr.minimum = def.number;
      if (def.field == 7) attr.allowed = decode_attr(attr.kind, true, def.bytes, arena_);
    }
    return attr;
  }

  ArgDef read_arg(Bytes message) {
    ArgDef arg{"", 0, -1, -1};
    for (Wire def(message); def.next();) {
      if (def.field == 1) arg.name = keep(def.bytes);
      if (def.field == 3) arg.dtype = def.number;
      if (def.field == 4 || def.field == 6) arg.type_attr = attr_index(def.bytes);
      if (def.field == 5 || def.field == 6) arg.length_attr = attr_index(def.bytes);
    }
    return arg;
  }

  Arena arena_;
};

// One node's attr values, and the flat indices that they give its arguments.
class Attrs {
 public:
  static constexpr int64_t kMaxTensors = 1 << 20;

  const OpDef& op;
  Arena arena;

  explicit Attrs(const OpDef& op_def) : op(op_def) {
    values_ = arena.make<tk_attr>(op.attr_count);
    for (int i = 0; i < op.attr_count; i++) values_[i].count = -1;
  }

  bool has(int index) const { return values_[index].count >= 0; }
  tk_attr& operator[](int index) { return values_[index]; }

  const tk_attr* find(const char* name) const {
    int index = op.attr_index(name);
    return index >= 0 && has(index) ? &values_[index] : nullptr;
  }

  void set(int index, Bytes attr_value) {
    const AttrDef& def = op.attrs[index];
    values_[index] = decode_attr(def.kind, def.is_list, attr_value, arena);
    if (!has(index)) raise(TK_REFUSED, "attr '%s' holds a value of another kind", def.name);
  }

  void set_ints(int index, const int64_t* ints, int64_t count) {
    const AttrDef& def = op.attrs[index];
    values_[index] = {def.kind, def.is_list, count, arena.copy(ints, count), nullptr, nullptr, nullptr};
  }

  void read_node_def(Bytes node_def) {
    Bytes value;
    for (int i = 0; i < op.attr_count; i++)
      if (!has(i) && find_node_attr(node_def, op.attrs[i].name, &value)) set(i, value);
  }

  // How many tensors `arg` takes, or -1 while its length attr is unknown.
  int64_t length(const ArgDef& arg) const {
    if (arg.length_attr < 0) return 1;
    if (!has(arg.length_attr)) return -1;
    const tk_attr& attr = values_[arg.length_attr];
    int64_t length = attr.is_list ? attr.count : attr.ints[0];
    if (length < 0 || length > kMaxTensors)
      raise(TK_REFUSED, "the length of '%s' must be from 0 to %lld", arg.name, (long long)kMaxTensors);
    return length;
  }

  // If one length attr of `args` is unknown, works it out from their total. A list(type) gets
  // invalid dtypes, for the caller to fill in.
  TK_COLD void infer_length(const Args& args, int64_t total) {
    int unknown = -1, uses = 0;
    for (int k = 0; k < args.count; k++) {
      const ArgDef& arg = args.items[k];
      if (length(arg) >= 0) total -= length(arg);
      else if (uses++ && unknown != arg.length_attr) return;
      else unknown = arg.length_attr;
    }
    if (!uses || total < 0 || total % uses) return;
    const int64_t each = total / uses;
    if (op.attrs[unknown].is_list) set_ints(unknown, std::vector<int64_t>(each).data(), each);
    else set_ints(unknown, &each, 1);
  }

  // Each argument's first index and then the total; NULL while a length is unknown.
  const int32_t* starts(const Args& args) {
    int32_t* result = arena.make<int32_t>(args.count + 1);
    result[0] = 0;
    for (int k = 0; k < args.count; k++) {
      if (length(args.items[k]) < 0) return nullptr;
      result[k + 1] = result[k] + length(args.items[k]);
      if (result[k + 1] > kMaxTensors) raise(TK_REFUSED, "it has too many inputs or outputs");
    }
    return result;
  }

  int dtype(const ArgDef& arg, int element) const {
    if (arg.type_attr < 0) return arg.dtype;
    const tk_attr& attr = values_[arg.type_attr];
    return attr.ints[attr.is_list ? element : 0];
  }

  // Fills in defaults, and checks every value against the spec.
  TK_COLD void complete() {
    for (int i = 0; i < op.attr_count; i++) {
      const AttrDef& def = op.attrs[i];
      if (!has(i)) values_[i] = def.fallback;
      if (!has(i))
        raise(TK_REFUSED,
              "the node has no value for attr '%s', which has no default. The stock converter "
              "drops some kinds of attr: write the file with tfkit.save, or declare a default",
              def.name);
      const tk_attr& value = values_[i];
      if (def.has_minimum && (def.is_list ? value.count : value.ints[0]) < def.minimum)
        raise(TK_REFUSED, "%sattr '%s' must be at least %lld", def.is_list ? "the length of " : "",
              def.name, (long long)def.minimum);
      for (int64_t k = 0; def.allowed.count > 0 && k < value.count; k++) check_allowed(def, value, k);
    }
  }

 private:
  static void check_allowed(const AttrDef& def, const tk_attr& value, int64_t k) {
    auto text = [](const tk_attr& attr, int64_t i) {
      return attr.strings ? Bytes(attr.strings[i].data, attr.strings[i].size)
                          : Bytes(dtype_info(attr.ints[i]).name);
    };
    if (def.kind != TK_ATTR_STRING && def.kind != TK_ATTR_TYPE) return;
    for (int64_t i = 0; i < def.allowed.count; i++)
      if (text(def.allowed, i) == text(value, k)) return;
    raise(TK_REFUSED, "attr '%s' is '%s', which this kernel does not take", def.name,
          std::string(text(value, k)).c_str());
  }

  tk_attr* values_;
};

// "input 'x'", or "output 'y[2]'" for an element of a list.
TK_COLD inline std::string tensor_name(const char* role, const Args& args, const int32_t* starts,
                                       int index) {
  int k = 0;
  while (index >= starts[k + 1]) k++;
  char element[16] = "";
  if (args.items[k].length_attr >= 0) snprintf(element, sizeof element, "[%d]", index - starts[k]);
  return std::string(role).append(" '").append(args.items[k].name).append(element).append("'");
}

}  // namespace tk::host
