/* libcudart, as a thin layer over the driver. It is built once for each RUNTIME_MAJOR, and is
 * written in the driver's types: handles, flags and error codes are the same in both interfaces. */
#ifndef WEIR_SIM_CUDA_LAYERS_CUDART_H
#define WEIR_SIM_CUDA_LAYERS_CUDART_H

#include <cuda.h>

#include "sim/cuda/layers/inert.h"
#include "sim/cuda/parameters.h"

#ifndef RUNTIME_MAJOR
#define RUNTIME_MAJOR 13
#endif

/* These make the driver ready. The second also makes a context current, if none is. */
CUresult cudart_load(void);
CUresult cudart_bind(void);
/* Keeps a failure for cudaGetLastError. */
CUresult cudart_result(CUresult code);
CUresult cudart_context(int device, CUcontext *out);

/* Defines an entry point that evaluates `call` once `prepare` has succeeded. */
#define DEFINE(name, prepare, parameters, call)   \
  ENTRY_POINT(cudart_##name, #name, parameters) { \
    const CUresult code = prepare();              \
    return cudart_result(code ? code : (call));   \
  }
#define BOUND(name, parameters, call) DEFINE(name, cudart_bind, parameters, call)
#define UNBOUND(name, parameters, call) DEFINE(name, cudart_load, parameters, call)
/* The same as a function that takes the same arguments. */
#define FORWARD(name, function, count, ...) \
  BOUND(name, (PARAMETERS_##count(__VA_ARGS__)), function(ARGUMENTS_##count))
#define UNSUPPORTED(name) RETURNS(name, cudart_result(CUDA_ERROR_NOT_SUPPORTED))

#define TRY(call)                  \
  do {                             \
    const CUresult tried = (call); \
    if (tried) return tried;       \
  } while (0)

#endif
