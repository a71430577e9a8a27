// Takes nodes back from TensorFlow's own Flex delegate. An old LiteRT finds that in an old
// TensorFlow and applies it first, which would bypass tfkit's choice of kernels.
#pragma once

#include "tfkit/host/litert/host.h"

namespace tk::host::lite {

// The execution plan can't be changed, so the delegate's node stays, and runs those it replaced.
class FlexTakeover {
 public:
  TK_COLD static void adopt(const Binder& binder, Runtime* runtime, Operation* node, Registration* op) {
    if (op->builtin_code != kDelegateOp || strcmp(op->custom_name, "TfLiteFlexDelegate")) return;
    auto group = std::make_unique<FlexTakeover>();
    const Ints* replaced = static_cast<DelegateParams*>(node->builtin_data)->nodes;
    for (int i = 0; i < replaced->size; i++) {
      Operation* member;
      Registration* member_op;
      if (runtime->GetNodeAndRegistration(runtime, replaced->data[i], &member, &member_op)) return;
      if (!binder.bind(runtime, member, member_op)) return;
      group->members_.push_back(*member);  // LiteRT may move the original, but keeps its parts
    }
    if (op->free) op->free(runtime, node->user_data);
    node->user_data = group.release();
    op->custom_name = "tfkit";
    op->profiling_string = nullptr;
    op->free = [](Runtime*, void* self) { delete static_cast<FlexTakeover*>(self); };
    op->prepare = prepare;
    op->invoke = invoke;
  }

 private:
  static constexpr int kDelegateOp = 51;

  struct DelegateParams {
    void* delegate;
    Ints* nodes;
  };

  // The planner knows nothing of the tensors between members, so none of them can be in its arena.
  static int prepare(Runtime* runtime, Operation* node) {
    for (Operation& member : static_cast<FlexTakeover*>(node->user_data)->members_) {
      for (int i = 0; i < member.outputs->size; i++) {
        if (member.outputs->data[i] < 0) continue;
        Tensor& tensor = runtime->tensors[member.outputs->data[i]];
        if (!is_handle(dtype_where(&DType::lite_runtime, tensor.type))) make_dynamic(tensor);
      }
      if (CustomNode::prepare(runtime, &member)) return 1;
    }
    return 0;
  }

  static int invoke(Runtime* runtime, Operation* node) {
    for (Operation& member : static_cast<FlexTakeover*>(node->user_data)->members_)
      if (CustomNode::invoke(runtime, &member)) return 1;
    return 0;
  }

  std::vector<Operation> members_;
};

inline void take_over_flex_nodes(Binder& binder) { binder.adopt = FlexTakeover::adopt; }

}  // namespace tk::host::lite
