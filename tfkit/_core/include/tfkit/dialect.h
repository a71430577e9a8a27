// What a native kernel is compiled against. Nothing here needs Python, and the standard headers
// are light ones, because every edit of a cell waits for them.
//
// The glue first defines, as true or false:
//   TK_CELL_CHECKED   indices are checked
//   TK_CELL_RESIZES   the cell sizes outputs itself
//   TK_CELL_STRINGS   the cell may make strings
#ifndef TFKIT_CELL_H_
#define TFKIT_CELL_H_

#include "tfkit/dialect/arithmetic.h"
#include "tfkit/dialect/node.h"
#include "tfkit/dialect/strings.h"
#include "tfkit/dialect/views.h"

#endif
