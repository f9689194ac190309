/* A stand-in for CUDA's runtime and cuBLAS. Memory, copies, matrix products and graphs work, on the CPU.
 * onnxruntime's own kernels do nothing, and every function that isn't here just reports success. */
#include "card.h"

enum { NO_MEMORY = 2, OLD_DRIVER = 35, BUSY = 46, NO_KERNEL = 209, ILLEGAL_ADDRESS = 700 };

static struct context own;
static int own_file, fault, launch_error;

static int account(long change) {
    own.bytes += change;
    return pwrite(own_file, &own, sizeof own, 0) != sizeof own;
}

/* What nearly every call begins with. A fault stays for as long as the process does. */
static int enter(void) {
    if (DRIVER_CUDA < 13) return OLD_DRIVER;
    if (!own.pid) {
        struct context others[MOST_CONTEXTS];
        char path[4096];
        if (card("CARD_EXCLUSIVE", 0) && live_contexts(others)) return BUSY;
        own.pid = getpid();
        snprintf(path, sizeof path, "%s/%u", getenv("CARD_FOLDER"), own.pid);
        flock(own_file = open(path, O_CREAT | O_WRONLY, 0600), LOCK_EX);
        account(0);
    }
    return fault;
}
int cudaSetDevice(void) { return enter(); }
int cudaDeviceSynchronize(void) { return enter(); }
int cudaStreamSynchronize(void) { return enter(); }
int cudaGetDevice(int *index) { return *index = 0; }
int cudaGetDeviceCount(int *count) { return *count = 1, DRIVER_CUDA < 13 ? OLD_DRIVER : 0; }
int cudaRuntimeGetVersion(int *version) { return *version = 13000, 0; }
int cudaDriverGetVersion(int *version) { return *version = DRIVER_CUDA * 1000, 0; }

int __cudaLaunchKernel(void) { return launch_error = CARD_CAPABILITY < 75 ? NO_KERNEL : 0; }
int cudaGetLastError(void) {
    int error = fault ? fault : launch_error;
    return launch_error = 0, error;
}
void **__cudaRegisterFatBinary(void) { return calloc(1, sizeof(void *)); }

const char *cudaGetErrorString(int error) {
    switch (error) {
    case NO_MEMORY: return "out of memory";
    case OLD_DRIVER: return "CUDA driver version is insufficient for CUDA runtime version";
    case BUSY: return "CUDA-capable device(s) is/are busy or unavailable";
    case NO_KERNEL: return "no kernel image is available for execution on the device";
    case ILLEGAL_ADDRESS: return "an illegal memory access was encountered";
    }
    return "unrecognized error code";
}
const char *cudaGetErrorName(int error) {
    return error == NO_KERNEL ? "cudaErrorNoKernelImageForDevice" : "cudaErrorIllegalAddress";
}

/* The first fields of CUDA 13's cudaDeviceProp. */
struct properties {
    char name[256], uuid[16], luid[8];
    unsigned luid_mask;
    size_t memory, shared_per_block;
    int registers_per_block, warp;
    size_t pitch;
    int threads_per_block, block[3], grid[3];
    size_t constant_memory;
    int major, minor;
    size_t alignments[2];
    int multiprocessors;
};
int cudaGetDeviceProperties(struct properties *out) {
    *out = (struct properties){
        .name = "Stand-in", .memory = CARD_BYTES, .shared_per_block = 48 << 10, .warp = 32,
        .threads_per_block = 1024, .block = {1024, 1024, 64}, .grid = {0x7fffffff, 0xffff, 0xffff},
        .major = CARD_CAPABILITY / 10, .minor = CARD_CAPABILITY % 10, .multiprocessors = 8};
    return 0;
}

int cudaMemGetInfo(size_t *unused, size_t *total) { return *unused = (*total = CARD_BYTES) - used_bytes(), 0; }

static struct { void *start; size_t bytes; } blocks[4096];
int cudaMalloc(void **out, size_t bytes) {
    int error = enter(), slot = 0;
    if (error || used_bytes() + bytes > CARD_BYTES) return error ? error : NO_MEMORY;
    while (blocks[slot].start) slot++;
    blocks[slot].start = *out = calloc(1, blocks[slot].bytes = bytes);
    return account(bytes);
}
int cudaFree(void *start) {
    for (int slot = 0; start && slot < 4096; slot++)
        if (blocks[slot].start == start) {
            account(-blocks[slot].bytes);
            free(start);
            blocks[slot].start = NULL;
        }
    return 0;
}
int cudaMallocHost(void **out, size_t bytes) { return !(*out = malloc(bytes)); }
int cudaHostAlloc(void **out, size_t bytes) { return cudaMallocHost(out, bytes); }
int cudaFreeHost(void *start) { return free(start), 0; }
int cudaMemcpy(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes), fault; }
int cudaMemcpyAsync(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes), 0; }
int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) { return function(data), 0; }

static int handle(void **out) { return *out = &own, 0; }
int cudaStreamCreateWithFlags(void **out) { return handle(out); }
int cudaEventCreateWithFlags(void **out) { return handle(out); }
int cublasCreate_v2(void **out) { return handle(out); }
int cublasLtCreate(void **out) { return handle(out); }

struct product {
    int turn_a, turn_b, m, n, k, lda, ldb, ldc;
    float alpha, beta, *a, *b, *c;
};
static void multiply(const struct product *p) {
    if (p->k == card("CARD_FAULT_DEPTH", -1)) fault = ILLEGAL_ADDRESS;
    for (size_t column = 0; column < p->n; column++) {
        float *c = p->c + column * p->ldc;
        for (int row = 0; row < p->m; row++) c[row] = p->beta ? p->beta * c[row] : 0;
        for (size_t step = 0; step < p->k; step++) {
            float b = p->alpha * p->b[p->turn_b ? column + step * p->ldb : step + column * p->ldb];
            for (size_t row = 0; row < p->m; row++)
                c[row] += b * p->a[p->turn_a ? step + row * p->lda : row + step * p->lda];
        }
    }
}

/* As on a card, captured work doesn't run until it is launched, and then on the addresses that it had. */
static struct graph { int count; struct product products[64]; } *capturing;
int cudaStreamBeginCapture(void) { return !(capturing = calloc(1, sizeof *capturing)); }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = !!capturing, 0; }
int cudaStreamEndCapture(void *stream, struct graph **out) { return *out = capturing, capturing = NULL, 0; }
int cudaGraphInstantiate(struct graph **out, struct graph *graph) { return *out = graph, 0; }
int cudaGraphLaunch(struct graph *graph) {
    char path[4096];
    snprintf(path, sizeof path, "%s/replayed", getenv("CARD_FOLDER"));
    close(creat(path, 0600));
    for (int index = 0; index < graph->count; index++) multiply(graph->products + index);
    return fault;
}

int cublasSgemm_v2(void *blas, int turn_a, int turn_b, int m, int n, int k, float *alpha, float *a, int lda,
                   float *b, int ldb, float *beta, float *c, int ldc) {
    struct product product = {turn_a, turn_b, m, n, k, lda, ldb, ldc, *alpha, *beta, a, b, c};
    if (capturing) capturing->products[capturing->count++] = product;
    else multiply(&product);
    return 0;
}
