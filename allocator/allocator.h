/* An allocator with no back ends, which allocator/backend/builtin.c then adds. */
#ifndef ALLOCATOR_ALLOCATOR_H
#define ALLOCATOR_ALLOCATOR_H

#include "weir/backend.h"
#include "weir/options.h"

weir_status allocator_create(const weir_options *options, weir_allocator **out);

/* From now on weir_destroy leaves it alone. */
void allocator_make_default(weir_allocator *allocator);

/* Lets a program register its own back end for this type, as it could before the type was built
 * in. */
void allocator_make_replaceable(weir_allocator *allocator, int type);

/* The context of the type's back end, or null if that is not `table`. */
void *allocator_backend_context(weir_allocator *allocator, int type, const weir_backend *table);

#endif
