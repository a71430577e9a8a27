// What a native kernel is compiled against. Nothing here needs Python, and the standard headers
// are light ones, because every edit of a kernel waits for them.
//
// The glue first defines, as true or false:
//   TK_KERNEL_CHECKED   indices are checked
//   TK_KERNEL_RESIZES   the kernel sizes outputs itself
//   TK_KERNEL_STRINGS   the kernel may make strings
//   TK_KERNEL_PARALLEL  the kernel has a prange
//   TK_KERNEL_AVX2      loops get a second form, for processors with AVX2
#ifndef TFKIT_DIALECT_H_
#define TFKIT_DIALECT_H_

#include "tfkit/dialect/arithmetic.h"
#include "tfkit/dialect/node.h"
#include "tfkit/dialect/parallel.h"
#include "tfkit/dialect/stop.h"
#include "tfkit/dialect/strings.h"
#include "tfkit/dialect/views.h"

#endif
