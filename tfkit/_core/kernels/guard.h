// Runs a kernel on fenced copies of its tensors, so that `check` can see what it touches.
#pragma once

#include <ctime>
#include <memory>
#include <vector>

#include "tfkit/host/support.h"

namespace tk::guard {

// What unwritten memory holds.
inline int poison = 0;

constexpr size_t kFence = 512;
constexpr int kBool = 10;

using Blocks = std::vector<std::shared_ptr<void>>;

class Call : public tk_context {
 public:
  explicit Call(tk_context* host) : tk_context(*host), host_(host) {
    inputs_.assign(host->inputs, host->inputs + num_inputs);
    outputs_.assign(host->outputs, host->outputs + num_outputs);
    buffers_.resize(num_outputs);
    blocks_.resize(num_inputs + num_outputs);
    inputs = inputs_.data();
    outputs = outputs_.data();
    input = [](tk_context* c, int32_t index) {
      return host_of(c)->input(host_of(c), index) ? &c->inputs[index] : nullptr;
    };
    output = [](tk_context* c, int32_t index, int32_t rank, const int64_t* shape) {
      const bool is_sized = host_of(c)->output(host_of(c), index, rank, shape);
      return is_sized && static_cast<Call*>(c)->mirror_output(index) ? &c->outputs[index] : nullptr;
    };
    attr = [](tk_context* c, const char* name) { return host_of(c)->attr(host_of(c), name); };
    fail = [](tk_context* c, int code, const char* text) { return host_of(c)->fail(host_of(c), code, text); };
    scratch = [](tk_context* c, size_t size) { return host_of(c)->scratch(host_of(c), size); };
    parallel = [](tk_context* c, int32_t count, int32_t threads, int (*run)(void*, int32_t), void* data) {
      return host_of(c)->parallel(host_of(c), count, threads, run, data);
    };
    retain = [](tk_context* c, const tk_tensor*, void (**release)(void*)) -> void* {
      *release = [](void* blocks) { delete static_cast<Blocks*>(blocks); };
      return new Blocks(static_cast<Call*>(c)->blocks_);
    };
  }

  // With `seconds`, invokes again and again for that long; every result must equal the first.
  int run(const tk_kernel& kernel, void* state, double seconds) {
    for (int index = 0; index < num_inputs; index++)
      if (!mirror_input(inputs_[index])) return TK_NO_MEMORY;
    for (int index = 0; index < num_outputs; index++)
      if (outputs_[index].rank >= 0 && !mirror_output(index)) return TK_NO_MEMORY;
    const std::vector<tk_tensor> fresh = outputs_;
    if (int code = kernel.invoke(state, this)) return code;
    if (int code = inspect()) return code;
    for (int index = 0; index < num_outputs; index++)
      if (const size_t size = bytes(outputs_[index])) memcpy(host_->outputs[index].data, buffers_[index], size);

    // On a busy machine, threads overlap only where one is interrupted. So each counts its own
    // time, and takes naps, from which it wakes in the middle of another's call.
    const double end = seconds > 0 ? thread_time() + seconds : 0;
    int64_t rounds = 1;
    for (double start; seconds > 0 && (start = thread_time()) < end;) {
      for (int64_t round = 0; round < rounds; round++) {
        std::copy(fresh.begin(), fresh.end(), outputs_.begin());
        if (int code = kernel.invoke(state, this)) return code;
        for (int index = 0; index < num_outputs; index++)
          if (!same(outputs_[index], host_->outputs[index])) return report("unsteady", index);
      }
      if (rounds < 4096 && thread_time() - start < 2e-4) rounds *= 2;
      const timespec nap{0, 50000};
      nanosleep(&nap, nullptr);
    }
    return TK_OK;
  }

 private:
  static double thread_time() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
  }

  static tk_context* host_of(tk_context* context) { return static_cast<Call*>(context)->host_; }

  static size_t bytes(const tk_tensor& tensor) {
    const size_t item = tensor.dtype == TK_STRING ? sizeof(tk_string) : host::dtype_info(tensor.dtype).size;
    return tensor.rank < 0 ? 0 : tensor.size * item;
  }

  static bool same(const tk_tensor& a, const tk_tensor& b) {
    if (a.dtype != TK_STRING) return !bytes(a) || !memcmp(a.data, b.data, bytes(a));
    return std::equal(strings(a), strings(a) + a.size, strings(b), [](tk_string x, tk_string y) {
      return host::Bytes(x.data, x.size) == host::Bytes(y.data, y.size);
    });
  }

  static tk_string* strings(const tk_tensor& tensor) { return static_cast<tk_string*>(tensor.data); }

  char* fenced(int position, size_t size) {
    blocks_[position].reset(malloc(size + 2 * kFence + 64), free);
    char* block = static_cast<char*>(blocks_[position].get());
    if (!block) return nullptr;
    block += -reinterpret_cast<uintptr_t>(block) & 63;
    memset(block, poison, size + 2 * kFence);
    return block + kFence;
  }

  static bool fences_hold(const tk_tensor& tensor) {
    const auto is_poison = [](char byte) { return byte == static_cast<char>(poison); };
    const char* start = static_cast<const char*>(tensor.data);
    const char* end = start + bytes(tensor);
    return std::all_of(start - kFence, start, is_poison) && std::all_of(end, end + kFence, is_poison);
  }

  bool mirror_input(tk_tensor& tensor) {
    char* copy = fenced(&tensor - inputs_.data(), bytes(tensor));
    if (!copy) return false;
    if (tensor.size) memcpy(copy, tensor.data, bytes(tensor));
    tensor.data = copy;
    for (int64_t i = 0; tensor.dtype == TK_STRING && i < tensor.size; i++) {
      tk_string& text = strings(tensor)[i];
      char* characters = host_->scratch(host_, text.size + 16);
      if (!characters) return false;
      memset(characters + text.size, poison, 16);
      text.data = static_cast<char*>(memcpy(characters, text.data, text.size));
    }
    return true;
  }

  bool mirror_output(int index) {
    tk_tensor& tensor = outputs_[index] = host_->outputs[index];
    if (!buffers_[index]) {
      if (!(buffers_[index] = fenced(num_inputs + index, bytes(tensor)))) return false;
      if (tensor.dtype == kBool) memset(buffers_[index], poison & 1, bytes(tensor));
      if (tensor.dtype == TK_STRING && tensor.size) memcpy(buffers_[index], tensor.data, bytes(tensor));
    }
    tensor.data = buffers_[index];
    return true;
  }

  int inspect() {
    for (int index = 0; index < num_inputs; index++)
      if (!fences_hold(inputs_[index]) || !same(inputs_[index], host_->inputs[index]))
        return report("input", index);
    for (int index = 0; index < num_outputs; index++)
      if (buffers_[index] && !fences_hold(outputs_[index])) return report("output", index);
    return TK_OK;
  }

  int report(const char* what, int index) {
    char text[48];
    snprintf(text, sizeof text, "guard %s %d", what, index);
    return host_->fail(host_, TK_BROKEN, text);
  }

  tk_context* const host_;
  std::vector<tk_tensor> inputs_, outputs_;
  std::vector<char*> buffers_;
  Blocks blocks_;  // the inputs', then the outputs'
};

struct Kernel {
  tk_kernel table, inner;
  double seconds;

  void wrap(const tk_kernel* kernel, double repeat_for) {
    inner = *kernel;
    seconds = repeat_for;
    table = {TK_ABI_VERSION, this, init, invoke, destroy, inner.infer_shapes ? infer_shapes : nullptr};
  }

 private:
  struct State {
    const Kernel* kernel;
    void* inner;
  };

  static int init(void* self, tk_context* context, void** result) {
    State* state = new (std::nothrow) State{static_cast<Kernel*>(self), nullptr};
    if (!state) return TK_NO_MEMORY;
    const int code = state->kernel->inner.init(state->kernel->inner.self, context, &state->inner);
    if (code) delete state;
    else *result = state;
    return code;
  }

  static int invoke(void* opaque, tk_context* context) {
    const State& state = *static_cast<State*>(opaque);
    try {
      return Call(context).run(state.kernel->inner, state.inner, state.kernel->seconds);
    } catch (const std::bad_alloc&) {
      return context->fail(context, TK_NO_MEMORY, "out of memory");
    }
  }

  static void destroy(void* opaque) {
    State* state = static_cast<State*>(opaque);
    if (state->kernel->inner.destroy) state->kernel->inner.destroy(state->inner);
    delete state;
  }

  static int infer_shapes(void* self, tk_context* context) {
    const tk_kernel& inner = static_cast<Kernel*>(self)->inner;
    return inner.infer_shapes(inner.self, context);
  }
};

}  // namespace tk::guard
