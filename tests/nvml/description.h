/* Reads the file `node` that lies beside the library.
 *
 * Each line is SUBJECT KEY VALUE, and the last line for a key wins. The subject is `node`, a card's
 * index, `all` for every card, or CARD.N for a MIG instance. A key that is missing is 0 or empty.
 *
 *   node      cards N, driver TEXT, start_ms N, call_ms N (each later call), init_error CODE, chatter 1, crash 1,
 *             hang 1 (for as long as the file says so),
 *             device_files DIR (only the cards whose DIR/nvidiaMINOR can be opened are seen, numbered
 *             from 0, as under a device cgroup; subjects in this file keep the node's numbers)
 *   a card    name TEXT, uuid TEXT, memory_mib N, minor N, persistence 1, socket N, switch N (from 1),
 *             nvlinks PEER... (an index or `switch` for each link), mig 1, watts N,
 *             pids, mps_pids and graphics_pids PID[:MIB]... (1024 MiB unless given; -1 for no figure),
 *             used_mib N (by all processes, listed or not), reserved_mib N, numa_node N (its memory is one),
 *             utilisation PERCENT, pid_utilisation PID:PERCENT...,
 *             exclusive 1, fabric_state N, fabric_status CODE, ecc_errors N, remap_pending 1, remap_failed 1,
 *             recovery ACTION, prohibited 1, forbidden 1, lost 1 (no handle) or 2 (a handle only)
 *   instance  name TEXT (which makes it exist), uuid TEXT, memory_mib N, used_mib N, pids PID[:MIB]...
 *   either    FUNCTION CODE, which makes that NVML function fail with the code
 *
 * As `driver 535.43` to `535.86`, it writes the larger process entries of those releases.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    char subject[16], key[64], value[1024];
} lines[2048];
static int line_count;

static const char *beside_library(const char *name) {
    static _Thread_local char path[PATH_MAX];
    Dl_info library;
    dladdr(lines, &library);
    int folder_length = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
    snprintf(path, sizeof path, "%.*s/%s", folder_length, library.dli_fname, name);
    return path;
}

static int read_description(void) {
    FILE *file = fopen(beside_library("node"), "re");
    if (!file) return 0;
    char line[1200];
    for (line_count = 0; line_count < 2048 && fgets(line, sizeof line, file);) {
        typeof(&lines[0]) next = &lines[line_count];
        next->value[0] = 0;
        if (line[0] != '#' && sscanf(line, "%15s %63s %1023[^\n]", next->subject, next->key, next->value) >= 2)
            line_count++;
    }
    fclose(file);
    return 1;
}

static const char *text(const char *subject, const char *key) {
    int is_card = !subject[strspn(subject, "0123456789")];
    for (int n = line_count; n-- > 0;) {
        int applies = !strcmp(lines[n].subject, subject) || (is_card && !strcmp(lines[n].subject, "all"));
        if (applies && !strcmp(lines[n].key, key)) return lines[n].value;
    }
    return "";
}

static unsigned number(const char *subject, const char *key) {
    return strtoul(text(subject, key), NULL, 10);
}

/* Adds this process's pid to a log beside the library. */
static void record(const char *log) {
    int file = open(beside_library(log), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0) return;
    dprintf(file, "%d\n", getpid());
    close(file);
}
