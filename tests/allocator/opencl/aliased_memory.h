// Gives OpenCL devices virtual memory, so that real kernels run on stitched blocks. A chunk is a
// file in memory, which PoCL's kernels reach through any address that it is mapped at.
#ifndef WEIR_TESTS_ALLOCATOR_OPENCL_ALIASED_MEMORY_H
#define WEIR_TESTS_ALLOCATOR_OPENCL_ALIASED_MEMORY_H

// Counts for allocators that are created from now on.
extern bool alias_opencl_memory;

#endif
