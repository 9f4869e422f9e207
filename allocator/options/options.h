#ifndef ALLOCATOR_OPTIONS_OPTIONS_H
#define ALLOCATOR_OPTIONS_OPTIONS_H

#include "weir/options.h"

/* Checks every field of `from` and copies it over `to`, whose `struct_size` must be set and is
 * kept. What `from` lacks gets its default, and a null `from` lacks everything. */
weir_status options_copy(weir_options *to, const weir_options *from);

#endif
