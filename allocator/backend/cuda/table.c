#include "allocator/backend/builtin.h"
#include "allocator/backend/cuda/entries.h"

#define INITIALIZE_ENTRY(name) .name = cuda_##name,

const weir_backend cuda_backend = {
    .struct_size = sizeof(weir_backend), .name = "cuda", CUDA_ENTRIES(INITIALIZE_ENTRY)};
