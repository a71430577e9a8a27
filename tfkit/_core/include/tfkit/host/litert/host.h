// The LiteRT host. LiteRT's wheel can't register ops, so tfkit passes it a delegate, and uses that
// callback to attach a kernel to each custom node.
#pragma once

#include "tfkit/host/litert/call.h"
#include "tfkit/host/litert/options.h"

namespace tk::host::lite {

// Interpreter.invoke gives only text, so tfkit's own caller looks here for the cause.
inline thread_local Failure last_failure;

// 0 for a dtype that has no number in the ABI, and for an omitted input.
inline std::vector<int64_t> dtypes_of(const Runtime* runtime, const Ints* tensors) {
  std::vector<int64_t> dtypes(tensors->size);
  for (int i = 0; i < tensors->size; i++)
    if (tensors->data[i] >= 0)
      dtypes[i] = dtype_where(&DType::lite_runtime, runtime->tensors[tensors->data[i]].type);
  return dtypes;
}

// XNNPACK and TensorFlow's Flex delegate claim nodes by name, so a bound node gets this prefix.
inline constexpr Bytes kBoundPrefix = "tfkit:";
// The op of a slot that only reports that nobody has a kernel. XNNPACK is welcome to its nodes.
inline constexpr Bytes kUnresolvedOp = "Unresolved";

class CustomNode final : public Node {
 public:
  using Node::Node;

  std::string name;  // what LiteRT calls the node

  static void free(Runtime*, void* node) { delete static_cast<CustomNode*>(node); }

  static int prepare(Runtime* runtime, Operation* operation) {
    return guarded(runtime, operation, [](CustomNode& node) {
      node.with_instance([&](auto& instance) {
        node.running_ = instance;
        node.check_omitted_inputs();
        node.call_.prepare(*instance);
      });
    });
  }

  TK_HOT static int invoke(Runtime* runtime, Operation* operation) {
    return guarded(runtime, operation, [](CustomNode& node) {
      if (!node.running_ || !node.is_current(*node.running_) || !node.call_.repeat()) node.run();
    });
  }

 private:
  TK_APART void run() {
    with_instance([&](auto& instance) {
      running_ = instance;
      call_.run(*instance);
    });
  }

  template <class Action>
  static int guarded(Runtime* runtime, Operation* operation, Action action) {
    CustomNode& node = *static_cast<CustomNode*>(operation->user_data);
    node.call_.attach(node.runtime_ = runtime, node.operation_ = operation);
    try {
      return action(node), 0;
    } catch (const Failure& failure) {
      return node.report(failure);
    } catch (const std::exception&) {
      return node.report({TK_NO_MEMORY, "out of memory"});
    }
  }

  TK_COLD int report(const Failure& failure) {
    last_failure = {failure.code, with_op_name(failure)};
    // Python reads the text as UTF-8, and each report is cut near 1 KB.
    std::string text = last_failure.message + "\n";
    for (char& c : text)
      if (c & 0x80) c = '?';
    for (size_t at = 0; at < text.size(); at += 900) runtime_->ReportError(runtime_, "%.900s", &text[at]);
    return 1;
  }

  void check_omitted_inputs() const {
    for (int index = 0; index < operation_->inputs->size; index++)
      if (operation_->inputs->data[index] < 0) raise(TK_REFUSED, "the node omits input %d", index);
  }

  void configure(Instance& instance) override {
    const auto inputs = dtypes_of(runtime_, operation_->inputs);
    const auto outputs = dtypes_of(runtime_, operation_->outputs);
    read_attrs(instance.attrs, instance.option_bytes(), inputs, outputs);
    instance.lay_out();
    confine_resource(instance);
    const OpDef& op = instance.definition->op;
    check_tensors("input", op.inputs, instance.input_starts, instance.input_dtypes, inputs);
    check_tensors("output", op.outputs, instance.output_starts, instance.output_dtypes, outputs);
  }

  // Nodes find a table by its container and shared name. Each interpreter is a container, and is
  // known by the one CPU context that its subgraphs share.
  void confine_resource(Instance& instance) const {
    const OpDef& op = instance.definition->op;
    const int index = op.attr_index("container");
    if (index < 0 || op.attrs[index].kind != TK_ATTR_STRING || op.attrs[index].is_list ||
        !instance.num_outputs || instance.output_dtypes[0] != TK_RESOURCE)
      return;
    char* text = instance.attrs.arena.make<char>(32);
    const size_t size = snprintf(text, 32, "%p", runtime_->GetExternalContext(runtime_, kCpuBackendContext));
    const tk_string container{text, size};
    instance.attrs[index].strings = instance.attrs.arena.copy(&container, 1);
  }

  TK_COLD static void check_tensors(const char* role, const Args& args, const int32_t* starts,
                                    const int32_t* declared, const std::vector<int64_t>& actual) {
    if (size_t(starts[args.count]) != actual.size())
      raise(TK_REFUSED, "the op declares %d %ss, but the node has %zu", starts[args.count], role,
            actual.size());
    for (size_t index = 0; index < actual.size(); index++) {
      const char* expected = dtype_info(declared[index]).name;
      const char* found = dtype_info(actual[index]).name;
      if (strcmp(expected + (*expected == 'q'), found))  // LiteRT holds qint8 as int8
        raise(TK_REFUSED, "%s is declared %s, but the node's tensor is %s",
              tensor_name(role, args, starts, index).c_str(), expected, found);
    }
  }

  Runtime* runtime_ = nullptr;
  Operation* operation_ = nullptr;
  std::shared_ptr<const Instance> running_;  // the one that `call_` points into
  NodeCall call_;
};

// Give LiteRT the address of `delegate`. A Resolve function returns no slot to leave a node alone.
struct Binder {
  using Resolve = std::shared_ptr<Slot> (*)(void* user, Runtime*, Operation*, const char* name);

  // Without kAllowDynamicTensors, unresolved nodes would be prepared before the delegate runs.
  Delegate delegate{this, bind_all, {}, kAllowDynamicTensors, nullptr};
  Resolve resolve = nullptr;  // is asked about the nodes that have no kernel
  Resolve replace = nullptr;  // and this, if it is set, about those that LiteRT has one for
  void* user = nullptr;
  void (*adopt)(const Binder&, Runtime*, Operation*, Registration*) = nullptr;  // resolved nodes

  bool bind(Runtime* runtime, Operation* node, Registration* op) const {
    if (op->builtin_code != kCustomOp || !op->custom_name) return false;
    const Bytes name = op->custom_name;
    const Resolve find = op->prepare || op->external || node->user_data ? replace : resolve;
    if (!find || name.substr(0, kBoundPrefix.size()) == kBoundPrefix) return false;
    std::shared_ptr<Slot> slot = find(user, runtime, node, op->custom_name);
    if (!slot) return false;
    auto bound = std::make_unique<CustomNode>(
        slot, Bytes(node->options, node->options ? node->options_size : 0));
    if (slot->load()->op.name != kUnresolvedOp || name.substr(0, 4) == "Flex")
      bound->name = kBoundPrefix;
    op->custom_name = bound->name.append(name).c_str();
    if (op->free && node->user_data) op->free(runtime, node->user_data);
    node->user_data = bound.release();
    op->free = CustomNode::free;
    op->prepare = CustomNode::prepare;
    op->invoke = CustomNode::invoke;
    op->profiling_string = op->external = nullptr;
    op->inplace_operator = 0;
    return true;
  }

 private:
  static int bind_all(Runtime* runtime, Delegate* delegate) {
    const Binder& self = *static_cast<Binder*>(delegate->data);
    Ints* plan;
    if (runtime->GetExecutionPlan(runtime, &plan)) return 1;
    for (int i = 0; i < plan->size; i++) {
      Operation* node;
      Registration* op;
      if (runtime->GetNodeAndRegistration(runtime, plan->data[i], &node, &op)) return 1;
      Failure failure;
      TK_GUARD(failure, if (!self.bind(runtime, node, op) && self.adopt && op->custom_name)
                            self.adopt(self, runtime, node, op))
      if (failure.code) return 1;
    }
    return 0;
  }
};

}  // namespace tk::host::lite
