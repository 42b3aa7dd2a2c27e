/* A test double of libnvidia-ml.so.1. description.h says what it can be told to do.
 * DRIVER is the release whose symbols it has; below 450 it has only the most basic ones. */
#define _GNU_SOURCE
#include "abi.h"
#include "description.h"
#include <errno.h>
#include <signal.h>
#include <time.h>

enum { MOST_CARDS = 64, MOST_INSTANCES = 7, NO_CARD = -1, SWITCH = -2 };

struct nvmlDevice_st {
    char subject[16];
    int card, instance; /* Instances count from 1 here; 0 is the card itself. */
};
static struct nvmlDevice_st handles[MOST_CARDS][1 + MOST_INSTANCES];

static void delay(const char *key) {
    unsigned ms = number("node", key);
    if (ms) nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000L}, NULL);
}

#define UNLESS_BROKEN(device) \
    delay("call_ms"); \
    if (number((device)->subject, __func__)) return number((device)->subject, __func__); \
    if (number(handles[(device)->card][0].subject, "lost")) return NVML_ERROR_GPU_IS_LOST

#define REFUSE(code) return delay("call_ms"), (code)

#define ANSWER(device, place, value) \
    UNLESS_BROKEN(device); \
    *(place) = (value); \
    return NVML_SUCCESS

/* Made once, because the real library may be called from many threads. */
static void make_handles(void) {
    for (int card = 0; card < MOST_CARDS; card++)
        for (int instance = 0; instance <= MOST_INSTANCES; instance++) {
            nvmlDevice_t device = &handles[card][instance];
            *device = (struct nvmlDevice_st){.card = card, .instance = instance};
            if (instance) snprintf(device->subject, sizeof device->subject, "%d.%d", card, instance - 1);
            else snprintf(device->subject, sizeof device->subject, "%d", card);
        }
}

static nvmlDevice_t handle(int card, int instance) { return &handles[card][instance]; }

static nvmlReturn_t copy(char *buffer, unsigned size, const char *value) {
    return (unsigned)snprintf(buffer, size, "%s", value) < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

static nvmlPciInfo_t address(int card) {
    nvmlPciInfo_t pci = {.bus = 0x10 + 3 * card};
    snprintf(pci.busId, sizeof pci.busId, "00000000:%02X:00.0", pci.bus);
    return pci;
}

static unsigned minor_number(int card) {
    const char *given = text(handle(card, 0)->subject, "minor");
    return *given ? (unsigned)atoi(given) : (unsigned)card;
}

/* A device file with no driver behind it counts: the kernel checks permission before it looks for one. */
static int may_open(int card) {
    const char *folder = text("node", "device_files");
    if (!*folder) return 1;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/nvidia%u", folder, minor_number(card));
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file >= 0) close(file);
    return file >= 0 || errno == ENXIO || errno == ENODEV;
}

/* The cards that this process sees, by the index that it knows them by. */
static int seen_cards[MOST_CARDS];
static unsigned seen_count;

static void find_cards(void) {
    seen_count = 0;
    for (unsigned card = 0; card < number("node", "cards") && card < MOST_CARDS; card++)
        if (may_open(card)) seen_cards[seen_count++] = card;
}

nvmlReturn_t nvmlInit_v2(void) {
    if (!read_description()) return NVML_ERROR_DRIVER_NOT_LOADED;
    record("inits");
    if (number("node", "chatter")) {
        printf("buffered until exit {\n");
        dprintf(STDOUT_FILENO, "written at once {\n");
        dprintf(STDERR_FILENO, "%400s\n", "a long warning");
    }
    if (number("node", "crash")) raise(SIGKILL);
    while (number("node", "hang") && read_description()) usleep(10000);
    delay("start_ms");
    make_handles();
    find_cards();
    return number("node", "init_error");
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    delay("call_ms");
    return copy(version, size, text("node", "driver"));
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    delay("call_ms");
    *count = seen_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    delay("call_ms");
    if (index >= seen_count) return NVML_ERROR_INVALID_ARGUMENT;
    *device = handle(seen_cards[index], 0);
    if (number((*device)->subject, "forbidden")) return NVML_ERROR_NO_PERMISSION;
    return number((*device)->subject, "lost") == 1 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    UNLESS_BROKEN(device);
    char usual[64];
    snprintf(usual, sizeof usual, "%s-%02x%x5c0de-7e57-4d0b-8b1e-0123456789ab",
             device->instance ? "MIG" : "GPU", device->card, device->instance);
    const char *given = text(device->subject, "uuid");
    return copy(uuid, size, *given ? given : usual);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    UNLESS_BROKEN(device);
    return copy(name, size, text(device->subject, "name"));
}

/* Takes the next PID or PID:MIB off the front of a list. */
static int next_process(const char **list, unsigned *pid, unsigned long long *bytes) {
    char *end;
    *pid = strtoul(*list, &end, 10);
    if (end == *list) return 0;
    long long mib = *end == ':' ? strtoll(end + 1, &end, 10) : 1024;
    *bytes = mib < 0 ? ULLONG_MAX : (unsigned long long)mib << 20;
    *list = end;
    return 1;
}

static unsigned long long bytes_of(nvmlDevice_t device, const char *key) {
    return (unsigned long long)number(device->subject, key) << 20;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    unsigned long long total = bytes_of(device, "memory_mib");
    unsigned long long used = bytes_of(device, "reserved_mib") + bytes_of(device, "used_mib");
    ANSWER(device, memory, ((nvmlMemory_t){.total = total, .free = total - used, .used = used}));
}

/* Writes entries of `size` bytes, which is how the versions of the structure differ. */
static nvmlReturn_t list_processes(nvmlDevice_t device, const char *key, unsigned *count, void *list, size_t size) {
    struct {
        unsigned pid;
        unsigned long long bytes;
        unsigned gpu_instance, compute_instance;
        unsigned long long protected_bytes;
    } entry = {.gpu_instance = UINT_MAX, .compute_instance = UINT_MAX};
    unsigned room = *count, major = 0, minor = 0;
    sscanf(text("node", "driver"), "%u.%u", &major, &minor);
    if (size == sizeof(nvmlProcessInfo_t) && major == 535 && minor <= 86) size = sizeof entry;
    *count = 0;
    for (const char *rest = text(device->subject, key); next_process(&rest, &entry.pid, &entry.bytes); ++*count)
        if (*count < room) memcpy((char *)list + *count * size, &entry, size);
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define PROCESS_LIST(function, type, key) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *count, type *list) { \
        UNLESS_BROKEN(device); \
        return list_processes(device, key, count, list, sizeof *list); \
    }

PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses, nvmlProcessInfo_v1_t, "pids")
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses, nvmlProcessInfo_v1_t, "graphics_pids")

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ANSWER(device, pci, address(device->card));
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ANSWER(device, minor, minor_number(device->card));
}

#if DRIVER >= 450

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t *mode) {
    ANSWER(device, mode, number(device->subject, "persistence"));
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    nvmlComputeMode_t usable =
        number(device->subject, "exclusive") ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    ANSWER(device, mode, number(device->subject, "prohibited") ? NVML_COMPUTEMODE_PROHIBITED : usable);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    unsigned watts = number(device->subject, "watts");
    if (!watts) REFUSE(NVML_ERROR_NOT_SUPPORTED);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    ANSWER(device, millijoules, (now.tv_sec * 1000000ULL + now.tv_nsec / 1000) * watts / 1000);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    record("utilisation-queries");
    if (device->instance || number(device->subject, "mig")) return NVML_ERROR_NOT_SUPPORTED;
    ANSWER(device, rates, ((nvmlUtilization_t){.gpu = number(device->subject, "utilisation")}));
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long last_seen) {
    UNLESS_BROKEN(device);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    nvmlProcessUtilizationSample_t sample = {.timeStamp = now.tv_sec * 1000000ULL + now.tv_nsec / 1000};
    const char *rest = sample.timeStamp > last_seen ? text(device->subject, "pid_utilisation") : "";
    unsigned room = samples ? *count : 0;
    *count = 0;
    for (int length; sscanf(rest, "%u:%u%n", &sample.pid, &sample.smUtil, &length) == 2; rest += length, ++*count)
        if (*count < room) samples[*count] = sample;
    return !*count ? NVML_ERROR_NOT_FOUND : *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count) {
    /* Healthy cards have corrected errors, and errors from before their last reset. */
    int is_current = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
    ANSWER(device, count, is_current ? number(device->subject, "ecc_errors") : 7);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    UNLESS_BROKEN(device);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        const char *key = NULL;
        if (field->fieldId == NVML_FI_DEV_REMAPPED_PENDING) key = "remap_pending";
        if (field->fieldId == NVML_FI_DEV_REMAPPED_FAILURE) key = "remap_failed";
        if (field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && DRIVER >= 570) key = "recovery";
        field->nvmlReturn = key ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value.uiVal = key ? number(device->subject, key) : UINT_MAX;
    }
    return NVML_SUCCESS;
}

PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, nvmlProcessInfo_t, "pids")
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlProcessInfo_t, "graphics_pids")
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlProcessInfo_t, "mps_pids")

#if DRIVER >= 510
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, nvmlProcessInfo_t, "pids")
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlProcessInfo_t, "graphics_pids")
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlProcessInfo_t, "mps_pids")

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    UNLESS_BROKEN(device);
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = bytes_of(device, "memory_mib");
    memory->reserved = bytes_of(device, "reserved_mib");
    memory->used = bytes_of(device, "used_mib");
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}
#endif

#if DRIVER >= 525
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *fabric) {
    UNLESS_BROKEN(device);
    if (!*text(device->subject, "fabric_state")) return NVML_ERROR_NOT_SUPPORTED;
    fabric->state = number(device->subject, "fabric_state");
    fabric->status = number(device->subject, "fabric_status");
    return NVML_SUCCESS;
}
#endif

#if DRIVER >= 550
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *fabric) {
    UNLESS_BROKEN(device);
    if (fabric->version != nvmlGpuFabricInfo_v3) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (!*text(device->subject, "fabric_state")) return NVML_ERROR_NOT_SUPPORTED;
    fabric->state = number(device->subject, "fabric_state");
    fabric->status = number(device->subject, "fabric_status");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node) {
    if (!number(device->subject, "numa_node")) REFUSE(NVML_ERROR_NOT_SUPPORTED);
    ANSWER(device, node, number(device->subject, "numa_node"));
}
#endif

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    UNLESS_BROKEN(device);
    if (!*text(device->subject, "mig")) return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = number(device->subject, "mig");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ANSWER(device, count, MOST_INSTANCES);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance) {
    if (index >= MOST_INSTANCES) return NVML_ERROR_INVALID_ARGUMENT;
    *instance = handle(device->card, index + 1);
    return *text((*instance)->subject, "name") ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) { ANSWER(device, id, device->instance); }

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) { ANSWER(device, id, 0); }

/* A card's index, SWITCH or NO_CARD. */
static int far_end(nvmlDevice_t device, unsigned link) {
    char peer[16];
    int length;
    for (const char *rest = text(device->subject, "nvlinks"); sscanf(rest, "%15s%n", peer, &length) == 1; rest += length)
        if (link-- == 0) return strcmp(peer, "switch") ? atoi(peer) : SWITCH;
    return NO_CARD;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *is_active) {
    if (link >= NVML_NVLINK_MAX_LINKS) REFUSE(NVML_ERROR_INVALID_ARGUMENT);
    if (far_end(device, 0) == NO_CARD) REFUSE(NVML_ERROR_NOT_SUPPORTED);
    ANSWER(device, is_active, far_end(device, link) != NO_CARD);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    int peer = far_end(device, link);
    if (peer == NO_CARD) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(device, pci, address(peer == SWITCH ? MOST_CARDS : peer));
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t kind,
                                    nvmlGpuP2PStatus_t *status) {
    int works = kind != NVML_P2P_CAPS_INDEX_NVLINK || (far_end(a, 0) == SWITCH && far_end(b, 0) == SWITCH);
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; link++) works |= far_end(a, link) == b->card;
    ANSWER(b, status, works ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED);
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t *level) {
    record("topology-queries");
    int same_socket = number(a->subject, "socket") == number(b->subject, "socket");
    int same_switch = number(a->subject, "switch") && number(a->subject, "switch") == number(b->subject, "switch");
    ANSWER(b, level, same_switch ? NVML_TOPOLOGY_SINGLE : same_socket ? NVML_TOPOLOGY_NODE : NVML_TOPOLOGY_SYSTEM);
}

#endif
