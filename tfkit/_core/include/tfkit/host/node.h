// A node of a graph: its attrs, and the state that its kernel's init made for it.
#pragma once

#include "tfkit/host/context.h"

namespace tk::host {

// A node under one definition. It is immutable once started, so calls may share it.
class Instance final : public Context {
 public:
  const std::shared_ptr<const Definition> definition;
  const uint64_t generation;
  Attrs attrs;
  const int32_t* input_dtypes = nullptr;
  const int32_t* output_dtypes = nullptr;
  const tk_tensor* traced_shapes = nullptr;  // what the graph around the node relies on
  const tk_kernel* kernel = nullptr;
  void* state = nullptr;

  Instance(std::shared_ptr<const Definition> current, uint64_t number, Bytes node_options)
      : definition(std::move(current)), generation(number), attrs(definition->op) {
    options = {arena_.copy(node_options.data(), node_options.size()), node_options.size()};
  }

  ~Instance() {
    if (kernel && kernel->destroy) kernel->destroy(state);
  }

  Bytes option_bytes() const { return {options.data, options.size}; }

  // Call once the attrs have been read.
  TK_COLD void lay_out() {
    const OpDef& op = definition->op;
    attrs.complete();
    input_starts = attrs.starts(op.inputs);
    output_starts = attrs.starts(op.outputs);
    num_inputs = input_starts[op.inputs.count];
    num_outputs = output_starts[op.outputs.count];
    input_dtypes = dtypes(op.inputs, input_starts);
    output_dtypes = dtypes(op.outputs, output_starts);
  }

  TK_COLD void start() {
    Failure declined{TK_UNSUPPORTED, "it has no kernel"};
    for (const tk_kernel* candidate : definition->kernels) {
      Failure failure;
      TK_GUARD(failure, check(candidate->init(candidate->self, this, &state)))
      if (!failure.code) {
        kernel = candidate;
        return;
      }
      if (failure.code != TK_UNSUPPORTED) throw failure;
      declined = failure;
    }
    throw declined;
  }

  // Gives `context` this node's tensor counts and options.
  void describe_to(tk_context& context) const {
    context.num_inputs = num_inputs;
    context.num_outputs = num_outputs;
    context.input_starts = input_starts;
    context.output_starts = output_starts;
    context.options = options;
  }

 private:
  const tk_attr* find_attr(const char* name) override { return attrs.find(name); }

  const int32_t* dtypes(const Args& args, const int32_t* starts) {
    int32_t* result = arena_.make<int32_t>(starts[args.count]);
    for (int k = 0; k < args.count; k++)
      for (int index = starts[k]; index < starts[k + 1]; index++)
        result[index] = attrs.dtype(args.items[k], index - starts[k]);
    return result;
  }
};

// How many forks lie between the first process and this one.
inline int fork_depth = 0;
inline const int counts_forks = pthread_atfork(nullptr, nullptr, [] { fork_depth++; });

class Node {
 public:
  Node(std::shared_ptr<Slot> slot, Bytes options)
      : slot_(std::move(slot)), is_stateful_(slot_->load()->op.is_stateful), options_(options) {}
  virtual ~Node() = default;

  // Calls `body` with the instance of the latest definition; serially, if the op is stateful.
  template <class Body>
  void with_instance(Body body) {
    if (fork_depth_ != fork_depth) renew_locks();
    std::unique_lock<std::recursive_mutex> turn(serial_, std::defer_lock);
    if (is_stateful_) turn.lock();
    while (busy_.test_and_set(std::memory_order_acquire)) {}
    std::shared_ptr<const Instance> instance = instance_;
    busy_.clear(std::memory_order_release);
    if (!instance || !is_current(*instance)) instance = refresh();
    body(instance);
  }

  bool is_stateful() const { return is_stateful_; }

  bool is_current(const Instance& instance) const {
    return instance.generation == slot_->generation();
  }

  TK_COLD std::string with_op_name(const Failure& failure) const {
    return std::string(slot_->load()->op.name).append(": ").append(failure.message);
  }

 protected:
  virtual void configure(Instance& instance) {
    instance.attrs.read_node_def(instance.option_bytes());
    instance.lay_out();
  }

 private:
  // A thread that held one at the fork does not exist in the child.
  TK_COLD void renew_locks() {
    new (&serial_) std::recursive_mutex;
    busy_.clear();
    fork_depth_ = fork_depth;
  }

  // No lock is held around init, which may wait for the GIL; racing calls each run it.
  TK_COLD std::shared_ptr<const Instance> refresh() {
    const uint64_t generation = slot_->generation();
    auto fresh = std::make_shared<Instance>(slot_->load(), generation, options_);
    configure(*fresh);
    fresh->start();
    std::shared_ptr<const Instance> replaced = fresh;
    while (busy_.test_and_set(std::memory_order_acquire)) {}
    instance_.swap(replaced);
    busy_.clear(std::memory_order_release);
    return fresh;
  }

  const std::shared_ptr<Slot> slot_;
  const bool is_stateful_;
  const std::string options_;
  int fork_depth_ = fork_depth;
  std::recursive_mutex serial_;
  std::atomic_flag busy_ = ATOMIC_FLAG_INIT;
  std::shared_ptr<const Instance> instance_;
};

}  // namespace tk::host
