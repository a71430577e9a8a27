"""The CMakeLists.txt, the C header and the README of an exported source folder."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tfkit._libraries.needs import Contents
from tfkit._native.compilation import ARITHMETIC_FLAGS

HEADER = "tfkit_ops.h"

_CMAKE = """\
cmake_minimum_required(VERSION 3.16)
project(tfkit_ops LANGUAGES CXX)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  option(BUILD_SHARED_LIBS "Build a shared library, not a static one" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
endif()

add_library(tfkit_ops
  {units})
set_target_properties(tfkit_ops PROPERTIES
  CXX_STANDARD 17
  CXX_STANDARD_REQUIRED ON
  CXX_EXTENSIONS OFF
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  POSITION_INDEPENDENT_CODE ON)
target_include_directories(tfkit_ops PUBLIC . PRIVATE src src/third_party)
target_compile_definitions(tfkit_ops PRIVATE TK_EXPORTED)

# The kernels' results depend on these. Keep them, and exceptions, in any other build system.
target_compile_options(tfkit_ops PRIVATE
  -fexceptions -fno-fast-math
  {arithmetic})
{users}
find_package(Threads REQUIRED)
target_link_libraries(tfkit_ops PRIVATE Threads::Threads ${{CMAKE_DL_LIBS}})

if(NOT APPLE)
  target_compile_options(tfkit_ops PRIVATE -ffunction-sections -fdata-sections)
  # Nodes call into the library, so it must not be unloaded. Android needs 16 KB pages.
  target_link_options(tfkit_ops PRIVATE
    -Wl,--gc-sections,-z,nodelete,-z,max-page-size=16384 $<$<CONFIG:Release>:-s>)
endif()
"""
_C_HEADER = """\
/* The C interface of the library in this folder. */
#ifndef TFKIT_OPS_H_
#define TFKIT_OPS_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}

#ifdef __cplusplus
}}
#endif

#endif
"""
_DECLARATIONS = {
    "litert": """\
struct TfLiteDelegate;

/* A delegate that gives a model's custom and Flex nodes their kernels, or NULL if memory is short.
 * Add it before any other delegate. It has no options: pass NULL, NULL, 0, NULL. */
struct TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys,
                                                     const char* const* values, size_t count,
                                                     void (*report_error)(const char*));

/* Call this after the last interpreter that uses the delegate has been deleted. */
void tflite_plugin_destroy_delegate(struct TfLiteDelegate* delegate);""",
    "tensorflow": """\
/* Registers the ops with the TensorFlow in this process. Loading the shared library does that; call
 * this if you link the static one. A second call does nothing. */
void tfkit_register_ops(void);""",
}
_README = """\
# Op kernels for {title}

This folder was written by `tfkit.export_source`. It needs CMake and a C++17 compiler, GCC or Clang.
Exporting to it again replaces `src` and the three files beside it.

{ops}

## Build

```sh
cmake -S . -B build && cmake --build build    # build/libtfkit_ops.so
```

Add `-DBUILD_SHARED_LIBS=OFF` for a static library. In a CMake project, use `add_subdirectory` and
link `tfkit_ops`. A program can hold one such static library, so export all of its ops together.

## Use

{use}"""
_USES = {
    "litert": """\
```c
#include "tfkit_ops.h"

TfLiteDelegate* ops = tflite_plugin_create_delegate(NULL, NULL, 0, NULL);
TfLiteInterpreterOptionsAddDelegate(options, ops);
```

In Python: `Interpreter(path, experimental_delegates=[load_delegate("build/libtfkit_ops.so")])`.

On Linux the library also stands in for the Flex library, so a program needs no change to run a
model that has a Flex node: start it with `LD_PRELOAD` set to the library's path. With the static
library, link with `-rdynamic -Wl,-u,TF_AcquireFlexDelegate`.

## Android and iOS

**These steps are untested.** They follow LiteRT's source; no phone or SDK was used.

- **Android.** Build with the NDK's CMake toolchain. With TensorFlow Lite or LiteRT 1.x, implement
  `org.tensorflow.lite.Delegate`, have its `getNativeHandle()` return the delegate's address through
  JNI, and pass it to `Interpreter.Options.addDelegate`. LiteRT 2.x has no `Delegate` in Java or
  Kotlin: call the C API as above from your own JNI code. Google Play services takes no delegate.
- **iOS.** Build the static library with `-DCMAKE_SYSTEM_NAME=iOS -DBUILD_SHARED_LIBS=OFF`, and put
  `tfkit_ops.h` in the bridging header. With the TensorFlowLiteSwift pod, adopt `Delegate` in a
  class whose `cDelegate` is the delegate, and pass it to `Interpreter`. LiteRT's newer Swift
  package has no interpreter and takes no delegate.
""",
    "tensorflow": """\
Call `tf.load_op_library("build/libtfkit_ops.so")`, or `TF_LoadLibrary` from C, before loading the
model. With the static library, call `tfkit_register_ops()` from `tfkit_ops.h` instead.
""",
}


def cmake_lists(units: Sequence[str], users_flags: Sequence[str]) -> str:
    """Of the user's flags, those that define a macro or name a library hold on other machines."""
    flags = re.sub(r"\0(-[DUl])\0", "\0\\1", "\0".join(["", *users_flags])).split("\0")
    users = ""
    for command, starts in (("compile_options", ("-D", "-U")), ("link_libraries", ("-l",))):
        if chosen := [f"[==[{flag}]==]" for flag in flags if flag.startswith(starts)]:
            users += f"target_{command}(tfkit_ops PRIVATE {' '.join(chosen)})\n"
    arithmetic = " ".join(ARITHMETIC_FLAGS)
    return _CMAKE.format(units="\n  ".join(units), arithmetic=arithmetic, users=users)


def c_header(runtime: str) -> str:
    return _C_HEADER.format(declarations=_DECLARATIONS[runtime])


def readme(contents: Contents) -> str:
    ops = [
        f"- `{export.name}`"
        + "".join(f", {attr}: {' or '.join(sorted(d))}" for attr, d in export.dtypes.items())
        for export in contents.exports
    ]
    title = "LiteRT" if contents.runtime == "litert" else "TensorFlow"
    return _README.format(title=title, ops="\n".join(ops), use=_USES[contents.runtime])
