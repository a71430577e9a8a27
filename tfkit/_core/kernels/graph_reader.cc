// The only code tied to one TensorFlow build: it reads what the C API's shape functions can't.
// It is compiled on first need. Only C types and serialized protos cross its boundary.
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor.pb.h"
#include "tfkit/abi.h"

// A TF_ShapeInferenceContext is an InferenceContext. The result lasts until the next call.
extern "C" __attribute__((visibility("default"))) bool tfkit_read_from_graph(
    tensorflow::shape_inference::InferenceContext* context, const char* attr, int index,
    tk_string* found) {
  static thread_local std::string serialized;
  if (attr) {
    const tensorflow::AttrValue* value = context->GetAttr(attr);
    if (!value) return false;
    serialized = value->SerializeAsString();
  } else {
    // If it can fold this input, TensorFlow calls the shape function again.
    const tensorflow::Tensor* tensor = context->input_tensor(index);
    if (!tensor) return false;
    tensorflow::TensorProto proto;
    tensor->AsProtoField(&proto);
    serialized = proto.SerializeAsString();
  }
  *found = {serialized.data(), serialized.size()};
  return true;
}
