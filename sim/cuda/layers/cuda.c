/* Makes the driver a libcuda.so.1. */
#include <stdlib.h>

#include "sim/cuda/driver/base.h"

/* cuda.h renames many of these with macros, so the symbols are spelled for the assembler. */
#define EXPORT(function, symbol, parameters, arguments)  \
  CUresult export_##function parameters __asm__(symbol); \
  CUresult export_##function parameters { return function arguments; }
#define EXPORT_NONE(...)
#define EXPORT_PTSZ(function, symbol, ...) EXPORT(function, symbol "_ptsz", __VA_ARGS__)
#define EXPORT_PTDS(function, symbol, ...) EXPORT(function, symbol "_ptds", __VA_ARGS__)
#define DEFINE(name, suffix, version, variant, flags, count, ...)               \
  EXPORT(gate_##name##suffix, #name #suffix, (PARAMETERS_##count(__VA_ARGS__)), \
         (ARGUMENTS_##count))                                                   \
  EXPORT_##variant(gate_per_thread_##name##suffix, #name #suffix,               \
                   (PARAMETERS_##count(__VA_ARGS__)), (ARGUMENTS_##count))
ENTRIES(DEFINE)

#define DEFINE_OBSOLETE(name, version)           \
  CUresult obsolete_##name(void) __asm__(#name); \
  CUresult obsolete_##name(void) { return gate_obsolete(); }
OBSOLETE_ENTRIES(DEFINE_OBSOLETE)

__attribute__((constructor(102))) static void configure(void) {
  const char *text = getenv("WEIR_SIM");
  if (!text) return;
  sim_config config = sim_defaults();
  if (!sim_config_parse(&config, text)) drv_abort("cannot read WEIR_SIM=%s", text);
  sim_reset(&config);
}
