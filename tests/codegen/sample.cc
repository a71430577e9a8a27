// Calls generated wrappers, and prints one line for each call: a label, then "error" and the
// status, or "ok" and each result as a TensorProto in hex.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "absl/strings/escaping.h"
#include "sample_ops.cc"  // in one unit, so that TensorFlow's headers are parsed once
#include "sample_spec.h"
#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api_unified_experimental_internal.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

namespace tf = tensorflow;
namespace ops = tfkit::ops;
using Handle = tf::AbstractTensorHandle;
using Handles = std::vector<Handle*>;
using Shape = tf::PartialTensorShape;

static TF_Status* const status = TF_NewStatus();

static void Require(const absl::Status& result = absl::OkStatus()) {
  if (result.ok() && TF_GetCode(status) == TF_OK) return;
  std::fprintf(stderr, "%s %s\n", result.ToString().c_str(), TF_Message(status));
  std::exit(1);
}

template <typename T>
static tf::Tensor Make(const std::vector<T>& values, const tf::TensorShape& shape) {
  tf::Tensor tensor(tf::DataTypeToEnum<T>::value, shape);
  std::copy(values.begin(), values.end(), static_cast<T*>(tensor.data()));
  return tensor;
}

static Handle* Wrap(const tf::Tensor& tensor) {
  absl::Status result;
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tf::TF_TensorFromTensor(tensor, &result), status);
  Require(result);
  return tf::unwrap(TF_CreateAbstractTensorFromEagerTensor(handle, status));
}

template <typename T>
static Handle* Vector(const std::vector<T>& values) {
  return Wrap(Make(values, {static_cast<int64_t>(values.size())}));
}

template <typename T>
static Handle* Scalar(T value) {
  return Wrap(Make<T>({value}, {}));
}

// Runs `call` with room for `count` results.
template <typename Call>
static void Show(const char* label, int count, Call call) {
  Handles results(count);
  const absl::Status result = call(absl::MakeSpan(results));
  std::printf("%s\t%s", label, result.ok() ? "ok" : "error");
  if (!result.ok()) std::printf("\t%s", absl::CEscape(result.ToString()).c_str());
  for (int i = 0; result.ok() && i < count; ++i) {
    TFE_TensorHandle* eager = TF_AbstractTensorGetEagerTensor(tf::wrap(results[i]), status);
    TF_Tensor* resolved = TFE_TensorHandleResolve(eager, status);
    Require();
    tf::TensorProto proto;
    tf::TensorFromInterface(resolved->tensor).AsProtoField(&proto);
    std::printf("\t%s", absl::BytesToHexString(proto.SerializeAsString()).c_str());
  }
  std::printf("\n");
  std::fflush(stdout);
}

#define SHOW(label, count, ...) Show(label, count, [&](auto out) { return __VA_ARGS__; })

// EchoAttrs returns its own NodeDef, which shows exactly what a wrapper passed.
static void RegisterEcho() {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("EchoAttrs");
  for (const char* attr : kEchoAttrs) TF_OpDefinitionBuilderAddAttr(op, attr);
  TF_OpDefinitionBuilderAddOutput(op, "node: uint8");
  TF_RegisterOpDefinition(op, status);
  auto create = [](TF_OpKernelConstruction* context) -> void* {
    return TF_OpKernelConstruction_GetNodeDef(context, status);
  };
  auto compute = [](void* state, TF_OpKernelContext* context) {
    const auto* node = static_cast<TF_Buffer*>(state);
    const int64_t size = node->length;
    TF_Tensor* output = TF_AllocateOutput(context, 0, TF_UINT8, &size, 1, size, status);
    std::memcpy(TF_TensorData(output), node->data, size);
    TF_DeleteTensor(output);
  };
  TF_RegisterKernelBuilder("EchoAttrs",
                           TF_NewKernelBuilder("EchoAttrs", "CPU", create, compute, nullptr), status);
  Require();
}

static TF_ExecutionContext* Trace(const char* name, Handle** x) {
  TF_ExecutionContext* trace = TF_CreateFunction(name, status);
  *x = tf::unwrap(TF_AddFunctionParameter(trace, TF_FLOAT, {-1, nullptr}, status));
  Require();
  return trace;
}

static void Register(TF_ExecutionContext* eager, TF_ExecutionContext* trace, Handle* y) {
  TF_OutputList* outputs = TF_NewOutputList();
  TF_OutputListPushBack(outputs, tf::wrap(y), status);
  TF_AbstractFunction* function = TF_FinalizeFunction(trace, outputs, status);
  Require();
  TF_ExecutionContextRegisterFunction(eager, function, status);
  Require();
}

// Defines the functions "negate" and "stack_twice" by tracing wrappers.
static void DefineFunctions(TF_ExecutionContext* eager) {
  Handle *x, *y, *parts[2];
  TF_ExecutionContext* trace = Trace("negate", &x);
  Require(ops::Neg(tf::unwrap(trace), x, &y));
  Register(eager, trace, y);

  trace = Trace("stack_twice", &x);
  Require(ops::Pack(tf::unwrap(trace), {x, x}, &y, 0, "named"));
  Require(ops::Unpack(tf::unwrap(trace), y, parts, 2));
  Require(ops::Pack(tf::unwrap(trace), parts, &y, 1));
  Register(eager, trace, y);
}

static void CallTensorFlowOps(tf::AbstractContext* ctx) {
  Handle* x = Vector<float>({1, -2, 3});
  Handle* y = Vector<float>({4, 5, 6});
  Handle* matrix = Wrap(Make<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
  Handle* column = Wrap(Make<float>({1, 2}, {1, 2, 1}));
  Handle* word = Scalar<tf::tstring>("ab");
  Handle* one = Scalar<int32_t>(1);

  SHOW("bool", 1, ops::MatMul(ctx, matrix, matrix, &out[0], false, true));
  SHOW("float", 1, ops::LeakyRelu(ctx, x, &out[0], 0.3f));
  SHOW("float default", 1, ops::LeakyRelu(ctx, x, &out[0]));
  SHOW("type", 1, ops::Cast(ctx, x, &out[0], tf::DT_INT64));
  SHOW("int, list input", 1, ops::Pack(ctx, {x, y}, &out[0], 1));
  SHOW("list output", 2, ops::Unpack(ctx, matrix, out, 2));
  SHOW("list(int)", 1, ops::Squeeze(ctx, column, &out[0], {2}));
  SHOW("list(float)", 1, ops::Bucketize(ctx, x, &out[0], {0.f, 2.f}));
  SHOW("string", 1, ops::StringJoin(ctx, {word, word}, &out[0], 2, absl::string_view("\0+", 2)));
  SHOW("keyword", 1, ops::StringFormat(ctx, {x, one}, &out[0], "%s and %s"));
  SHOW("shape", 1, ops::EnsureShape(ctx, matrix, &out[0], Shape({-1, 3})));
  SHOW("tensor", 1, ops::Const(ctx, &out[0], Make<double>({0.1, 7}, {2}), tf::DT_DOUBLE));
  SHOW("several outputs", 2, ops::TopKV2(ctx, x, Scalar<int32_t>(2), &out[0], &out[1]));
  SHOW("mixed list", 2, ops::IdentityN(ctx, {x, word}, out));
  SHOW("list after a list", 1,
       ops::DynamicStitch(ctx, {Vector<int32_t>({0, 2, 4}), Vector<int32_t>({1, 3, 5})}, {x, y},
                          &out[0]));
  SHOW("lists among outputs", 6,
       ops::SparseSplit(ctx, Scalar<int64_t>(0), Wrap(Make<int64_t>({0, 1, 3}, {3, 1})), x,
                        Vector<int64_t>({4}), out.subspan(0, 2), out.subspan(2, 2),
                        out.subspan(4, 2), 2));
  SHOW("empty list", 1, [&] {
    Handle* encoded;
    Require(ops::RaggedTensorToVariant(ctx, {}, x, &encoded, false));
    return ops::RaggedTensorFromVariant(ctx, encoded, {}, &out[0], 0, 0, tf::DT_FLOAT);
  }());
  SHOW("func", 1, ops::PartitionedCall(ctx, {x}, out, {tf::DT_FLOAT}, "stack_twice"));
  SHOW("list(func)", 1, ops::Case(ctx, one, {x}, out, {tf::DT_FLOAT}, {"stack_twice", "negate"}));
  SHOW("no outputs", 0, ((void)out, ops::NoOp(ctx)));

  SHOW("short span", 1, ops::Unpack(ctx, matrix, out, 2));
  SHOW("long span", 3, ops::IdentityN(ctx, {x, y}, out));
  SHOW("kernel error", 1, ops::EnsureShape(ctx, matrix, &out[0], Shape({5})));

  Handle* parameter;
  tf::AbstractContext* trace = tf::unwrap(Trace("constant", &parameter));
  SHOW("traced tensor", 1, ops::Const(trace, &out[0], Make<float>({1}, {}), tf::DT_FLOAT));

  SHOW("echo defaults", 1, ops::EchoAttrs(ctx, &out[0]));
  SHOW("echo values", 1,
       ops::EchoAttrs(ctx, &out[0], "x", int64_t{1} << 40, 2.5f, false, tf::DT_BOOL, Shape(),
                      Make<int32_t>({7}, {}), "negate", {"p", ""}, {0}, {-1.f}, {false, true},
                      {tf::DT_STRING}, {Shape({4})}, {Make<float>({}, {0})}, {"negate"}));
}

int main(int argc, char** argv) {
  RegisterEcho();
  TF_ExecutionContext* eager = TF_NewEagerExecutionContext(TFE_NewContextOptions(), status);
  Require();
  tf::AbstractContext* ctx = tf::unwrap(eager);
  if (argc > 1) {
    TF_LoadLibrary(argv[1], status);
    Require();
    SHOW("default", 1, ops::WrappedOnePole(ctx, Vector<float>({1, 0, 2}), &out[0]));
    SHOW("given", 1, ops::WrappedOnePole(ctx, Vector<double>({1, 0, 2}), &out[0], 0.9f));
    SHOW("refused", 1, ops::WrappedOnePole(ctx, Vector<float>({1}), &out[0], 2.f));
  } else {
    TF_SetTracingImplementation("graphdef", status);
    DefineFunctions(eager);
    CallTensorFlowOps(ctx);
  }
}
