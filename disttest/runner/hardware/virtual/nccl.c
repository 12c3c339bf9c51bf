/* NCCL on virtual GPUs.
 *
 * NCCL refuses two ranks of a communicator that have the same host and the same real GPU, so each process is
 * given a host of its own. That check cannot be kept for virtual GPUs: NCCL reads the host once, while a process
 * may use another device in each communicator. So the shim makes the check. Before a rank joins a communicator
 * it claims its virtual GPU, by binding a socket whose name holds both. A rank that finds the name taken tells
 * the holder, and joins all the same. Joining ends only when every rank has begun it, so by then both know, and
 * both fail. A communicator that is split or shrunk keeps the devices of one that has passed the check.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "shim.h"

enum { SUCCESS = 0, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, IN_PROGRESS = 7 };
typedef struct { unsigned char bytes[128]; } UniqueId;

/* ---- The shim's errors. torch asks for the text of an error as soon as it gets the code. ---- */

static __thread struct { int code; char text[256]; } refusal;

__attribute__((format(printf, 2, 3))) static int refuse(int code, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(refusal.text, sizeof refusal.text, format, values);
    va_end(values);
    return refusal.code = code;
}

const char *ncclGetErrorString(int code) {
    if (code == SYMBOL_NOT_FOUND) return "on virtual GPUs, NCCL must be a library of its own, or a part of torch";
    if (code == SUCCESS || code != refusal.code) return REAL(ncclGetErrorString)(code);
    refusal.code = SUCCESS;
    return refusal.text;
}

/* ---- Hosts ---- */

static _Atomic int checks_ranks;

/* The ranks of a test with several nodes have their node's name here. */
static const char *node(void) { return variable("NCCL_HOSTID") ?: ""; }

char *nccl_host(int chose_device) {
    static __thread char host[256];
    /* A torch with NCCL inside it may call that directly. With a host for each device, NCCL makes the check. */
    if (!checks_ranks && chose_device)
        snprintf(host, sizeof host, "virtual-gpu-%d-%s", virtual_gpu(current_device()), node());
    else
        snprintf(host, sizeof host, "virtual-%d", getpid());
    return host;
}

/* ---- Claims ---- */

typedef struct Claim {
    struct Claim *next;
    void *communicator;
    const int *group; /* The `group_depth` of the thread whose open group holds the joining back, if any. */
    int socket;       /* -1 once the rank has joined. */
    int rank, device, is_shared;
} Claim;

static Claim *claims;
static pthread_mutex_t claims_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int group_depth;

static uint64_t hashed(uint64_t hash, const void *bytes, size_t size) { /* FNV-1a */
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}

static void release(Claim *claim) {
    if (claim && claim->socket >= 0) close(claim->socket);
    free(claim);
}

/* The socket's name is abstract: it is no file, and it goes with the process. */
static int claim_gpu(Claim **made, const UniqueId *id, int rank) {
    checks_ranks = 1;
    int device = current_device(), gpu = virtual_gpu(device);
    unsigned long long hash = hashed(hashed(0xcbf29ce484222325, id, sizeof *id), node(), strlen(node()));
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "disttest-nccl-%llx-gpu-%d", hash, gpu);

    Claim *claim = *made = malloc(sizeof *claim);
    if (claim) {
        int own = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        *claim = (Claim){.group = group_depth ? &group_depth : NULL, .socket = own, .rank = rank, .device = device};
        if (own >= 0 && !bind(own, (struct sockaddr *)&name, sizeof name)) return SUCCESS;
        if (errno == EADDRINUSE) {
            /* If the holder's queue is full, others have told it. */
            sendto(own, "!", 1, 0, (struct sockaddr *)&name, sizeof name);
            claim->is_shared = 1;
            return SUCCESS;
        }
    }
    int error = refuse(SYSTEM_ERROR, "rank %d cannot claim virtual GPU %d: %m", rank, gpu);
    release(claim);
    return error;
}

/* For a rank that has joined, with the lock held. */
static int verdict(Claim *claim) {
    if (claim->socket >= 0) {
        claim->is_shared |= recv(claim->socket, &(char){0}, 1, 0) > 0;
        close(claim->socket);
        claim->socket = -1;
    }
    if (!claim->is_shared) return SUCCESS;
    return refuse(INVALID_USAGE, "Duplicate GPU detected: rank %d and another rank are both on virtual GPU %d (cuda:%d)",
                  claim->rank, virtual_gpu(claim->device), claim->device);
}

static void forget(void *communicator) {
    pthread_mutex_lock(&claims_lock);
    Claim **link = &claims;
    while (*link && (*link)->communicator != communicator) link = &(*link)->next;
    Claim *claim = *link;
    if (claim) *link = claim->next;
    pthread_mutex_unlock(&claims_lock);
    release(claim);
}

int ncclCommAbort(void *communicator) { return forget(communicator), REAL(ncclCommAbort)(communicator); }
int ncclCommDestroy(void *communicator) { return forget(communicator), REAL(ncclCommDestroy)(communicator); }

/* ---- Joining. It ends with the call, with the group around the call, or later if it does not block. ---- */

static int after_call(Claim *claim, void **communicator, int result) {
    if (result != SUCCESS && result != IN_PROGRESS) return release(claim), result;
    pthread_mutex_lock(&claims_lock);
    claim->communicator = *communicator;
    claim->next = claims;
    claims = claim;
    if (result == SUCCESS && !claim->group) result = verdict(claim);
    pthread_mutex_unlock(&claims_lock);
    return result;
}

int ncclCommInitRank(void **out, int ranks, UniqueId id, int rank) {
    Claim *claim;
    return claim_gpu(&claim, &id, rank) ?: after_call(claim, out, REAL(ncclCommInitRank)(out, ranks, id, rank));
}

int ncclCommInitRankConfig(void **out, int ranks, UniqueId id, int rank, void *config) {
    Claim *claim;
    return claim_gpu(&claim, &id, rank) ?: after_call(claim, out, REAL(ncclCommInitRankConfig)(out, ranks, id, rank, config));
}

int ncclCommInitRankScalable(void **out, int ranks, int rank, int id_count, UniqueId *ids, void *config) {
    Claim *claim;
    return claim_gpu(&claim, ids, rank)
        ?: after_call(claim, out, REAL(ncclCommInitRankScalable)(out, ranks, rank, id_count, ids, config));
}

static int after_group(int result) {
    if (!group_depth || --group_depth) return result;
    int error = SUCCESS;
    pthread_mutex_lock(&claims_lock);
    for (Claim *claim = claims; claim; claim = claim->next) {
        if (claim->group != &group_depth) continue;
        claim->group = NULL;
        if (result == SUCCESS) error = verdict(claim) ?: error;
    }
    pthread_mutex_unlock(&claims_lock);
    return result ?: error;
}

int ncclGroupStart(void) { return REAL(ncclGroupStart)() ?: (group_depth++, SUCCESS); }
int ncclGroupEnd(void) { return after_group(REAL(ncclGroupEnd)()); }
int ncclGroupSimulateEnd(void *estimate) { return after_group(REAL(ncclGroupSimulateEnd)(estimate)); }

int ncclCommGetAsyncError(void *communicator, int *state) {
    int error = REAL(ncclCommGetAsyncError)(communicator, state);
    if (error || *state != SUCCESS) return error;
    pthread_mutex_lock(&claims_lock);
    for (Claim *claim = claims; claim; claim = claim->next)
        if (claim->communicator == communicator && !claim->group) *state = verdict(claim);
    pthread_mutex_unlock(&claims_lock);
    return SUCCESS;
}

/* ---- Several devices in one process. It is one host, so each needs a real GPU of its own. ---- */

int ncclCommInitAll(void **out, int count, const int *wanted) {
    int devices[MOST], reals[MOST];
    if (count > MOST) return INVALID_ARGUMENT;
    checks_ranks = 1;
    for (int i = 0; i < count; i++) {
        reals[i] = real(devices[i] = wanted ? wanted[i] : i);
        for (int j = 0; j < i; j++)
            if (exists(devices[i]) && reals[j] == reals[i] && devices[j] != devices[i])
                return refuse(INVALID_USAGE,
                              "cuda:%d and cuda:%d are virtual GPUs on one real GPU, so NCCL cannot join them in one "
                              "process, as nn.DataParallel and torch.cuda.nccl do. Give the test "
                              "`requires: {virtual_gpus: false}`", devices[j], devices[i]);
    }
    return REAL(ncclCommInitAll)(out, count, reals);
}
