// A kernel's call on LiteRT's tensors.
#pragma once

#include "tfkit/host/call.h"
#include "tfkit/host/litert/abi.h"

namespace tk::host::lite {

// A resource or variant inside LiteRT, which copies it between the subgraphs of WHILE and IF.
struct BoxedHandle final : VariantData {
  std::shared_ptr<void> object;
  void (*release)(void*) = nullptr;  // tells a kernel whose kind of object it is

  VariantData* CloneTo(VariantData* target) const override {
    if (!target) return new BoxedHandle(*this);
    target->~VariantData();
    return new (target) BoxedHandle(*this);
  }
};

inline void make_dynamic(Tensor& tensor) {
  if (tensor.allocation == kVariantObject) delete reinterpret_cast<VariantData*>(tensor.data);
  if (tensor.allocation != kDynamic) tensor.allocation = kDynamic, tensor.data = nullptr;
}

class NodeCall final : public Call {
 public:
  void attach(Runtime* runtime, Operation* operation) { runtime_ = runtime, operation_ = operation; }

  // Gives each output its static shape where that is known, and makes the others dynamic.
  TK_COLD void prepare(const Instance& instance) {
    begin(instance);
    for (int index = 0; index < num_inputs; index++) {
      read_shape(index, inputs_[index]);
      inputs_[index].data = nullptr;
      if (in(index).allocation == kConstant) read_input(index, inputs_[index]);
    }
    // LiteRT first prepares with placeholder sizes, so a refusal waits for the real call.
    NodeShapeQuery query(instance, inputs_);
    const tk_tensor* shapes = nullptr;
    [[maybe_unused]] Failure postponed;
    TK_GUARD(postponed, shapes = query.infer(*instance.definition))
    for (int index = 0; index < num_outputs; index++) {
      Tensor& tensor = out(index);
      const int dtype = outputs_[index].dtype;
      // Later nodes are prepared once a dynamic output has its shape. A scalar needs no such wait.
      if (is_handle(dtype) && tensor.allocation == kVariantObject && !tensor.dims->size) continue;
      if (shapes && dtype_info(dtype).size && tensor.allocation != kDynamic &&
          element_count(shapes[index].rank, shapes[index].shape) > 0) {
        resize(index, shapes[index]);
      } else {
        make_dynamic(tensor);
      }
    }
  }

  // Calls the kernel as `run` last did, or returns false if something has changed.
  bool repeat() {
    if (!is_repeatable_) return false;
    for (int index = 0; index < num_inputs; index++) {
      const Tensor& tensor = in(index);
      if (!tensor.data || is_misaligned(tensor) || !same_shape(tensor, inputs_[index])) return false;
      inputs_[index].data = tensor.data;
    }
    for (int index = 0; index < num_outputs; index++) {
      if (!out(index).data || !same_shape(out(index), outputs_[index])) return false;
      outputs_[index].data = out(index).data;
    }
    invoke(true);
    return true;
  }

 private:
  virtual int threads() { return runtime_->recommended_num_threads; }

  Tensor& in(int index) const { return runtime_->tensors[operation_->inputs->data[index]]; }
  Tensor& out(int index) const { return runtime_->tensors[operation_->outputs->data[index]]; }

  // A model's constants are only sure to be aligned to four bytes.
  static bool is_misaligned(const Tensor& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.data) % 8;
  }

  static bool same_shape(const Tensor& tensor, const tk_tensor& view) {
    return tensor.dims->size == view.rank &&
           std::equal(view.shape, view.shape + view.rank, tensor.dims->data);
  }

  void read_shape(int index, tk_tensor& input) {
    const Ints* dims = in(index).dims;
    int64_t* shape = input_shape(index, dims ? dims->size : 0);
    for (int k = 0; k < input.rank; k++) shape[k] = dims->data[k];
    if ((input.size = element_count(input.rank, shape)) < 0) bad_input(index, "has an invalid shape");
  }

  void read_input(int index, tk_tensor& input) override {
    const Tensor& tensor = in(index);
    read_shape(index, input);
    if (is_handle(input.dtype)) return read_handle(index, input);
    if (input.dtype == TK_STRING) return read_strings(index, input);
    const size_t width = dtype_info(input.dtype).size;
    if (!width) bad_input(index, "has a dtype that kernels cannot read");
    if (input.size && (!tensor.data || tensor.bytes < uint64_t(input.size) * width))
      bad_input(index, "has no data");
    input.data = tensor.data;
    if (width > 4 && is_misaligned(tensor)) input.data = arena_.copy(tensor.data, input.size * width);
  }

  // The layout is an int32 count, count + 1 int32 offsets from the start, then the characters.
  void read_strings(int index, tk_tensor& input) {
    const Tensor& tensor = in(index);
    auto word = [&](int64_t at) {
      uint32_t value;
      if (!tensor.data || uint64_t(at + 1) * 4 > tensor.bytes) malformed_strings(index);
      memcpy(&value, tensor.data + 4 * at, 4);
      return value;
    };
    if (input.size && (word(0) != input.size || word(input.size + 1) > tensor.bytes))
      malformed_strings(index);
    tk_string* strings = arena_.make<tk_string>(input.size);
    for (int64_t i = 0; i < input.size; i++) {
      const uint32_t start = word(i + 1), end = word(i + 2);
      if (start > end || end > tensor.bytes) malformed_strings(index);
      strings[i] = {tensor.data + start, end - start};
    }
    input.data = strings;
  }

  [[noreturn]] void malformed_strings(int index) const {
    bad_input(index, "does not hold as many strings as its shape says; was it set?");
  }

  void read_handle(int index, tk_tensor& input) {
    const Tensor& tensor = in(index);
    auto* boxed = reinterpret_cast<BoxedHandle*>(tensor.data);
    const BoxedHandle ours;
    if (tensor.allocation != kVariantObject || !boxed ||
        memcmp(static_cast<void*>(boxed), static_cast<const void*>(&ours), sizeof(void*)))  // vtable
      bad_input(index, "is a resource or variant that LiteRT or another library of kernels made");
    input.data = new (arena_.make<tk_handle>(1)) tk_handle{boxed->object.get(), boxed->release};
  }

  void resize(int index, const tk_tensor& shape) {
    if (std::any_of(shape.shape, shape.shape + shape.rank, [](int64_t n) { return n > INT32_MAX; }))
      bad_output(index, "has a dimension too large for LiteRT", TK_REFUSED);
    Ints* dims = static_cast<Ints*>(malloc(sizeof(int) * (shape.rank + 1)));  // LiteRT frees it
    if (!dims) throw std::bad_alloc();
    dims->size = shape.rank;
    std::copy(shape.shape, shape.shape + shape.rank, dims->data);
    if (runtime_->ResizeTensor(runtime_, &out(index), dims))
      bad_output(index, "could not be allocated", TK_NO_MEMORY);
  }

  void* allocate(int index, const tk_tensor& output) override {
    Tensor& tensor = out(index);
    if (tensor.allocation == kDynamic) {
      if (!tensor.data || !same_shape(tensor, output)) resize(index, output);
      // Python's get_tensor refuses an empty tensor that has a buffer.
      if (!output.size) free(std::exchange(tensor.data, nullptr));
    } else if (!same_shape(tensor, output)) {
      const std::vector<int64_t> dims(tensor.dims->data, tensor.dims->data + tensor.dims->size);
      wrong_shape(index, output.rank, output.shape, "the interpreter was prepared for",
                  {nullptr, dims.data(), 0, tensor.dims->size, 0},
                  "correct the shape rule if it is wrong, and make a new interpreter");
    }
    if (output.size && !tensor.data) bad_output(index, "could not be allocated", TK_NO_MEMORY);
    return tensor.data;
  }

  void store(int index, const tk_tensor& output) override {
    if (output.dtype == TK_STRING) return store_strings(index, output);
    const tk_handle& handle = *static_cast<tk_handle*>(output.data);
    if (!handle.release) bad_output(index, "was never set");
    std::shared_ptr<void> object(handle.object, handle.release);
    Tensor& tensor = out(index);
    if (!same_shape(tensor, output)) {
      // LiteRT prepares later nodes again only after a dynamic output, which a handle can't stay.
      if (tensor.allocation != kDynamic)
        bad_output(index, "changed its shape though no input did, which LiteRT can't follow for "
                         "variants; make a new interpreter for each such input", TK_REFUSED);
      resize(index, output);
    }
    if (tensor.allocation != kVariantObject || !tensor.data) {
      if (tensor.allocation == kDynamic) free(tensor.data);
      tensor.allocation = kVariantObject;
      tensor.data = nullptr;
      tensor.data = reinterpret_cast<char*>(new BoxedHandle);
    }
    BoxedHandle& boxed = *reinterpret_cast<BoxedHandle*>(tensor.data);
    boxed.object = std::move(object), boxed.release = handle.release;
  }

  void store_strings(int index, const tk_tensor& output) {
    const tk_string* strings = static_cast<const tk_string*>(output.data);
    uint64_t offset = 4 * (output.size + 2), total = offset;
    for (int64_t i = 0; i < output.size; i++) total += strings[i].size;
    if (total > INT32_MAX) bad_output(index, "holds more than LiteRT's 2 GiB of strings", TK_REFUSED);
    resize(index, output);  // which allocates nothing for strings
    Tensor& tensor = out(index);
    char* buffer = static_cast<char*>(realloc(tensor.data, total));
    if (!buffer) throw std::bad_alloc();
    tensor.data = buffer;
    tensor.bytes = total;
    int32_t* header = reinterpret_cast<int32_t*>(buffer);
    header[0] = output.size;
    for (int64_t i = 0; i < output.size; offset += strings[i++].size) {
      header[i + 1] = offset;
      if (strings[i].size) memcpy(buffer + offset, strings[i].data, strings[i].size);
    }
    header[output.size + 1] = offset;
  }

  Runtime* runtime_ = nullptr;
  Operation* operation_ = nullptr;
};

}  // namespace tk::host::lite
