/* An allocator with no back ends, which allocator/backend/builtin.c then adds. */
#ifndef ALLOCATOR_ALLOCATOR_H
#define ALLOCATOR_ALLOCATOR_H

#include "weir/options.h"

weir_status allocator_create(const weir_options *options, weir_allocator **out);

/* From now on weir_destroy leaves it alone. */
void allocator_make_default(weir_allocator *allocator);

#endif
