// An op's TensorFlow shape function.
#pragma once

#include "tfkit/host/context.h"
#include "tfkit/host/tensorflow/api.h"

namespace tk::host::tf {

// The C API can read neither int attrs nor constant inputs. Where this is set, it returns the
// serialized AttrValue of `attr` (or, for NULL, the TensorProto of input `index`), or false.
inline bool (*read_from_graph)(P context, const char* attr, int index, tk_string* found) = nullptr;

class GraphShapeQuery final : public ShapeQuery {
 public:
  GraphShapeQuery(const Definition& definition, P context, P status)
      : definition_(definition), attrs_(definition.op), context_(context), status_(status) {}

  void run() {
    const OpDef& op = definition_.op;
    num_inputs = ShapeInferenceContextNumInputs(context_);
    attrs_.infer_length(op.inputs, num_inputs);
    if (!(input_starts = starts(op.inputs)) || !(output_starts = starts(op.outputs))) return;
    num_outputs = output_starts[op.outputs.count];
    tk_tensor* shapes = arena_.make<tk_tensor>(num_inputs);
    for (int index = 0; index < num_inputs; index++) shapes[index] = input_shape(index);
    inputs = shapes;
    infer(definition_);
    for (int index = 0; index < num_outputs; index++) set_output_shape(index, outputs[index]);
  }

 private:
  const int32_t* starts(const Args& args) {
    for (int k = 0; k < args.count; k++)
      if (int index = args.items[k].length_attr; index >= 0 && !attrs_.has(index)) read_attr(index);
    return attrs_.starts(args);
  }

  bool read(const char* attr, int index, Bytes* kept) {
    tk_string found;
    if (!read_from_graph || !read_from_graph(context_, attr, index, &found)) return false;
    *kept = Bytes(arena_.copy(found.data, found.size), found.size);
    return true;
  }

  bool read_attr(int index) {
    const AttrDef& def = definition_.op.attrs[index];
    if (def.kind == TK_ATTR_TYPE && !def.is_list) {
      int dtype = 0;
      ShapeInferenceContext_GetAttrType(context_, def.name, &dtype, Owned(NewStatus(), DeleteStatus));
      const int64_t value = dtype;
      if (dtype) attrs_.set_ints(index, &value, 1);
      return dtype;
    }
    Bytes value;
    if (!read(def.name, 0, &value)) return false;
    attrs_.set(index, value);
    return true;
  }

  const tk_attr* find_attr(const char* name) override {
    const int index = definition_.op.attr_index(name);
    if (index < 0) return nullptr;
    // A list(type) whose length was worked out from the inputs has no dtypes yet.
    const bool known = attrs_.has(index) && !attrs_[index].is_list;
    return known || read_attr(index) ? &attrs_[index] : nullptr;
  }

  const tk_tensor* value(int index) override {
    Bytes proto;
    if (!read(nullptr, index, &proto)) return nullptr;
    return new (arena_.make<tk_tensor>(1)) tk_tensor(decode_tensor(proto, arena_));
  }

  tk_tensor input_shape(int index) {
    Owned shape(NewShapeHandle(), DeleteShapeHandle), dim(NewDimensionHandle(), DeleteDimensionHandle);
    ShapeInferenceContextGetInput(context_, index, shape, status_);
    tf::check(status_);
    const int rank = ShapeInferenceContextRank(context_, shape);
    if (rank > TK_MAX_RANK) raise(TK_REFUSED, "input %d has a rank above %d", index, TK_MAX_RANK);
    int64_t* dims = arena_.make<int64_t>(std::max(rank, 0));
    for (int k = 0; k < rank; k++) {
      ShapeInferenceContextDim(context_, shape, k, dim);
      dims[k] = DimensionHandleValue(dim);
    }
    return {nullptr, dims, element_count(rank, dims), rank, 0};
  }

  // There is no MakeShape, but vectors concatenate, and a size of -1 is unknown.
  void set_output_shape(int index, const tk_tensor& known) {
    if (known.rank < 0) return;
    int64_t sizes[TK_MAX_RANK];
    for (int k = 0; k < known.rank; k++) sizes[k] = std::max<int64_t>(known.shape[k], 1);
    if (element_count(known.rank, sizes) < 0)  // TensorFlow aborts on such a shape
      raise(TK_REFUSED, "the shape %s is too large", shape_text(known.rank, known.shape).c_str());
    Owned shape(ShapeInferenceContextScalar(context_), DeleteShapeHandle);
    for (int k = 0; k < known.rank; k++) {
      Owned next(ShapeInferenceContextVectorFromSize(context_, known.shape[k]), DeleteShapeHandle);
      ShapeInferenceContextConcatenateShapes(context_, shape, next, shape, status_);
    }
    ShapeInferenceContextSetOutput(context_, index, shape, status_);
    tf::check(status_);
  }

  const Definition& definition_;
  Attrs attrs_;
  P context_, status_;
};

TK_COLD inline void infer_shapes(const Slot& slot, P context, P status) {
  ShapeInferenceContextSetUnknownShape(context, status);
  const auto definition = slot.load();
  const auto& kernels = definition->kernels;
  if (definition->rule.program.empty() &&
      std::none_of(kernels.begin(), kernels.end(), [](auto* k) { return k->infer_shapes; }))
    return;
  Failure failure;
  TK_GUARD(failure, GraphShapeQuery(*definition, context, status).run())
  // Where the kernel can't be asked, unknown shapes are the sound answer.
  if (failure.code && failure.code != TK_UNAVAILABLE && failure.code != TK_CANCELLED)
    SetStatus(status, TK_REFUSED, (definition->op.name + (": " + failure.message)).c_str());
}

}  // namespace tk::host::tf
