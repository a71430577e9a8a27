/* Runs a model of three floats through LiteRT's C API. It knows nothing of the op library. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>

typedef void* Handle;

/* The wheel has the library, but no headers. */
int LiteRtCreateEnvironment(int, const void*, Handle*);
int LiteRtCreateModelFromFile(Handle, const char*, Handle*);
int LiteRtCreateOptions(Handle*);
int LiteRtSetOptionsHardwareAccelerators(Handle, int);
int LiteRtCreateCompiledModel(Handle, Handle, Handle, Handle*);
int LiteRtGetModelSignature(Handle, size_t, Handle*);
int LiteRtGetSignatureInputTensorByIndex(Handle, size_t, Handle*);
int LiteRtGetRankedTensorType(Handle, void*);
int LiteRtCreateTensorBufferFromHostMemory(const void*, void*, size_t, void (*)(void*), Handle*);
int LiteRtRunCompiledModel(Handle, size_t, size_t, Handle*, size_t, Handle*);
void LiteRtDestroyCompiledModel(Handle);

#define CHECK(call) \
  if (call) return fprintf(stderr, "failed: %s\n", #call), 1

int main(int count, char** words) {
  static _Alignas(64) float x[64] = {0.5, 1, 2}, y[64], type[64];
  Handle environment, model, options, compiled, signature, tensor, input, output;
  CHECK(LiteRtCreateEnvironment(0, NULL, &environment));
  CHECK(LiteRtCreateModelFromFile(environment, words[1], &model));
  CHECK(LiteRtCreateOptions(&options));
  CHECK(LiteRtSetOptionsHardwareAccelerators(options, 1));
  CHECK(LiteRtGetModelSignature(model, 0, &signature));
  CHECK(LiteRtGetSignatureInputTensorByIndex(signature, 0, &tensor));
  CHECK(LiteRtGetRankedTensorType(tensor, type));
  CHECK(LiteRtCreateTensorBufferFromHostMemory(type, x, sizeof x, NULL, &input));
  CHECK(LiteRtCreateTensorBufferFromHostMemory(type, y, sizeof y, NULL, &output));
  for (int round = 0; round < 2; round++) {
    memset(y, 0, sizeof y);
    CHECK(LiteRtCreateCompiledModel(environment, model, options, &compiled));
    CHECK(LiteRtRunCompiledModel(compiled, 0, 1, &input, 1, &output));
    LiteRtDestroyCompiledModel(compiled);
  }
  printf("%f %f %f\n", y[0], y[1], y[2]);
  return 0;
}
