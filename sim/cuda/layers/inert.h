/* Entry points that other libraries link against, and that need no model. They ignore their
 * arguments. The assembler names them, since a header may declare them otherwise. */
#ifndef WEIR_SIM_CUDA_LAYERS_INERT_H
#define WEIR_SIM_CUDA_LAYERS_INERT_H

#define ENTRY_POINT(function, symbol, parameters) \
  int function parameters __asm__(symbol);        \
  int function parameters

#define RETURNS(name, code) \
  ENTRY_POINT(inert_##name, #name, (void)) { return code; }

/* Its first argument receives a value. */
#define GIVES(name, type, value)                   \
  ENTRY_POINT(inert_##name, #name, (type * out)) { \
    *out = value;                                  \
    return 0;                                      \
  }

#endif
