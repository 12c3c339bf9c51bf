/* Virtual GPUs. Preloaded, this shows a process DISTTEST_VIRTUAL_GPUS devices, which are dealt out in turn
 * over the real ones in DISTTEST_REAL_GPUS. CUDA_VISIBLE_DEVICES then chooses among the virtual devices.
 *
 * A process has two kinds of caller. torch, Triton and extensions link to the CUDA runtime or the driver, or
 * look their functions up by name; they come here, and count virtual devices. NVIDIA's own libraries (NCCL,
 * cuBLAS, cuDNN) carry a runtime inside them, and count real devices. Only pointers and streams pass between
 * the two, and those mean the same to both.
 *
 * The few types and numbers of CUDA that it needs are the same in CUDA 12 and 13, so it needs no header of CUDA's.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <link.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim.h"

enum { NO_SUCH_DEVICE = 9999 };
enum { NVML_INVALID_ARGUMENT = 2, PEER_ACCESS_UNSUPPORTED = 217 };
enum { LOCATION_DEVICE = 1, MEMORY_DEVICE = 2, POINTER_DEVICE_ORDINAL = 9 };
typedef struct { int type, id; } Location;
typedef struct { Location location; int flags; } Access;
typedef struct { int type, handle_types; Location location; void *windows; char flags[8]; } Allocation;
typedef struct { char bytes[64]; } IpcHandle;

/* ---- The real functions ---- */

typedef void *Lookup(void *library, const char *name);

static Lookup *real_dlsym(void) {
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"};
    static Lookup *found;
    for (int i = 0; !found && i < 3; i++) found = (Lookup *)dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    return found;
}

static int not_found(void) { return SYMBOL_NOT_FOUND; }

static int starts(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static int is_renamed_nccl(struct dl_phdr_info *library, size_t size, void *file) {
    if (fnmatch("libnccl-[0-9a-f]*.so*", basename(library->dlpi_name), 0)) return 0;
    return *(const char **)file = library->dlpi_name, 1;
}

void *find(const char *name, void **cache) {
    static const char *const cuda[] = {"libcudart.so.13", "libcudart.so.12", "libcuda.so.1", "libnvidia-ml.so.1", NULL};
    const char *nccl[] = {"libnccl.so.2", "libtorch_cuda.so", NULL, NULL}; /* torch may have it inside. */
    void *found = *cache ?: real_dlsym()(RTLD_NEXT, name);
    if (found) return *cache = found;
    if (starts(name, "nccl")) dl_iterate_phdr(is_renamed_nccl, &nccl[2]); /* As a wheel bundles it. */
    /* Python loads a library for one module alone, where RTLD_NEXT does not look. */
    for (const char *const *file = starts(name, "nccl") ? nccl : cuda; !found && *file; file++) {
        void *library = dlopen(*file, RTLD_LAZY | RTLD_NOLOAD);
        if (library) found = real_dlsym()(library, name);
    }
    return found ? *cache = found : (void *)not_found;
}

/* ---- Which devices there are ---- */

char *variable(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

static int virtual_count(void) {
    int count = atoi(variable("DISTTEST_VIRTUAL_GPUS") ?: "1");
    return count < MOST ? count : MOST;
}

/* The index or UUID of the real GPU under a virtual one. */
static void real_name(int virtual, char name[static 64]) {
    const char *all = variable("DISTTEST_REAL_GPUS") ?: "0", *next = all;
    while (virtual-- > 0) next = strchr(next, ',') ? strchr(next, ',') + 1 : all;
    snprintf(name, 64, "%.*s", (int)strcspn(next, ","), next);
}

static struct {
    int count;
    int virtual[MOST];    /* For each visible device, its number among all the virtual ones, */
    int real[MOST];       /* and its ordinal among the real ones of `mask`. */
    int has_context[MOST];
    char mask[MOST * 64]; /* What the driver is given. Device 0, which threads start on, is 0 there too. */
} visible;

static void read_mask(void) {
    const char *next = variable("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15";
    char names[MOST][64], *end;
    int reals = 0;
    /* As in the driver, the list ends at its first entry that names no device. */
    for (unsigned taken = 0; next; next = strchr(end, ',') ? strchr(end, ',') + 1 : NULL) {
        long virtual = strtol(next, &end, 10);
        if (end == next || virtual < 0 || virtual >= virtual_count() || taken & 1u << virtual) break;
        taken |= 1u << virtual;
        real_name(virtual, names[reals]);
        int real = 0;
        while (strcmp(names[real], names[reals])) real++;
        if (real == reals) strcat(strcat(visible.mask, reals++ ? "," : ""), names[real]);
        visible.virtual[visible.count] = virtual;
        visible.real[visible.count++] = real;
    }
    if (!reals) strcpy(visible.mask, "-1");
}

/* The mask counts as it is at CUDA's first use, so a fork of a process that has not used it can set its own. */
static int visible_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_mask);
    return visible.count;
}

int exists(int device) { return device >= 0 && device < visible_count(); }

/* A wrong ordinal stays wrong, so that CUDA gives its own error. */
int real(int device) { return exists(device) ? visible.real[device] : NO_SUCH_DEVICE; }

int virtual_gpu(int device) { return exists(device) ? visible.virtual[device] : NO_SUCH_DEVICE; }

static Location real_location(Location location) {
    return location.type == LOCATION_DEVICE ? (Location){LOCATION_DEVICE, real(location.id)} : location;
}

/* `likely`, if it is on this real GPU, and else the first device that is. */
static int device_on(int real_device, int likely) {
    for (int d = 0; real(likely) != real_device && exists(d); d++) likely = d;
    return likely;
}

int cudaGetDeviceCount(int *n) { return REAL(cudaGetDeviceCount)(n) ?: (*n = visible_count(), 0); }
int cudaGetDeviceProperties(void *out, int d) { return REAL(cudaGetDeviceProperties)(out, real(d)); }
int cudaGetDeviceProperties_v2(void *out, int d) { return REAL(cudaGetDeviceProperties_v2)(out, real(d)); }
int cudaDeviceGetAttribute(int *out, int a, int d) { return REAL(cudaDeviceGetAttribute)(out, a, real(d)); }
int cudaDeviceGetPCIBusId(char *out, int n, int d) { return REAL(cudaDeviceGetPCIBusId)(out, n, real(d)); }
int cudaDeviceGetDefaultMemPool(void *out, int d) { return REAL(cudaDeviceGetDefaultMemPool)(out, real(d)); }
int cudaDeviceGraphMemTrim(int d) { return REAL(cudaDeviceGraphMemTrim)(real(d)); }
int cudaDeviceGetGraphMemAttribute(int d, int a, void *out) {
    return REAL(cudaDeviceGetGraphMemAttribute)(real(d), a, out);
}
int cudaDeviceSetGraphMemAttribute(int d, int a, void *value) {
    return REAL(cudaDeviceSetGraphMemAttribute)(real(d), a, value);
}
int cudaKernelSetAttributeForDevice(void *kernel, int a, int value, int d) {
    return REAL(cudaKernelSetAttributeForDevice)(kernel, a, value, real(d));
}

/* The calls for managed memory take an ordinal in CUDA 12, where the host's is negative, and a Location in
 * CUDA 13. Either is passed in one register, and so is each argument after it. */
typedef union { int ordinal; Location location; } Place;
int cudaRuntimeGetVersion(int *version);

static Place real_place(Place place) {
    int version = 0;
    REAL(cudaRuntimeGetVersion)(&version);
    if (version >= 13000) place.location = real_location(place.location);
    else if (place.ordinal >= 0) place.ordinal = real(place.ordinal);
    return place;
}

int cudaMemAdvise(void *p, size_t n, int advice, Place at) { return REAL(cudaMemAdvise)(p, n, advice, real_place(at)); }
int cudaMemPrefetchAsync(void *p, size_t n, Place to, void *next, void *last) {
    return REAL(cudaMemPrefetchAsync)(p, n, real_place(to), next, last);
}

/* The driver's handle of a device is its ordinal, and callers rely on that. */
int cuDeviceGetCount(int *n) { return REAL(cuDeviceGetCount)(n) ?: (*n = visible_count(), 0); }
int cuDeviceGet(int *handle, int d) { return REAL(cuDeviceGet)(handle, real(d)) ?: (*handle = d, 0); }
int cuDeviceGetAttribute(int *out, int a, int d) { return REAL(cuDeviceGetAttribute)(out, a, real(d)); }
int cuDeviceGetName(char *out, int n, int d) { return REAL(cuDeviceGetName)(out, n, real(d)); }
int cuDeviceGetUuid(void *out, int d) { return REAL(cuDeviceGetUuid)(out, real(d)); }
int cuDeviceGetUuid_v2(void *out, int d) { return REAL(cuDeviceGetUuid_v2)(out, real(d)); }
int cuDeviceTotalMem_v2(size_t *out, int d) { return REAL(cuDeviceTotalMem_v2)(out, real(d)); }
int cuDeviceGetDevResource(int d, void *out, int type) { return REAL(cuDeviceGetDevResource)(real(d), out, type); }
int cuGreenCtxCreate(void *out, void *resources, int d, unsigned flags) {
    return REAL(cuGreenCtxCreate)(out, resources, real(d), flags);
}

/* Virtual devices have no peer access. Copies between them work without it. */
int cudaDeviceCanAccessPeer(int *can, int from, int to) { (void)from, (void)to; return *can = 0; }
int cuDeviceCanAccessPeer(int *can, int from, int to) { (void)from, (void)to; return *can = 0; }
int cudaDeviceEnablePeerAccess(int d, unsigned flags) { (void)d, (void)flags; return PEER_ACCESS_UNSUPPORTED; }
int cudaMemcpyPeer(void *to, int a, const void *from, int b, size_t n) {
    return REAL(cudaMemcpyPeer)(to, real(a), from, real(b), n);
}
int cudaMemcpyPeerAsync(void *to, int a, const void *from, int b, size_t n, void *stream) {
    return REAL(cudaMemcpyPeerAsync)(to, real(a), from, real(b), n, stream);
}

/* NVML numbers all devices, whatever the mask. torch counts by it where it must not start the driver. */
int nvmlDeviceGetHandleByUUID(const char *uuid, void *handle);
static int nvmlDeviceGetCount_v2(unsigned *n) { return REAL(nvmlDeviceGetCount_v2)(n) ?: (*n = virtual_count(), 0); }
static int nvmlDeviceGetHandleByIndex_v2(unsigned virtual, void *handle) {
    char name[64];
    if (virtual >= (unsigned)virtual_count()) return NVML_INVALID_ARGUMENT;
    real_name(virtual, name);
    if (!isdigit(*name)) return REAL(nvmlDeviceGetHandleByUUID)(name, handle);
    return REAL(nvmlDeviceGetHandleByIndex_v2)(atoi(name), handle);
}

/* ---- The current device, and which devices would have a context if they were real ---- */

static __thread int current, has_chosen;
int cuCtxGetCurrent(void **context);

/* A thread that never chose a device, and yet has a context, has used device 0. */
static void note_default_context(void) {
    void *context = NULL;
    if (!has_chosen && !REAL(cuCtxGetCurrent)(&context) && context) visible.has_context[0] = 1;
}

int cudaGetDevice(int *d) { return REAL(cudaGetDevice)(d) ?: (*d = current, 0); }

int cudaSetDevice(int d) {
    note_default_context();
    int error = REAL(cudaSetDevice)(real(d));
    if (!error) current = d, has_chosen = visible.has_context[d] = 1;
    return error;
}

int cuDevicePrimaryCtxRetain(void **context, int d) {
    note_default_context();
    int error = REAL(cuDevicePrimaryCtxRetain)(context, real(d));
    if (!error) has_chosen = visible.has_context[d] = 1;
    return error;
}

int cuDevicePrimaryCtxRelease_v2(int d) { return REAL(cuDevicePrimaryCtxRelease_v2)(real(d)); }

int cuDevicePrimaryCtxGetState(int d, unsigned *flags, int *active) {
    note_default_context();
    return REAL(cuDevicePrimaryCtxGetState)(real(d), flags, active) ?: (*active &= visible.has_context[d], 0);
}

int cuCtxGetDevice(int *real_device);

/* A library with a runtime of its own chooses a real GPU, and the shim learns of that only from the driver. */
int current_device(void) {
    int real_device;
    return REAL(cuCtxGetDevice)(&real_device) ? current : device_on(real_device, current);
}

/* For the self-check: whether torch's calls come here at all. */
int disttest_has_context(int d) { return exists(d) && visible.has_context[d]; }

/* ---- Which device a pointer is on. TensorPipe, DLPack and from_blob ask. ---- */

typedef struct { char *start, *end; int device; } Block;
static void *blocks; /* A search tree. Blocks that overlap compare as equal, and no two in it do. */
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_blocks(const void *one, const void *other) {
    const Block *a = one, *b = other;
    return a->end <= b->start ? -1 : a->start >= b->end;
}

static Block *block_at(const void *start, size_t size) {
    Block **found = tfind(&(Block){(char *)start, (char *)start + size, 0}, &blocks, compare_blocks);
    return found ? *found : NULL;
}

/* The range now belongs to `device`, or with -1 to nobody. */
static int assign(void *start, size_t size, int device) {
    pthread_mutex_lock(&blocks_lock);
    for (Block *old; size && (old = block_at(start, size)); free(old)) tdelete(old, &blocks, compare_blocks);
    Block *block = size && device >= 0 ? malloc(sizeof *block) : NULL;
    if (block) {
        *block = (Block){start, (char *)start + size, device};
        tsearch(block, &blocks, compare_blocks);
    }
    pthread_mutex_unlock(&blocks_lock);
    return 0;
}

static int allocated(void *start, size_t size) {
    visible.has_context[current] = 1;
    return assign(start, size, current);
}

static int device_of(const void *pointer, int real_device) {
    pthread_mutex_lock(&blocks_lock);
    Block *block = block_at(pointer, 1);
    int device = block ? block->device : current; /* Else one of NVIDIA's libraries allocated it. */
    pthread_mutex_unlock(&blocks_lock);
    return device_on(real_device, device);
}

int cudaMalloc(void **p, size_t n) { return REAL(cudaMalloc)(p, n) ?: allocated(*p, n); }
int cudaMallocAsync(void **p, size_t n, void *stream) { return REAL(cudaMallocAsync)(p, n, stream) ?: allocated(*p, n); }
int cudaFree(void *p) { return assign(p, 1, -1), REAL(cudaFree)(p); }
int cudaIpcCloseMemHandle(void *p) { return assign(p, 1, -1), REAL(cudaIpcCloseMemHandle)(p); }

int cuMemGetAddressRange_v2(void **start, size_t *size, void *pointer);
int cudaIpcOpenMemHandle(void **p, IpcHandle handle, unsigned flags) {
    void *start;
    size_t size;
    int error = REAL(cudaIpcOpenMemHandle)(p, handle, flags);
    if (!error && !REAL(cuMemGetAddressRange_v2)(&start, &size, *p)) allocated(start, size);
    return error;
}

int cudaPointerGetAttributes(Location *out, const void *p) { /* The attributes begin as a Location does. */
    int error = REAL(cudaPointerGetAttributes)(out, p);
    if (!error && out->type == MEMORY_DEVICE) out->id = device_of(p, out->id);
    return error;
}

int cuPointerGetAttribute(int *out, int attribute, const void *p) {
    int error = REAL(cuPointerGetAttribute)(out, attribute, p);
    if (!error && attribute == POINTER_DEVICE_ORDINAL && *out >= 0) *out = device_of(p, *out);
    return error;
}

/* Expandable segments reserve addresses, create memory for a device, and then give that device access. */
int cuMemAddressReserve(void **p, size_t n, size_t alignment, void *wish, unsigned long long flags) {
    return REAL(cuMemAddressReserve)(p, n, alignment, wish, flags) ?: assign(*p, n, current);
}

int cuMemAddressFree(void *p, size_t n) { return assign(p, n, -1), REAL(cuMemAddressFree)(p, n); }

int cuMemCreate(void *handle, size_t n, const Allocation *wanted, unsigned long long flags) {
    Allocation allocation = *wanted;
    allocation.location = real_location(wanted->location);
    return REAL(cuMemCreate)(handle, n, &allocation, flags);
}

int cuMemGetAllocationGranularity(size_t *out, const Allocation *wanted, int option) {
    Allocation allocation = *wanted;
    allocation.location = real_location(wanted->location);
    return REAL(cuMemGetAllocationGranularity)(out, &allocation, option);
}

int cuMemSetAccess(void *p, size_t n, const Access *wanted, size_t count) {
    int error = 0;
    for (size_t i = 0; !error && i < count; i++)
        error = REAL(cuMemSetAccess)(p, n, &(Access){real_location(wanted[i].location), wanted[i].flags}, 1);
    if (!error && count && wanted->location.type == LOCATION_DEVICE) {
        pthread_mutex_lock(&blocks_lock);
        Block *reserved = block_at(p, 1);
        if (reserved) reserved->device = wanted->location.id;
        pthread_mutex_unlock(&blocks_lock);
    }
    return error;
}

/* ---- Callers that ask for a function or a variable by its name ---- */

typedef struct { ElfW(Addr) address; const char *file; } Search;

static int holds_address(struct dl_phdr_info *library, size_t size, void *data) {
    Search *search = data;
    (void)size;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && search->address - library->dlpi_addr - part->p_vaddr < part->p_memsz)
            return search->file = library->dlpi_name, 1;
    return 0;
}

/* dladdr would also search the symbols of the library, and torch's have very many. */
static const char *path_of(const void *address) {
    Search search = {(ElfW(Addr))address, ""};
    dl_iterate_phdr(holds_address, &search);
    return *search.file ? search.file : program_invocation_name;
}

/* By whole names, since a project's own library may begin as one of these does. */
static int is_nvidias(const char *file) {
    static const char *const names[] = {
        "cuda", "cudadebugger", "cudart", "nvidia-*", "cublas", "cublasLt", "cublasmp", "cudnn", "cudnn_adv*",
        "cudnn_cnn*", "cudnn_engines_*", "cudnn_ext", "cudnn_graph", "cudnn_heuristic", "cudnn_ops*", "cudss", "cufft",
        "cufftMp", "cufftw", "cufile", "cufile_rdma", "cupti", "curand", "cusolver", "cusolverMg", "cusolverMp",
        "cusparse", "cusparseLt", "cutensor", "cutensorMg", "nccl", "nvblas", "nvcuvid", "nvinfer", "nvinfer_plugin",
        "nvJitLink", "nvjpeg", "nvperf_host", "nvperf_target", "nvrtc", "nvrtc.alt", "nvshmem_host",
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char plain[64], bundled[64]; /* A wheel that bundles a library adds a hash to its name. */
        snprintf(plain, sizeof plain, "lib%s.so*", names[i]);
        snprintf(bundled, sizeof bundled, "lib%s-????????.so*", names[i]);
        if (!fnmatch(plain, file, 0) || !fnmatch(bundled, file, 0)) return 1;
    }
    return 0;
}

static void *our_function(const char *name) {
    static void *self;
    if (!self) self = dlopen(path_of(&self), RTLD_LAZY | RTLD_NOLOAD);
    int is_ours = starts(name, "nccl") || (starts(name, "cu") && name[2] != 's'); /* Not libc's cuserid. */
    return is_ours ? real_dlsym()(self, name) : NULL;
}

__attribute__((noinline)) static void *replacement(void *library, const char *name, const void *caller) {
    if (library == RTLD_NEXT || library == RTLD_DEFAULT) return NULL;
    if (!(starts(name, "cu") || starts(name, "nvml") || starts(name, "nccl"))) return NULL;
    const char *file = basename(path_of(caller));
    void *ours = is_nvidias(file) ? NULL : our_function(name);
    /* Only for ctypes: TensorPipe asks NVML how the real GPUs are linked, and nvidia-smi should show those. */
    if (starts(file, "_ctypes") || starts(file, "python") || starts(file, "libpython")) {
        if (!strcmp(name, "nvmlDeviceGetCount_v2")) ours = nvmlDeviceGetCount_v2;
        if (!strcmp(name, "nvmlDeviceGetHandleByIndex_v2")) ours = nvmlDeviceGetHandleByIndex_v2;
    }
    /* The shim calls one NCCL, which cannot take the communicators of a second copy. */
    if (ours && starts(name, "nccl") && find(name, &(void *){NULL}) != real_dlsym()(library, name)) return NULL;
    return ours && real_dlsym()(library, name) ? ours : NULL;
}

void *dlsym(void *library, const char *name) {
    void *ours = replacement(library, name, __builtin_return_address(0));
    if (ours) return ours;
    /* This must compile to a jump, as it does with -O2: RTLD_NEXT goes by the address that dlsym returns to. */
    return real_dlsym()(library, name);
}

static int use_ours(const char *name, void **function) {
    if (*function) *function = our_function(name) ?: *function;
    dlerror();
    return 0;
}

int cudaGetDriverEntryPoint(const char *name, void **out, unsigned long long flags, int *status) {
    return REAL(cudaGetDriverEntryPoint)(name, out, flags, status) ?: use_ours(name, out);
}

int cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned v, unsigned long long flags, int *status) {
    return REAL(cudaGetDriverEntryPointByVersion)(name, out, v, flags, status) ?: use_ours(name, out);
}

char *getenv(const char *name) {
    if (!strcmp(name, "CUDA_VISIBLE_DEVICES") && is_nvidias(basename(path_of(__builtin_return_address(0)))))
        return visible_count(), visible.mask;
    if (!strcmp(name, "NCCL_HOSTID")) return nccl_host(has_chosen);
    return variable(name);
}
