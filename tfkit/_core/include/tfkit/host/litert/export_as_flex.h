// Lets a standalone LiteRT library stand in for the Flex library. It is compiled as a source file.
//
// For a model with a Flex node, LiteRT looks for TF_AcquireFlexDelegate among the process's global
// symbols. So it finds this one only if the library was linked in, preloaded, or opened with
// RTLD_GLOBAL. On Android it does not look.
#if defined(__linux__) && !defined(__ANDROID__) && \
    (defined(__x86_64__) || defined(__AARCH64EL__) || defined(__ARMEL__))

#include <sys/mman.h>

#include <cstdio>
#include <cstring>

#include "tfkit/host/litert/abi.h"

extern "C" void* tflite_plugin_create_delegate(const char* const*, const char* const*, size_t,
                                               void (*)(const char*));

namespace tk::exported {

using host::lite::Delegate;
using host::lite::Runtime;

// A function that returns at once, after the mark that branch protection wants.
#if defined(__x86_64__)
static const uint8_t kEmptyFunction[] = {0xf3, 0x0f, 0x1e, 0xfa, 0xc3};  // endbr64; ret
#elif defined(__AARCH64EL__)
static const uint32_t kEmptyFunction[] = {0xd503245f, 0xd65f03c0};  // bti c; ret
#else
static const uint32_t kEmptyFunction[] = {0xe12fff1e};  // bx lr
#endif
static_assert(sizeof kEmptyFunction <= sizeof(Delegate::data));

static Delegate* plugin;  // it keeps nothing about a model, so all of them share it

// LiteRT expects a std::unique_ptr: two words, a delegate and the function that deletes it.
// libstdc++ and libc++ put those in opposite orders, and nothing tells which one the caller has.
// So both words are one address, of a delegate that is also an empty function: the code is in its
// first field, `data`, which is its owner's to use and which LiteRT never reads.
static void* make_callable_delegate() {
  plugin = static_cast<Delegate*>(tflite_plugin_create_delegate(nullptr, nullptr, 0, nullptr));
  void* page =
      mmap(nullptr, sizeof(Delegate), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!plugin || page == MAP_FAILED) return nullptr;
  Delegate* delegate = static_cast<Delegate*>(memcpy(page, plugin, sizeof(Delegate)));
  delegate->prepare = [](Runtime* runtime, Delegate*) { return plugin->prepare(runtime, plugin); };
  char* code = static_cast<char*>(memcpy(page, kEmptyFunction, sizeof kEmptyFunction));
  __builtin___clear_cache(code, code + sizeof kEmptyFunction);
  if (!mprotect(page, sizeof(Delegate), PROT_READ | PROT_EXEC)) return page;
  fputs("This op library can't stand in for Flex, since the process may not make memory "
        "executable. Pass it to the interpreter as a delegate.\n", stderr);
  return nullptr;
}

struct OwnedDelegate {
  void *first, *second;
  ~OwnedDelegate() {}  // so that it is returned through memory, as a std::unique_ptr is
};

__attribute__((visibility("default"))) OwnedDelegate acquire() __asm__("TF_AcquireFlexDelegate");

OwnedDelegate acquire() {
  static void* const delegate = make_callable_delegate();
  return {delegate, delegate};
}

}  // namespace tk::exported

#endif
