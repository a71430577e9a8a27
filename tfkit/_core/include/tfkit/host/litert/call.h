// A kernel's call on LiteRT's tensors.
#pragma once

#include "tfkit/host/call.h"
#include "tfkit/host/litert/abi.h"

namespace tk::host::lite {

// A resource or variant inside LiteRT, which copies it between the subgraphs of WHILE and IF.
struct BoxedHandle final : VariantData {
  std::shared_ptr<void> object;

  VariantData* CloneTo(VariantData* target) const override {
    if (!target) return new BoxedHandle(*this);
    target->~VariantData();
    return new (target) BoxedHandle(*this);
  }
};

inline void make_dynamic(Tensor& tensor) {
  if (tensor.allocation != kDynamic) tensor.allocation = kDynamic, tensor.data = nullptr;
}

class NodeCall final : public Call {
 public:
  void attach(Runtime* runtime, Operation* operation) { runtime_ = runtime, operation_ = operation; }

  // Gives each output its static shape where that is known, and makes the others dynamic.
  TK_COLD void prepare(const Instance& instance) {
    begin(instance);
    for (int slot = 0; slot < num_inputs; slot++) {
      read_shape(slot, inputs_[slot]);
      inputs_[slot].data = nullptr;
      if (in(slot).allocation == kConstant) read_input(slot, inputs_[slot]);
    }
    // LiteRT first prepares with placeholder sizes, so a refusal waits for the real call.
    NodeShapeQuery query(instance, inputs_);
    const tk_tensor* shapes = nullptr;
    [[maybe_unused]] Failure postponed;
    TK_GUARD(postponed, shapes = query.infer(*instance.definition))
    for (int slot = 0; slot < num_outputs; slot++) {
      Tensor& tensor = out(slot);
      const int dtype = outputs_[slot].dtype;
      if (is_handle(dtype)) continue;
      if (shapes && dtype != TK_STRING && tensor.allocation != kDynamic &&
          element_count(shapes[slot].rank, shapes[slot].shape) > 0) {
        resize(slot, shapes[slot]);
      } else {
        make_dynamic(tensor);
      }
    }
  }

  // Calls the kernel as `run` last did, or returns false if something has changed.
  bool repeat() {
    if (!is_repeatable_) return false;
    for (int slot = 0; slot < num_inputs; slot++) {
      const Tensor& tensor = in(slot);
      if (!tensor.data || is_misaligned(tensor) || !same_shape(tensor, inputs_[slot])) return false;
      inputs_[slot].data = tensor.data;
    }
    for (int slot = 0; slot < num_outputs; slot++) {
      if (!out(slot).data || !same_shape(out(slot), outputs_[slot])) return false;
      outputs_[slot].data = out(slot).data;
    }
    invoke(true);
    return true;
  }

 private:
  Tensor& in(int slot) const { return runtime_->tensors[operation_->inputs->data[slot]]; }
  Tensor& out(int slot) const { return runtime_->tensors[operation_->outputs->data[slot]]; }

  // A model's constants are only sure to be aligned to four bytes.
  static bool is_misaligned(const Tensor& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.data) % 8;
  }

  static bool same_shape(const Tensor& tensor, const tk_tensor& view) {
    return tensor.dims->size == view.rank &&
           std::equal(view.shape, view.shape + view.rank, tensor.dims->data);
  }

  void read_shape(int slot, tk_tensor& input) {
    const Ints* dims = in(slot).dims;
    int64_t* shape = input_shape(slot, dims ? dims->size : 0);
    for (int k = 0; k < input.rank; k++) shape[k] = dims->data[k];
    if ((input.size = element_count(input.rank, shape)) < 0) bad_input(slot, "has an invalid shape");
  }

  void read_input(int slot, tk_tensor& input) override {
    const Tensor& tensor = in(slot);
    read_shape(slot, input);
    if (is_handle(input.dtype)) return read_handle(slot, input);
    if (input.dtype == TK_STRING) return read_strings(slot, input);
    const size_t width = dtype_info(input.dtype).size;
    if (!width) bad_input(slot, "has a dtype that kernels cannot read");
    if (input.size && (!tensor.data || tensor.bytes < input.size * width)) bad_input(slot, "has no data");
    input.data = tensor.data;
    if (width > 4 && is_misaligned(tensor)) input.data = arena_.copy(tensor.data, input.size * width);
  }

  // The layout is an int32 count, count + 1 int32 offsets from the start, then the characters.
  void read_strings(int slot, tk_tensor& input) {
    const Tensor& tensor = in(slot);
    auto word = [&](int64_t index) {
      uint32_t value;
      if (!tensor.data || size_t(index + 1) * 4 > tensor.bytes) malformed_strings(slot);
      memcpy(&value, tensor.data + 4 * index, 4);
      return value;
    };
    if (input.size && (word(0) != input.size || word(input.size + 1) > tensor.bytes))
      malformed_strings(slot);
    tk_string* strings = arena_.make<tk_string>(input.size);
    for (int64_t i = 0; i < input.size; i++) {
      const uint32_t start = word(i + 1), end = word(i + 2);
      if (start > end || end > tensor.bytes) malformed_strings(slot);
      strings[i] = {tensor.data + start, end - start};
    }
    input.data = strings;
  }

  [[noreturn]] void malformed_strings(int slot) const {
    bad_input(slot, "does not hold as many strings as its shape says; was it set?");
  }

  void read_handle(int slot, tk_tensor& input) {
    const Tensor& tensor = in(slot);
    auto* boxed = reinterpret_cast<BoxedHandle*>(tensor.data);
    const BoxedHandle ours;
    if (tensor.allocation != kVariantObject || !boxed ||
        memcmp(static_cast<void*>(boxed), static_cast<const void*>(&ours), sizeof(void*)))  // vtable
      bad_input(slot, "is a resource or variant that one of LiteRT's own ops made");
    input.data = new (arena_.make<tk_handle>(1)) tk_handle{boxed->object.get(), nullptr};
  }

  void resize(int slot, const tk_tensor& shape) {
    if (std::any_of(shape.shape, shape.shape + shape.rank, [](int64_t n) { return n > INT32_MAX; }))
      bad_output(slot, "has a dimension too large for LiteRT", TK_REFUSED);
    Ints* dims = static_cast<Ints*>(malloc(sizeof(int) * (shape.rank + 1)));  // LiteRT frees it
    if (!dims) throw std::bad_alloc();
    dims->size = shape.rank;
    std::copy(shape.shape, shape.shape + shape.rank, dims->data);
    if (runtime_->ResizeTensor(runtime_, &out(slot), dims))
      bad_output(slot, "could not be allocated", TK_NO_MEMORY);
  }

  // So that TensorFlow can share it. XNNPACK may read 16 bytes past the end.
  static void align(Tensor& tensor) {
    if (reinterpret_cast<uintptr_t>(tensor.data) % 64 == 0) return;
    if (void* aligned = aligned_alloc(64, (tensor.bytes + 16 + 63) & ~size_t{63}))
      free(std::exchange(tensor.data, static_cast<char*>(aligned)));
  }

  void* allocate(int slot, const tk_tensor& output) override {
    Tensor& tensor = out(slot);
    if (tensor.allocation == kDynamic) {
      if (!tensor.data || !same_shape(tensor, output)) resize(slot, output), align(tensor);
      // Python's get_tensor refuses an empty tensor that has a buffer.
      if (!output.size) free(std::exchange(tensor.data, nullptr));
    } else if (!same_shape(tensor, output)) {
      const std::vector<int64_t> dims(tensor.dims->data, tensor.dims->data + tensor.dims->size);
      wrong_shape(slot, output.rank, output.shape, "the interpreter was prepared for",
                  {nullptr, dims.data(), 0, tensor.dims->size, 0},
                  "correct the shape rule if it is wrong, and make a new interpreter");
    }
    if (output.size && !tensor.data) bad_output(slot, "could not be allocated", TK_NO_MEMORY);
    return tensor.data;
  }

  void store(int slot, const tk_tensor& output) override {
    if (output.dtype == TK_STRING) return store_strings(slot, output);
    const tk_handle& handle = *static_cast<tk_handle*>(output.data);
    if (!handle.release) bad_output(slot, "was never set");
    Tensor& tensor = out(slot);
    if (tensor.allocation != kVariantObject || !tensor.data) {
      if (tensor.allocation == kDynamic) free(tensor.data);
      tensor.allocation = kVariantObject;
      tensor.data = nullptr;
      tensor.data = reinterpret_cast<char*>(new BoxedHandle);
    }
    reinterpret_cast<BoxedHandle*>(tensor.data)->object.reset(handle.object, handle.release);
  }

  void store_strings(int slot, const tk_tensor& output) {
    const tk_string* strings = static_cast<const tk_string*>(output.data);
    size_t offset = 4 * (output.size + 2), total = offset;
    for (int64_t i = 0; i < output.size; i++) total += strings[i].size;
    if (total > INT32_MAX) bad_output(slot, "holds more than LiteRT's 2 GiB of strings", TK_REFUSED);
    resize(slot, output);  // which allocates nothing for strings
    Tensor& tensor = out(slot);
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
