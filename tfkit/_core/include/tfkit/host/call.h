// One call of a kernel, the same in every runtime: check, allocate, invoke, check again.
#pragma once

#include "tfkit/host/node.h"

namespace tk::host {

// Output shapes for a node whose inputs are at hand. An input without data is not a constant.
class NodeShapeQuery final : public ShapeQuery {
 public:
  NodeShapeQuery(const Instance& instance, const tk_tensor* node_inputs) : instance_(instance) {
    instance.describe_to(*this);
    inputs = node_inputs;
  }

 private:
  const tk_attr* find_attr(const char* name) override { return instance_.attrs.find(name); }
  const tk_tensor* value(int index) override {
    return inputs[index].data || !inputs[index].size ? &inputs[index] : nullptr;
  }

  const Instance& instance_;
};

class Call : public Context {
 public:
  void run(const Instance& instance) {
    begin(instance);
    for (int index = 0; index < num_inputs; index++) read_input(index, inputs_[index]);
    expect_shapes();
    bool is_regular = !instance.kernel->infer_shapes;
    for (int index = 0; index < num_outputs; index++) {
      const tk_tensor& expected = expected_[index];
      const int64_t size = element_count(expected.rank, expected.shape);
      if (size >= 0) allocate_output(index, expected.rank, expected.shape, size);
      else is_regular = false;
    }
    for (int index = 0; index < num_inputs + num_outputs; index++)
      is_regular &= dtype_info(inputs_[index].dtype).size > 0;
    invoke(is_regular);
    for (int index = 0; index < num_outputs; index++) {
      if (outputs_[index].rank < 0) bad_output(index, "was never set; the kernel must size and fill it");
      if (!dtype_info(outputs_[index].dtype).size) store(index, outputs_[index]);
    }
  }

 protected:
  ~Call() = default;

  // Sets the data, rank, shape and size of an input.
  virtual void read_input(int index, tk_tensor& input) = 0;
  // The runtime's own buffer for a numeric output.
  virtual void* allocate(int index, const tk_tensor& output) = 0;
  // Hands the runtime an output that is made of strings or is a handle.
  virtual void store(int index, const tk_tensor& output) = 0;

  void begin(const Instance& instance) {
    forget();
    instance_ = &instance;
    instance.describe_to(*this);
    inputs = inputs_ = arena_.make<tk_tensor>(num_inputs + 2 * num_outputs);
    outputs = outputs_ = inputs_ + num_inputs;
    expected_ = outputs_ + num_outputs;
    for (int index = 0; index < num_inputs; index++) inputs_[index].dtype = instance.input_dtypes[index];
    for (int index = 0; index < num_outputs; index++)
      expected_[index] = outputs_[index] = {nullptr, nullptr, 0, -1, instance.output_dtypes[index]};
  }

  void invoke(bool is_regular) {
    const void* mark = arena_.mark();
    is_repeatable_ = false;
    check(instance_->kernel->invoke(instance_->state, this));
    is_repeatable_ = is_regular && arena_.mark() == mark;  // scratch memory would pile up
  }

  void forget() {
    is_repeatable_ = false;
    arena_.reset();
  }

  // Space for an input's dimensions, which the caller fills in.
  int64_t* input_shape(int index, int rank) {
    if (rank > TK_MAX_RANK) bad_input(index, "has a rank above the limit of 32");
    inputs_[index].rank = rank;
    int64_t* shape = arena_.make<int64_t>(rank);
    inputs_[index].shape = shape;
    return shape;
  }

  [[noreturn]] TK_COLD void bad_input(int index, const char* problem) const {
    raise(TK_REFUSED, "%s %s", tensor_name("input", op().inputs, input_starts, index).c_str(), problem);
  }

  [[noreturn]] TK_COLD void bad_output(int index, const char* problem, int code = TK_BROKEN) const {
    raise(code, "%s %s", tensor_name("output", op().outputs, output_starts, index).c_str(), problem);
  }

  [[noreturn]] TK_COLD void wrong_shape(int index, int rank, const int64_t* shape, const char* source,
                                        const tk_tensor& expected, const char* advice) const {
    char text[1600];
    snprintf(text, sizeof text, "has shape %s, but %s %s; %s", shape_text(rank, shape).c_str(),
             source, shape_text(expected.rank, expected.shape).c_str(), advice);
    bad_output(index, text);
  }

  const OpDef& op() const { return instance_->definition->op; }

  // The last call was numeric, and its input shapes alone gave its output shapes. With the same
  // ones, a host need only set the addresses and `invoke` again.
  bool is_repeatable_ = false;
  const Instance* instance_ = nullptr;
  tk_tensor* inputs_ = nullptr;  // the outputs follow them in memory
  tk_tensor* outputs_ = nullptr;

 private:
  const tk_attr* find_attr(const char* name) override { return instance_->attrs.find(name); }

  void expect_shapes() {
    const Definition& definition = *instance_->definition;
    if (instance_->kernel->infer_shapes) return ask_kernel_for_shapes();
    if (!definition.rule.program.empty())
      RuleEvaluation(definition.op, definition.rule, *this, arena_).apply(expected_);
  }

  __attribute__((noinline)) void ask_kernel_for_shapes() {
    NodeShapeQuery query(*instance_, inputs_);
    const tk_tensor* shapes = query.infer(*instance_->definition);
    for (int index = 0; index < num_outputs; index++) {
      expected_[index].rank = shapes[index].rank;
      expected_[index].shape = arena_.copy(shapes[index].shape, std::max(shapes[index].rank, 0));
    }
  }

  const tk_tensor* size_output(int index, int rank, const int64_t* shape) override {
    const int64_t size = element_count(rank, shape);
    if (size < 0) bad_output(index, ("cannot have the shape " + shape_text(rank, shape)).c_str());
    if (!compatible(expected_[index], rank, shape))
      wrong_shape(index, rank, shape, "its shape rule gives", expected_[index],
                  "correct the kernel or the rule");
    if (outputs_[index].rank < 0) allocate_output(index, rank, arena_.copy(shape, rank), size);
    else if (!compatible(outputs_[index], rank, shape))
      wrong_shape(index, rank, shape, "it was already sized as", outputs_[index], "size it once");
    return &outputs_[index];
  }

  void allocate_output(int index, int rank, const int64_t* shape, int64_t size) {
    if (instance_->traced_shapes && !compatible(instance_->traced_shapes[index], rank, shape))
      wrong_shape(index, rank, shape, "the graph was traced with", instance_->traced_shapes[index],
                  "correct the shape rule if it is wrong, and trace the function again");
    tk_tensor output{nullptr, shape, size, rank, outputs_[index].dtype};
    if (dtype_info(output.dtype).size) {
      output.data = allocate(index, output);
    } else if (output.dtype == TK_STRING) {
      output.data = arena_.make<tk_string>(size);
      std::fill_n(static_cast<tk_string*>(output.data), size, tk_string{"", 0});
    } else if (is_handle(output.dtype)) {
      output.data = new (arena_.make<tk_handle>(1)) tk_handle{};
    } else {
      bad_output(index, "has a dtype that kernels cannot write", TK_REFUSED);
    }
    outputs_[index] = output;
  }

  tk_tensor* expected_ = nullptr;
};

}  // namespace tk::host
