// What a handler needs of XLA's C interface (xla/ffi/api/c_api.h), so that building tfkit takes
// no TensorFlow. A test holds these against the installed header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tk::host::xla {

inline constexpr int kMajorVersion = 0;
inline constexpr int kMetadataExtension = 1;

// How most of its structs start.
#define TK_XLA_HEAD size_t struct_size = sizeof *this; const Extension* extension = nullptr;

struct Error;
struct Extension;

struct Version {
  TK_XLA_HEAD
  int major, minor;
};

struct Metadata {
  size_t struct_size;
  Version version;
  uint32_t traits;
};

struct Extension {
  size_t struct_size;
  int type;
  const Extension* next;
  Metadata* metadata;  // if that is its type
};

struct Text {
  const char* data;
  size_t size;
};

struct Buffer {
  TK_XLA_HEAD
  int dtype;
  void* data;
  int64_t rank;
  const int64_t* dims;
};

struct Buffers {
  TK_XLA_HEAD
  int64_t count;
  const int* types;
  const Buffer* const* items;
};

struct Attrs {
  TK_XLA_HEAD
  int64_t count;
  const int* types;
  const Text* const* names;
  const Text* const* values;  // tfkit's are strings
};

struct Frame {
  TK_XLA_HEAD
  const void* api;
  void* context;
  int stage;
  Buffers inputs, outputs;
  Attrs attrs;
};

struct NewError {
  TK_XLA_HEAD
  const char* message;
  int code;
};

struct NewHandler {
  TK_XLA_HEAD
  Text name, platform;
  void* earlier_stages[3];
  Error* (*execute)(Frame*);
  void* later_stages_and_traits[4];  // they differ by version, and are all zero
};

struct ThreadQuery {
  TK_XLA_HEAD
  void* context;
  int64_t* threads;
};

struct DeleteError {
  TK_XLA_HEAD
  Error* error;
};

struct Api {
  TK_XLA_HEAD
  Version version;
  const void* internal;
  Error* (*new_error)(NewError*);
  void* error_details;
  void (*delete_error)(DeleteError*);
  Error* (*register_handler)(NewHandler*);
  void* unused[8];
  Error* (*count_threads)(ThreadQuery*);
};

#undef TK_XLA_HEAD

}  // namespace tk::host::xla
