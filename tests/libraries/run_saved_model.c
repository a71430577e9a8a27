/* Usage: run_saved_model LIBTENSORFLOW LIBRARY MODEL INPUT_NODE OUTPUT_NODE
 * Prints the output for (1, 1, 1). */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

/* Linking against the wheel's library takes far longer than looking its functions up. */
static void* tensorflow;
#define TF(name) ((__typeof__(&TF_##name))dlsym(tensorflow, "TF_" #name))

static void check(TF_Status* status) {
  if (TF(GetCode)(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF(Message)(status));
  exit(1);
}

int main(int count, char** words) {
  if (count != 6 || !(tensorflow = dlopen(words[1], RTLD_LAZY))) return 2;
  TF_Status* status = TF(NewStatus)();
  TF(LoadLibrary)(words[2], status);
  check(status);
  TF_Graph* graph = TF(NewGraph)();
  const char* tag = "serve";
  TF_Session* session = TF(LoadSessionFromSavedModel)(TF(NewSessionOptions)(), NULL, words[3], &tag, 1,
                                                     graph, NULL, status);
  check(status);

  const float ones[] = {1, 1, 1};
  const int64_t size = 3;
  TF_Tensor *x = TF(AllocateTensor)(TF_FLOAT, &size, 1, sizeof ones), *y = NULL;
  memcpy(TF(TensorData)(x), ones, sizeof ones);
  const TF_Output input = {TF(GraphOperationByName)(graph, words[4]), 0};
  const TF_Output output = {TF(GraphOperationByName)(graph, words[5]), 0};
  TF(SessionRun)(session, NULL, &input, &x, 1, &output, &y, 1, NULL, 0, NULL, status);
  check(status);
  for (int i = 0; i < TF(Dim)(y, 0); i++) printf("%g\n", ((float*)TF(TensorData)(y))[i]);
  TF(DeleteSession)(session, status);
  return 0;
}
