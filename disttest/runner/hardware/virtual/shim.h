/* What shim.c shares with nccl.c. None of it is exported. */
#pragma GCC visibility push(hidden)

enum { MOST = 16, SYMBOL_NOT_FOUND = 500 };

/* The function that a caller would get without the shim. */
void *find(const char *name, void **cache);
#define REAL(name) ({ static void *cache; (__typeof__(&name))find(#name, &cache); })

/* The variable as it is set, which getenv does not always return. */
char *variable(const char *name);

int exists(int device);
int real(int device);

int current_device(void);

/* A device's number before any mask, which means the same in every process. */
int virtual_gpu(int device);

/* NCCL_HOSTID as NCCL gets it. `chose_device` says whether this thread has chosen one through the shim. */
char *nccl_host(int chose_device);

#pragma GCC visibility pop
