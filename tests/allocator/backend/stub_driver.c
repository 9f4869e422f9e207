/* A libcuda.so.1 that answers as the CUDA Toolkit's stub does. */
int cuGetProcAddress_v2(void);

int cuGetProcAddress_v2(void) { return 34; }
