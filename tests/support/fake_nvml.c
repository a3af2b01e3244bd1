/* Cards for the real NVML bindings to talk to.
   GPU-hot draws 300 W and GPU-cool 100 W, on counters that tick every 100 ms. GPU-old reports
   100 W but has no counter. GPU-mute reports neither. GPU-lost vanishes after three readings.
   GPU-files counts the microjoules in the files of the fake RAPL folder under the working one. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, LOST_GPU = 15 };
enum { HOT = 1, COOL, OLD, MUTE, LOST, FILES };
static const char *uuids[] = {
    "", "GPU-hot", "GPU-cool", "GPU-old", "GPU-mute", "GPU-lost", "GPU-files"};

static unsigned watts(long card) { return card == HOT ? 300 : 100; }

static unsigned long long microjoules_in_files(void) {
    unsigned long long sum = 0, each;
    glob_t paths;
    if (glob("rapl/intel-rapl/*/energy_uj", 0, NULL, &paths)) return 0;
    for (size_t n = 0; n < paths.gl_pathc; ++n) {
        FILE *file = fopen(paths.gl_pathv[n], "r");
        if (fscanf(file, "%llu", &each) == 1) sum += each;
        fclose(file);
    }
    globfree(&paths);
    return sum;
}

int nvmlInitWithFlags(unsigned flags) { return OK; }

int nvmlDeviceGetHandleByUUID(const char *uuid, long *card) {
    for (*card = HOT; *card <= FILES; ++*card)
        if (!strcmp(uuid, uuids[*card])) return OK;
    return NOT_FOUND;
}

int nvmlDeviceGetTotalEnergyConsumption(long card, unsigned long long *millijoules) {
    static int readings;
    struct timespec now;
    if (card == OLD || card == MUTE) return NOT_SUPPORTED;
    if (card == LOST && ++readings > 3) return LOST_GPU;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = (now.tv_sec * 10ULL + now.tv_nsec / 100000000) * 100 * watts(card);
    if (card == FILES) *millijoules = microjoules_in_files() / 1000;
    return OK;
}

int nvmlDeviceGetPowerUsage(long card, unsigned *milliwatts) {
    *milliwatts = 1000 * watts(card);
    return card == MUTE ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMemoryInfo(long card, unsigned long long total_free_used[3]) {
    total_free_used[2] = 512ULL << 20;
    return OK;
}
