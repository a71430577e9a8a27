// Evaluates a shape rule, on whole shapes at run time and on partial ones while tracing.
//
// A program comes from ShapeRule.compile: the number of symbols; each symbol's Scope; then, for
// each input and output, a number of steps and that many (Step, operand) pairs in postfix order.
// Its texts are the symbols' names, and then each group as the user wrote it.
#pragma once

#include "tfkit/host/op_def.h"

namespace tk::host {

struct ShapeRule {
  std::vector<int64_t> program;  // empty where the op has no rule
  std::vector<std::string> texts;
};

class RuleEvaluation {
 public:
  RuleEvaluation(const OpDef& op, const ShapeRule& rule, tk_context& context, Arena& arena)
      : op_(op), rule_(rule), context_(context), arena_(arena), symbols_(rule.program[0]),
        scopes_(rule.program.data() + 1) {}

  // Checks the context's inputs, and sets the rank and shape of each of `outputs`.
  void apply(tk_tensor* outputs) {
    bool per_element = false;
    for (int s = 0; s < symbols_; s++) per_element |= scopes_[s] == kPerElement;
    const size_t count = symbols_ * size_t(per_element ? std::max(context_.num_inputs, 1) : 1);
    bindings_ = arena_.make<Binding>(count);
    for (size_t i = 0; i < count; i++) bindings_[i].state = kUnbound;
    steps_ = scopes_ + symbols_;
    for (group_ = 0; group_ < op_.inputs.count; next_group()) {
      const int first = context_.input_starts[group_], end = context_.input_starts[group_ + 1];
      for (index_ = first; index_ < end; index_++) bind_input(context_.inputs[index_], index_ - first);
    }
    for (int k = 0; k < op_.outputs.count; k++, next_group()) {
      const int first = context_.output_starts[k], end = context_.output_starts[k + 1];
      for (index_ = first; index_ < end; index_++) evaluate_output(outputs[index_], index_ - first);
    }
  }

 private:
  enum Scope { kShared, kPerElement, kAttr };
  enum Step { kUnknown, kSize, kDim, kRun, kBroadcastRun, kOperator };
  // kOpaque is a broadcast that took in an unknown rank, so its result can't be known.
  enum State { kUnbound, kExact, kBroadcast, kOpaque };
  struct Binding {
    State state;
    int rank;
    const int64_t* dims;
  };

  void next_group() { steps_ += 1 + 2 * steps_[0], group_++; }
  int64_t step(int i) const { return steps_[1 + 2 * i]; }
  int64_t operand(int i) const { return steps_[2 + 2 * i]; }

  Binding& binding(int symbol, int element) {
    Binding& found = bindings_[symbol + (scopes_[symbol] == kPerElement ? element * symbols_ : 0)];
    if (scopes_[symbol] == kAttr && found.state == kUnbound) bind_attr(symbol, found);
    return found;
  }

  __attribute__((noinline)) void bind_attr(int symbol, Binding& to) {
    const char* name = rule_.texts[symbol].c_str();
    const tk_attr* attr = context_.attr(&context_, name);
    if (!attr) return;
    if (attr->tensors) {
      if (attr->tensors->rank >= 0) to = {kExact, attr->tensors->rank, attr->tensors->shape};
      return;
    }
    if (attr->is_list && (attr->count > TK_MAX_RANK || element_count(attr->count, attr->ints) < 0))
      raise(TK_REFUSED, "attr '%s' is a shape in the shape rule, but is not a valid one", name);
    to = {kExact, static_cast<int>(attr->count), attr->ints};
  }

  void bind_input(const tk_tensor& input, int element) {
    const int items = steps_[0];
    int run = -1;
    for (int i = 0; i < items; i++)
      if (step(i) >= kRun) run = i;
    if (input.rank < 0) {
      if (run < 0 || step(run) != kBroadcastRun) return;
      Binding& bound = binding(operand(run), element);
      if (bound.state != kExact) bound.state = kOpaque;
      return;
    }
    if (run < 0 ? input.rank != items : input.rank < items - 1) wrong_rank(items, run >= 0);
    const int64_t* dims = input.shape;
    for (int i = 0; i < items; i++) {
      const int rank = i == run ? input.rank - items + 1 : 1;
      if (step(i) == kSize && *dims != operand(i) && *dims != -1) mismatch("");
      if (step(i) >= kDim) {
        Binding& bound = binding(operand(i), element);
        const Binding given{step(i) == kBroadcastRun ? kBroadcast : kExact, rank, dims};
        if (bound.state == kUnbound || (bound.state == kOpaque && given.state == kExact)) bound = given;
        else if (bound.state != kOpaque && !merge(bound, given)) clash(i, bound);
      }
      dims += rank;
    }
  }

  // A side that broadcasts may be shorter than the other, and may have 1 where the other doesn't.
  __attribute__((noinline)) bool merge(Binding& a, const Binding& b) {
    const bool a_yields = a.state == kBroadcast, b_yields = b.state == kBroadcast;
    if ((a.rank < b.rank && !a_yields) || (b.rank < a.rank && !b_yields)) return false;
    const int rank = std::max(a.rank, b.rank);
    int64_t* dims = arena_.make<int64_t>(rank);
    for (int k = 1; k <= rank; k++) {
      const int64_t x = k <= a.rank ? a.dims[a.rank - k] : 1, y = k <= b.rank ? b.dims[b.rank - k] : 1;
      if (x == y || (b_yields && y == 1)) dims[rank - k] = x;
      else if (a_yields && x == 1) dims[rank - k] = y;
      else if (x == -1 || y == -1) dims[rank - k] = x == -1 ? y : x;
      else return false;
    }
    a = {a_yields && b_yields ? kBroadcast : kExact, rank, dims};
    return true;
  }

  void evaluate_output(tk_tensor& output, int element) {
    // Values that may be negative on the way need their own mark for "unknown".
    constexpr int64_t kNone = INT64_MIN;
    int64_t stack[3 * TK_MAX_RANK + 64];
    int top = 0;
    for (int i = 0; i < steps_[0]; i++) {
      if (step(i) == kOperator) {
        const int64_t right = stack[--top];
        int64_t& left = stack[top - 1];
        left = left == kNone || right == kNone ? kNone : calculate(operand(i), left, right);
      } else if (step(i) < kDim) {
        stack[top++] = step(i) == kSize ? operand(i) : kNone;
      } else {
        const Binding& bound = binding(operand(i), element);
        if (bound.state == kUnbound || bound.state == kOpaque) {
          if (step(i) != kDim) return;
          stack[top++] = kNone;
          continue;
        }
        if (top + bound.rank > 2 * TK_MAX_RANK + 64) bad_output("is above the rank limit");
        const bool is_number = step(i) == kDim && scopes_[operand(i)] == kAttr;
        for (int k = 0; k < bound.rank; k++)
          stack[top++] = bound.dims[k] == -1 && !is_number ? kNone : bound.dims[k];
      }
    }
    if (top > TK_MAX_RANK) bad_output("is above the rank limit");
    int64_t* shape = arena_.make<int64_t>(top);
    for (int k = 0; k < top; k++) {
      if (stack[k] < 0 && stack[k] != kNone) bad_output("has a negative size");
      shape[k] = stack[k] == kNone ? -1 : stack[k];
    }
    output.rank = top;
    output.shape = shape;
  }

  __attribute__((noinline)) int64_t calculate(int64_t operation, int64_t a, int64_t b) {
    int64_t result;
    if (operation == '/') {
      if (!b) bad_output("divides by zero");
      return a / b - (a % b != 0 && (a < 0) != (b < 0));
    }
    if (operation == '+'   ? __builtin_add_overflow(a, b, &result)
        : operation == '-' ? __builtin_sub_overflow(a, b, &result)
                           : __builtin_mul_overflow(a, b, &result))
      bad_output("overflows");
    return result;
  }

  const char* group_text() const { return rule_.texts[symbols_ + group_].c_str(); }

  [[noreturn]] TK_COLD void mismatch(const char* detail) const {
    const tk_tensor& input = context_.inputs[index_];
    raise(TK_REFUSED, "%s has shape %s, but the shape rule expects %s%s",
          tensor_name("input", op_.inputs, context_.input_starts, index_).c_str(),
          shape_text(input.rank, input.shape).c_str(), group_text(), detail);
  }

  [[noreturn]] TK_COLD void wrong_rank(int items, bool has_run) const {
    char detail[48];
    snprintf(detail, sizeof detail, ", of rank %d%s", items - has_run, has_run ? " or more" : "");
    mismatch(detail);
  }

  [[noreturn]] TK_COLD void clash(int i, const Binding& bound) const {
    std::string value = shape_text(bound.rank, bound.dims);
    if (step(i) == kDim) value = value.substr(1, value.size() - 3);
    mismatch((", where " + rule_.texts[operand(i)] + " = " + value).c_str());
  }

  [[noreturn]] TK_COLD void bad_output(const char* problem) const {
    std::string shapes;
    for (int i = 0; i < std::min(context_.num_inputs, 8); i++)
      shapes.append(" ").append(shape_text(context_.inputs[i].rank, context_.inputs[i].shape));
    raise(TK_REFUSED, "the shape %s of %s %s with these attrs%s%s", group_text(),
          tensor_name("output", op_.outputs, context_.output_starts, index_).c_str(), problem,
          shapes.empty() ? "" : " and inputs of shape", shapes.c_str());
  }

  const OpDef& op_;
  const ShapeRule& rule_;
  tk_context& context_;
  Arena& arena_;
  const int symbols_;
  const int64_t* const scopes_;
  const int64_t* steps_ = nullptr;
  Binding* bindings_ = nullptr;
  int group_ = 0, index_ = 0;
};

}  // namespace tk::host
