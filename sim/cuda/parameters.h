/* Turns a list of types into named parameters and arguments, for tables of forwarding functions. */
#ifndef WEIR_SIM_CUDA_PARAMETERS_H
#define WEIR_SIM_CUDA_PARAMETERS_H

#define PARAMETERS_0(A) A
#define PARAMETERS_1(A) A a
#define PARAMETERS_2(A, B) A a, B b
#define PARAMETERS_3(A, B, C) A a, B b, C c
#define PARAMETERS_4(A, B, C, D) A a, B b, C c, D d
#define PARAMETERS_5(A, B, C, D, E) A a, B b, C c, D d, E e
#define PARAMETERS_6(A, B, C, D, E, F) A a, B b, C c, D d, E e, F f
#define PARAMETERS_7(A, B, C, D, E, F, G) A a, B b, C c, D d, E e, F f, G g
#define PARAMETERS_11(A, B, C, D, E, F, G, H, I, J, K) \
  A a, B b, C c, D d, E e, F f, G g, H h, I i, J j, K k
#define ARGUMENTS_0
#define ARGUMENTS_1 a
#define ARGUMENTS_2 a, b
#define ARGUMENTS_3 a, b, c
#define ARGUMENTS_4 a, b, c, d
#define ARGUMENTS_5 a, b, c, d, e
#define ARGUMENTS_6 a, b, c, d, e, f
#define ARGUMENTS_7 a, b, c, d, e, f, g
#define ARGUMENTS_11 a, b, c, d, e, f, g, h, i, j, k

#endif
