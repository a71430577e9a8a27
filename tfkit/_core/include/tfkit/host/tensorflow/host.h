// The TensorFlow host: registers an op, and runs its nodes through the C plugin API.
#pragma once

#include "tfkit/host/call.h"
#include "tfkit/host/tensorflow/shapes.h"

namespace tk::host::tf {

// A list(shape) that tfkit puts on the nodes that it traces.
inline constexpr char kTracedShapesAttr[] = "_tfkit_shapes";

// A node keeps one of these from call to call, with the work that need not be done again.
class KernelCall final : public Call {
 public:
  const Owned status{NewStatus(), DeleteStatus};
  std::shared_ptr<const Instance> running;

  KernelCall() { allow_sharing(); }
  ~KernelCall() { release(false); }

  void run(const std::shared_ptr<const Instance>& instance, P context) {
    release(false);
    context_ = context;
    running = instance;
    held_.resize(instance->num_inputs + instance->num_outputs);
    Call::run(*instance);
  }

  // Calls the kernel as `run` last did, or returns false if a shape has changed.
  TK_HOT bool repeat(P context) {
    if (!is_repeatable_) return false;
    context_ = context;
    for (int index = 0; index < num_inputs; index++) {
      tk_tensor& input = inputs_[index];
      P tensor = fetch(index);
      if (NumDims(tensor) != input.rank) return false;
      for (int k = 0; k < input.rank; k++)
        if (Dim(tensor, k) != input.shape[k]) return false;
      input.data = TensorData(tensor);
    }
    for (int index = 0; index < num_outputs; index++) {
      P& last = held_[num_inputs + index];
      if (last && TensorMaybeMove(last)) {  // nothing else refers to it any more
        SetOutput(context, index, last, status);
        continue;
      }
      if (last) DeleteTensor(std::exchange(last, nullptr));
      outputs_[index].data = allocate(index, outputs_[index]);
    }
    invoke(true);
    return true;
  }

  // Allocating costs more than a small kernel does, so small outputs stay for the next call.
  TK_HOT void finish(bool succeeded) {
    if (!succeeded || !is_repeatable_) forget();
    release(is_repeatable_);
  }

 private:
  static constexpr int64_t kKeptElements = 256;

  void release(bool keep_small_outputs) {
    for (int i = 0; i < int(held_.size()); i++) {
      if (keep_small_outputs && i >= num_inputs && inputs_[i].size <= kKeptElements) continue;
      if (held_[i]) DeleteTensor(std::exchange(held_[i], nullptr));
    }
  }

  P fetch(int index) {
    GetInput(context_, index, &held_[index], status);
    if (!held_[index]) refused_by_tensorflow();
    return held_[index];
  }

  void read_input(int index, tk_tensor& input) override {
    const bool is_string = input.dtype == TK_STRING;
    if (!is_string && !dtype_info(input.dtype).size)
      bad_input(index, "has a dtype that kernels cannot read");
    P tensor = fetch(index);
    int64_t* shape = input_shape(index, NumDims(tensor));
    input.size = 1;
    for (int k = 0; k < input.rank; k++) input.size *= shape[k] = Dim(tensor, k);
    input.data = TensorData(tensor);
    if (!is_string) return;
    tk_string* strings = arena_.make<tk_string>(input.size);
    char* element = static_cast<char*>(std::exchange(input.data, strings));
    for (int64_t i = 0; i < input.size; i++, element += kStringSize)
      strings[i] = {StringGetDataPointer(element), StringGetSize(element)};
  }

  TK_APART void* allocate(int index, const tk_tensor& output) override {
    P tensor = AllocateOutput(context_, index, output.dtype, output.shape, output.rank,
                              output.size * dtype_info(output.dtype).size, status);
    if (!tensor) refused_by_tensorflow();
    return TensorData(held_[num_inputs + index] = tensor);
  }

  void store(int index, const tk_tensor& output) override {
    if (output.dtype != TK_STRING) bad_output(index, "has a dtype that kernels cannot write");
    const tk_string* strings = static_cast<const tk_string*>(output.data);
    char* element = static_cast<char*>(allocate(index, output));
    for (int64_t i = 0; i < output.size; i++, element += kStringSize)
      if (strings[i].size) StringCopy(element, strings[i].data, strings[i].size);
  }

  int threads() override { return intra_op_threads(context_); }

  void* share(const tk_tensor* tensor, void (**release)(void*)) override {
    *release = DeleteTensor;
    return std::exchange(held_[tensor - inputs_], nullptr);
  }

  [[noreturn]] TK_COLD void refused_by_tensorflow() {
    tf::check(status);
    raise(TK_BROKEN, "TensorFlow gave no tensor");
  }

  P context_ = nullptr;
  std::vector<P> held_;  // the inputs, then the outputs
};

class KernelNode final : public Node {
 public:
  KernelNode(std::shared_ptr<Slot> slot, Bytes node_def) : Node(std::move(slot), node_def) {
    for (Wire node(node_def); node.next();)
      if (node.field == 1) is_unnamed_ = node.bytes == "unnamed";
  }

  ~KernelNode() { delete spare_.load(); }

  void compute(P context) {
    // That is how the TFLite converter evaluates a node whose inputs are constants.
    const bool is_folding = is_unnamed_ && StepId(context) == 0;
    if (is_folding) folding_constants = true;
    KernelCall* call = spare_.exchange(nullptr, std::memory_order_acquire);
    Failure failure;
    TK_GUARD(failure, run(call ? *call : *(call = new KernelCall), context))
    if (is_folding) folding_constants = false;
    if (call) call->finish(!failure.code);
    delete spare_.exchange(call, std::memory_order_acq_rel);
    if (!failure.code) return;
    Owned status(NewStatus(), DeleteStatus);
    SetStatus(status, failure.code, with_op_name(failure).c_str());
    if (failure.code == TK_CANCELLED && on_cancelled) on_cancelled(failure.message.c_str());
    OpKernelContext_Failure(context, status);
  }

 private:
  void run(KernelCall& call, P context) {
    if (!is_stateful() && call.running && is_current(*call.running) && call.repeat(context)) return;
    with_instance([&](auto& instance) { call.run(instance, context); });
  }

  void configure(Instance& instance) override {
    Node::configure(instance);
    Bytes value;
    if (!instance.definition->checks_traced_shapes ||
        !find_node_attr(instance.option_bytes(), kTracedShapesAttr, &value))
      return;
    const tk_attr shapes = decode_attr(TK_ATTR_SHAPE, true, value, instance.attrs.arena);
    if (shapes.count == instance.num_outputs) instance.traced_shapes = shapes.tensors;
  }

  std::atomic<KernelCall*> spare_{nullptr};
  bool is_unnamed_ = false;
};

// Runs no kernel code: the converter creates kernels while its caller holds the GIL.
TK_COLD inline P create_node(const std::shared_ptr<Slot>& slot, P construction) {
  Owned status(NewStatus(), DeleteStatus);
  Buffer* node_def = OpKernelConstruction_GetNodeDef(construction, status);
  Failure failure;
  KernelNode* node = nullptr;
  TK_GUARD(failure, check(status); node = new KernelNode(slot, {node_def->data, node_def->length}))
  if (node_def) DeleteBuffer(node_def);
  if (failure.code) {
    SetStatus(status, failure.code, failure.message.c_str());
    OpKernelConstruction_Failure(construction, status);
  }
  return node;
}

// The spec strings of an op. TensorFlow passes its callbacks no user data, so each op needs
// functions of its own that call infer_shapes and create_node with its slot.
struct Registration {
  std::string name;
  std::vector<std::string> attrs, inputs, outputs;
  std::shared_ptr<Slot> slot;
};

// A bad or duplicate definition ends the process, unless TF_LoadLibrary is running.
TK_COLD inline void register_op(const Registration& op, void (*shape_function)(P, P)) {
  P builder = NewOpDefinitionBuilder(op.name.c_str());
  for (auto& spec : op.attrs) OpDefinitionBuilderAddAttr(builder, spec.c_str());
  for (auto& spec : op.inputs) OpDefinitionBuilderAddInput(builder, spec.c_str());
  for (auto& spec : op.outputs) OpDefinitionBuilderAddOutput(builder, spec.c_str());
  // Even an eager node is folded if it has no inputs, and would then outlive its definition.
  const auto definition = op.slot->load();
  const OpDef& def = definition->op;
  const bool may_lack_inputs =
      std::all_of(def.inputs.items, def.inputs.items + def.inputs.count, [&](const ArgDef& arg) {
        return arg.length_attr >= 0 && !def.attrs[arg.length_attr].minimum;
      });
  // TensorFlow 2.19 takes false for true.
  if (def.is_stateful || may_lack_inputs) OpDefinitionBuilderSetIsStateful(builder, true);
  OpDefinitionBuilderSetShapeInferenceFunction(builder, shape_function);
  RegisterOpDefinition(builder, Owned(NewStatus(), DeleteStatus));
}

// A second CPU kernel would break the op, so an op that has one is left alone.
TK_COLD inline void register_kernel(const char* name, P (*create)(P)) {
  Owned status(NewStatus(), DeleteStatus);
  Buffer* kernels = GetRegisteredKernelsForOp(name, status);
  const bool taken = kernels && kernels->length;
  if (kernels) DeleteBuffer(kernels);
  if (taken) return;
  auto compute = [](P node, P context) { static_cast<KernelNode*>(node)->compute(context); };
  auto destroy = [](P node) { delete static_cast<KernelNode*>(node); };
  RegisterKernelBuilder(name, NewKernelBuilder(name, "CPU", create, compute, destroy), status);
}

}  // namespace tk::host::tf
