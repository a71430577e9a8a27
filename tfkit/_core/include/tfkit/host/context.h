// The host's side of tk_context, and the context in which output shapes are worked out.
#pragma once

#include "tfkit/host/definition.h"
#include "tfkit/host/pool.h"

namespace tk::host {

// Set while a tool evaluates a node on a thread where waiting for its caller would deadlock.
inline thread_local bool folding_constants = false;

// Told of each cancelled call by a host whose runtime would drop the exception behind it.
inline void (*on_cancelled)(const char* message) = nullptr;

class Context : public tk_context {
 public:
  Context() : tk_context{0, 0, nullptr, nullptr, nullptr, nullptr, {"", 0}, on_input,
                         on_output, on_attr, on_fail, on_scratch, nullptr, on_parallel, stop_requests} {}
  Context(const Context&) = delete;

  // Throws what a kernel recorded, even if it then returned TK_OK.
  void check(int code) {
    if (code || failure_.code) throw_failure(code);
  }

 protected:
  ~Context() = default;

  virtual const tk_attr* find_attr(const char* name) = 0;
  virtual const tk_tensor* value(int index) { return inputs ? &inputs[index] : nullptr; }
  virtual const tk_tensor* size_output(int, int, const int64_t*) { return nullptr; }
  virtual int threads() { return 1; }  // that the runtime's settings allow a kernel
  virtual void* share(const tk_tensor*, void (**)(void*)) { return nullptr; }
  void allow_sharing() { retain = on_retain; }  // for a host that overrides `share`

 private:
  [[noreturn]] TK_COLD void throw_failure(int code) {
    if (!failure_.code) raise(code, "the kernel failed without a message");
    throw std::exchange(failure_, {});
  }

  // Runs `action` for a kernel, which must see a null result instead of an exception.
  template <class Action>
  static auto guarded(tk_context* context, Action action) {
    Context& self = *static_cast<Context*>(context);
    std::unique_lock<std::mutex> turn;
    if (self.parallel_lock_) turn = std::unique_lock<std::mutex>(*self.parallel_lock_);
    Failure failure;
    TK_GUARD(failure, return action(self))
    if (!self.failure_.code) self.failure_ = std::move(failure);
    return decltype(action(self)){};
  }

  static const tk_tensor* on_input(tk_context* context, int32_t index) {
    return guarded(context, [&](Context& self) {
      if (index < 0 || index >= self.num_inputs)
        raise(TK_BROKEN, "there is no input %d; the node has %d", index, self.num_inputs);
      return self.value(index);
    });
  }

  static const tk_tensor* on_output(tk_context* context, int32_t index, int32_t rank,
                                    const int64_t* shape) {
    return guarded(context, [&](Context& self) {
      if (!self.outputs) raise(TK_BROKEN, "init cannot set an output; do it in invoke");
      if (index < 0 || index >= self.num_outputs)
        raise(TK_BROKEN, "there is no output %d; the node has %d", index, self.num_outputs);
      if (rank > TK_MAX_RANK)
        raise(TK_BROKEN, "output %d has rank %d; the limit is %d", index, rank, TK_MAX_RANK);
      return self.size_output(index, rank, shape);
    });
  }

  static const tk_attr* on_attr(tk_context* context, const char* name) {
    return guarded(context, [&](Context& self) { return self.find_attr(name); });
  }

  static int on_fail(tk_context* context, int code, const char* message) {
    guarded(context, [&](Context&) -> int { throw Failure{code ? code : TK_FAILED, message}; });
    return code;
  }

  static char* on_scratch(tk_context* context, size_t size) {
    return guarded(context, [&](Context& self) { return self.arena_.make<char>(size); });
  }

  static void* on_retain(tk_context* context, const tk_tensor* tensor, void (**release)(void*)) {
    return guarded(context, [&](Context& self) { return self.share(tensor, release); });
  }

  static int on_parallel(tk_context* context, int32_t count, int32_t most_threads,
                         int (*run)(void*, int32_t), void* data) {
    Context& self = *static_cast<Context*>(context);
    int helpers = self.parallel_lock_ ? 0 : std::min(count, most_threads) - 1;
    if (helpers > 0) helpers = std::min(helpers, self.threads() - 1);
    if (helpers <= 0) {
      for (int32_t part = 0; part < count; part++)
        if (int code = run(data, part)) return code;
      return TK_OK;
    }
    std::mutex lock;
    Job job{run, data, {count}, helpers};
    self.parallel_lock_ = &lock;
    Pool::shared.run(job, self);
    self.parallel_lock_ = nullptr;
    return job.failed ? TK_FAILED : TK_OK;
  }

  Failure failure_;
  std::mutex* parallel_lock_ = nullptr;  // while several threads use this context

 protected:
  Arena arena_;
};

// Asks the shape rule, and then a kernel's own infer_shapes, what the outputs will be.
class ShapeQuery : public Context {
 public:
  // The caller has set the counts, the starts and the inputs.
  const tk_tensor* infer(const Definition& definition) {
    op_ = &definition.op;
    outputs = shapes_ = arena_.make<tk_tensor>(num_outputs);
    for (int i = 0; i < num_outputs; i++) shapes_[i] = {nullptr, nullptr, -1, -1, 0};
    if (!definition.rule.program.empty())
      RuleEvaluation(definition.op, definition.rule, *this, arena_).apply(shapes_);
    for (const tk_kernel* kernel : definition.kernels)
      if (kernel->infer_shapes) check(kernel->infer_shapes(kernel->self, this));
    return shapes_;
  }

 protected:
  ~ShapeQuery() = default;

  const tk_tensor* size_output(int index, int rank, const int64_t* shape) override {
    tk_tensor& known = shapes_[index];
    if (rank < 0) return &known;
    if (std::any_of(shape, shape + rank, [](int64_t size) { return size < -1; }) ||
        !compatible(known, rank, shape))
      raise(TK_BROKEN, "infer_shapes gives %s the shape %s, which does not fit %s",
            tensor_name("output", op_->outputs, output_starts, index).c_str(),
            shape_text(rank, shape).c_str(), shape_text(known.rank, known.shape).c_str());
    int64_t* merged = arena_.copy(shape, rank);
    for (int k = 0; k < known.rank; k++) merged[k] = std::max(merged[k], known.shape[k]);
    known.rank = rank;
    known.shape = merged;
    return &known;
  }

 private:
  const OpDef* op_ = nullptr;
  tk_tensor* shapes_ = nullptr;
};

}  // namespace tk::host
