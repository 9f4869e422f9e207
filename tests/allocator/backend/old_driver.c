/* A libcuda.so.1 from before cuGetProcAddress_v2. */
int cuInit(void);

int cuInit(void) { return 0; }
