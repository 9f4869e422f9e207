/* Back ends: registering them, loading their drivers, and their names. */
#ifndef ALLOCATOR_FAMILY_H
#define ALLOCATOR_FAMILY_H

#include "allocator/state.h"

/* Finds a type's back end and counts its devices: once, and again if `index` is past them. */
weir_status family_load(weir_allocator *allocator, int type, int index, family **out);

/* Reads "cuda:1", or "cuda", whose index is -1. Loads no driver. */
weir_status family_parse_name(weir_allocator *allocator, const char *name, int *type, int *index);

#endif
