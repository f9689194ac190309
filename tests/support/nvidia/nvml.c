/* A stand-in for NVML with one card, which draws 100 W. It sees the processes that cuda.c serves. */
#include "card.h"
#include <time.h>

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7 };
static char board, instance;

int nvmlInitWithFlags(void) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(void) { return "stand-in"; }
int nvmlSystemGetDriverVersion(char *out) { return !strcpy(out, DRIVER_CUDA < 13 ? "550.90.07" : "580.82.07"); }
int nvmlSystemGetCudaDriverVersion(int *out) { return *out = DRIVER_CUDA * 1000 + 40, 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { return *out = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) { return *out = &board, 0; }
int nvmlDeviceGetName(void *device, char *out) {
    return !strcpy(out, device == &board ? "Stand-in" : "Stand-in MIG 1g.1gb");
}
int nvmlDeviceGetUUID(void *device, char *out) { return !strcpy(out, device == &board ? "GPU-00" : "MIG-11"); }
int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
    *major = CARD_CAPABILITY / 10, *minor = CARD_CAPABILITY % 10;
    return device == &board ? 0 : NOT_SUPPORTED;
}

/* CARD_MIG is the number of instances. */
int nvmlDeviceGetMigMode(void *device, unsigned *now, unsigned *pending) {
    return *now = *pending = !!getenv("CARD_MIG"), 0;
}
int nvmlDeviceGetMaxMigDeviceCount(void *device, unsigned *out) { return *out = 7, 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(void *device, unsigned index, void **out) {
    return *out = &instance, index == 2 && card("CARD_MIG", 0) ? 0 : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(void *device, size_t out[3]) {
    if (device == &board && getenv("CARD_MIG")) return NO_PERMISSION;
    out[0] = device == &board ? CARD_BYTES : 1 << 30, out[2] = used_bytes(), out[1] = out[0] - out[2];
    return 0;
}

#ifndef OLD_LIBRARY
struct process { unsigned pid; size_t bytes; unsigned gpu_instance, compute_instance; };
/* Inside a container, NVML gives the host's process ids. */
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *out) {
    struct context all[MOST_CONTEXTS];
    unsigned room = *count;
    if ((*count = live_contexts(all)) > room) return TOO_SMALL;
    for (unsigned index = 0; index < *count; index++)
        out[index] = (struct process){all[index].pid + card("CARD_PID_OFFSET", 0), all[index].bytes};
    return 0;
}
int nvmlDeviceGetTotalEnergyConsumption(void *device, unsigned long long *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return *millijoules = (now.tv_sec * 1000 + now.tv_nsec / 1000000) * 100, 0;
}
#endif

int nvmlDeviceGetClockInfo(void *device, int kind, unsigned *mhz) { return *mhz = 1500, 0; }
int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *out) { return *out = card("CARD_CELSIUS", 60), 0; }
int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts) { return *milliwatts = 100000, 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *out) {
    return *out = card("CARD_THROTTLE", 1), 0;
}
