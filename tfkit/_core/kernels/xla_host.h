// The XLA host: one custom call, whose only attribute is the NodeDef of the node to run.
#pragma once

#include <dlfcn.h>

#include <map>

#include "tfkit/host/call.h"
#include "xla_abi.h"

namespace tk::host::xla {

inline constexpr char kHandlerName[] = "tfkit_node";
inline const Api* api = nullptr;

inline bool succeeded(Error* error) {
  DeleteError request{};
  if ((request.error = error)) api->delete_error(&request);
  return !error;
}

class CustomCall final : public Call {
 public:
  explicit CustomCall(const Frame& frame) : frame_(frame) {}

  void run(const Instance& instance) {
    if (frame_.inputs.count != instance.num_inputs || frame_.outputs.count != instance.num_outputs)
      raise(TK_REFUSED, "the function was compiled for another spec; trace it again");
    Call::run(instance);
  }

 private:
  void read_input(int index, tk_tensor& input) override {
    const Buffer& buffer = *frame_.inputs.items[index];
    check_dtype(buffer, input.dtype);
    std::copy_n(buffer.dims, buffer.rank, input_shape(index, buffer.rank));
    input.data = buffer.data;
    input.size = element_count(input.rank, input.shape);
  }

  void* allocate(int index, const tk_tensor& output) override {
    const Buffer& buffer = *frame_.outputs.items[index];
    const tk_tensor compiled{nullptr, buffer.dims, 0, int32_t(buffer.rank), 0};
    check_dtype(buffer, output.dtype);
    if (!compatible(compiled, output.rank, output.shape))
      wrong_shape(index, output.rank, output.shape, "the function was compiled for", compiled,
                  "correct the shape rule if it is wrong, and trace the function again");
    return buffer.data;
  }

  void store(int index, const tk_tensor&) override { bad_output(index, "has a dtype that XLA lacks"); }

  // A saved function may meet an op that has been defined anew.
  static void check_dtype(const Buffer& buffer, int dtype) {
    static constexpr int8_t kXlaNumbers[kDTypeCount] = {0, 11, 12, 4, 6, 3, 2, 0,  15, 5, 1, 0,
                                                        0, 0,  16, 0, 0, 7, 18, 10, 0, 0, 8, 9};
    if (dtype >= kDTypeCount || buffer.dtype != kXlaNumbers[dtype])
      raise(TK_REFUSED, "the function was compiled for other dtypes; trace it again");
  }

  int threads() override {
    int64_t count = 1;
    ThreadQuery query{};
    query.context = frame_.context, query.threads = &count;
    return api->struct_size >= sizeof(Api) && succeeded(api->count_threads(&query)) ? count : 1;
  }

  const Frame& frame_;
};

// XLA doesn't say when it is done with a call, so nodes are kept for good, as TensorFlow keeps
// its eager kernels. Those with one NodeDef are one node.
class Nodes {
 public:
  void add_op(const std::string& name, std::shared_ptr<Slot> slot) {
    std::lock_guard<std::mutex> lock(mutex_);
    slots_[name] = std::move(slot);
  }

  Node& find(Bytes node_def) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (auto found = nodes_.find(node_def); found != nodes_.end()) return found->second;
    std::string op;
    for (Wire node(node_def); node.next();)
      if (node.field == 2) op = node.bytes;
    const auto slot = slots_.find(op);
    if (slot == slots_.end()) raise(TK_REFUSED, "op %s is not defined in this process", op.c_str());
    return nodes_.try_emplace(std::string(node_def), slot->second, node_def).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Slot>> slots_;
  std::map<std::string, Node, std::less<>> nodes_;
};
inline Nodes& nodes = *new Nodes;

inline Error* execute(Frame* frame) {
  if (frame->extension && frame->extension->type == kMetadataExtension) {
    frame->extension->metadata->version = api->version;
    frame->extension->metadata->traits = 0;
    return nullptr;
  }
  Node* node = nullptr;
  Failure failure;
  TK_GUARD(failure, if (frame->attrs.count != 1) raise(TK_REFUSED, "this is not tfkit's call");
           node = &nodes.find({frame->attrs.values[0]->data, frame->attrs.values[0]->size});
           node->with_instance([&](auto& instance) { CustomCall(*frame).run(*instance); }))
  if (!failure.code) return nullptr;
  if (failure.code == TK_CANCELLED && on_cancelled) on_cancelled(failure.message.c_str());
  const std::string message = node ? node->with_op_name(failure) : failure.message;
  NewError request{};
  request.message = message.c_str(), request.code = failure.code;
  return api->new_error(&request);
}

// Whether the TensorFlow in this process has the interface, and has taken the handler.
inline bool register_handler() {
  static const bool is_registered = [] {
    void* library = dlopen("libtensorflow_cc.so.2", RTLD_LAZY | RTLD_NOLOAD);
    auto get_api = reinterpret_cast<const Api* (*)()>(library ? dlsym(library, "XLA_FFI_GetApi") : nullptr);
    if (!get_api || (api = get_api())->version.major != kMajorVersion) return false;
    NewHandler request{};
    request.name = {kHandlerName, sizeof kHandlerName - 1}, request.platform = {"Host", 4};
    request.execute = execute;
    return succeeded(api->register_handler(&request));
  }();
  return is_registered;
}

}  // namespace tk::host::xla
