/* The loops of a strided copy, and ways to rearrange them. Nothing here touches the data. */
#ifndef WEIR_SHIMS_AOTI_WALK_H
#define WEIR_SHIMS_AOTI_WALK_H

#include "weir/device.h"

typedef enum side { DST, SRC } side;

typedef struct axis {
  size_t size;
  size_t step[2]; /* in bytes, for each side */
  size_t index;   /* walk_next's; 0 when no loop is running */
} axis;

typedef struct walk {
  char *at[2];
  axis *axes; /* innermost first */
  size_t rank;
} walk;

/* Orders the axes as DST is in memory, and merges those that run on into each other. */
void walk_simplify(walk *loops);

/* Moves on along the axes from `first`. At the end it gives false, and is back at the start. */
bool walk_next(walk *loops, size_t first);

/* The bytes from the start of a side's first element to the end of its last. */
size_t walk_span(const walk *loops, side which, size_t item);

/* A detour takes a side through a buffer, in which its elements are packed in their own order.
 *
 * The first function makes `leg` the copy between that side and the buffer, but for the buffer's
 * address, and gives the buffer's size. `leg` needs room for as many axes as `loops` has. The
 * second puts the buffer into `leg`, and into `loops` in place of that side. */
size_t walk_plan_detour(walk *loops, side which, size_t item, walk *leg);
void walk_take_detour(walk *loops, side which, size_t item, walk *leg, char *buffer);

/* A walk between items of one size, as equal pitched copies. */
typedef struct pitched {
  weir_copy_shape shape;
  size_t rank;  /* how many axes each copy covers */
  size_t calls; /* the product of the others */
} pitched;

/* Finds the largest such copy, and makes its axes the first. */
pitched walk_pitch(walk *loops, size_t item);

#endif
