// The host behind the "numpy" runtime: a call on plain memory.
#pragma once

#include "tfkit/host/call.h"

namespace tk::host {

class MemoryCall final : public Call {
 public:
  // The caller's tensors, and an owner for each one's memory.
  std::vector<tk_tensor> arguments;
  std::vector<std::shared_ptr<void>> buffers;  // the outputs' are appended
  Failure failure;

  MemoryCall() { allow_sharing(); }

  // The results stay in `outputs` for as long as this object lives.
  void run(Node& node) {
    TK_GUARD(failure, node.with_instance([&](auto& instance) {
      running_ = instance;
      if (arguments.size() != size_t(instance->num_inputs))
        raise(TK_REFUSED, "it takes %d inputs, not %zu", instance->num_inputs, arguments.size());
      buffers.resize(instance->num_inputs + instance->num_outputs);
      Call::run(*instance);
    }))
    if (failure.code) failure.message = node.with_op_name(failure);
  }

 private:
  void read_input(int index, tk_tensor& input) override {
    const tk_tensor& given = arguments[index];
    if (given.dtype != input.dtype) bad_input(index, "has another dtype than the attrs say");
    if (given.dtype != TK_STRING && !dtype_info(given.dtype).size)
      bad_input(index, "has a dtype that kernels cannot read");
    std::copy_n(given.shape, given.rank, input_shape(index, given.rank));
    input.data = given.data;
    input.size = given.size;
  }

  void* allocate(int index, const tk_tensor& output) override {
    const size_t size = (output.size * dtype_info(output.dtype).size + 64) & ~size_t{63};
    void* data = aligned_alloc(64, size);
    if (!data) bad_output(index, "does not fit in memory", TK_NO_MEMORY);
    buffers[num_inputs + index].reset(data, ::free);
    return data;
  }

  void store(int index, const tk_tensor& output) override {
    if (output.dtype != TK_STRING) bad_output(index, "has a dtype that kernels cannot write");
  }

  int threads() override { return processor_count(); }

  void* share(const tk_tensor* tensor, void (**release)(void*)) override {
    *release = [](void* owner) { delete static_cast<std::shared_ptr<void>*>(owner); };
    return new std::shared_ptr<void>(buffers[tensor - inputs_]);
  }

  std::shared_ptr<const Instance> running_;
};

}  // namespace tk::host
