/* Cards for the real NVML bindings to talk to. Counters tick every 100 ms.
   GPU-hot draws 300 W. The others report 100 W, and:
     cool   counts them             old    has no counter        mute   reports neither
     slow   counts only 55 W        stuck  never counts          jumps  leaps by 2^40 mJ
     resets starts again from 0     tires  stops counting        loses  loses its counter
     lost   vanishes altogether     wild   reports 9,000 W       MIG-slice is a part of cool
     files  counts the microjoules in the fake RAPL folder under the working one
     leaks  loses 10 ms of energy at each reading of its counter
   FAKE_CARDS is how many can be listed. Under the working folder, faults begin once there is a
   file named faults; gpu-N.pid names a process on the Nth card; and gpu-N.busy makes that card
   busy and takes 1 GiB of its memory. gpu-N.state has its utilisation, temperature, clock,
   reasons for throttling and reported watts, with -1 for each that it does not support. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, LOST_GPU = 15 };
enum { HOT = 1, COOL, OLD, MUTE, LOST, FILES, SLOW, STUCK, JUMPS, RESETS, TIRES, LOSES, WILD, LEAKS,
       SLICE };
static const char *uuids[] = {
    "", "GPU-hot", "GPU-cool", "GPU-old", "GPU-mute", "GPU-lost", "GPU-files", "GPU-slow",
    "GPU-stuck", "GPU-jumps", "GPU-resets", "GPU-tires", "GPU-loses", "GPU-wild", "GPU-leaks",
    "MIG-slice"};
static unsigned long long fault_tick[SLICE + 1];
unsigned long long counter_readings[SLICE + 1];

static unsigned watts(long card) { return card == HOT ? 300 : 100; }

static unsigned long long tick(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 10ULL + now.tv_nsec / 100000000;
}

static int at_fault(long card) {
    if (!fault_tick[card] && !access("faults", F_OK)) fault_tick[card] = tick();
    return fault_tick[card] != 0;
}

static int is_busy(long card) {
    char name[32];
    snprintf(name, sizeof name, "gpu-%ld.busy", card - HOT);
    return !access(name, F_OK);
}

enum { UTILIZATION, TEMPERATURE, CLOCK, REASONS, WATTS };

static int from_state(long card, int figure, unsigned usual, unsigned *value) {
    char name[32];
    int given[5];
    snprintf(name, sizeof name, "gpu-%ld.state", card - HOT);
    FILE *file = fopen(name, "r");
    int count = 0;
    while (file && count < 5 && fscanf(file, "%d", given + count) == 1) ++count;
    if (file) fclose(file);
    *value = figure < count ? given[figure] : usual;
    return figure < count && given[figure] < 0 ? NOT_SUPPORTED : OK;
}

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
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return !strcpy(text, "470.57"); }
int nvmlSystemGetCudaDriverVersion(int *version) { return !(*version = 11040); }
int nvmlDeviceGetName(long card, char *text, unsigned size) { return !strcpy(text, "Fake T4"); }
int nvmlDeviceGetUUID(long card, char *text, unsigned size) { return !strcpy(text, uuids[card]); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { return !(*card = HOT + index); }
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(long slice, long *card) { return !(*card = COOL); }
int nvmlDeviceGetEnforcedPowerLimit(long card, unsigned *milliwatts) { return !(*milliwatts = 4e5); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = getenv("FAKE_CARDS") ? atoi(getenv("FAKE_CARDS")) : 0;
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, long *card) {
    for (*card = HOT; *card <= SLICE; ++*card)
        if (!strcmp(uuid, uuids[*card])) return OK;
    return NOT_FOUND;
}

int nvmlDeviceGetTotalEnergyConsumption(long card, unsigned long long *millijoules) {
    if (card == OLD || card == MUTE || card == SLICE) return NOT_SUPPORTED;
    if ((card == LOST || card == LOSES) && at_fault(card)) return LOST_GPU;
    unsigned long long ticks = 1000000 + tick();
    if (card == STUCK) ticks = 12345;
    if (card == TIRES && at_fault(card)) ticks = 1000000 + fault_tick[card];
    if (card == RESETS && at_fault(card)) ticks = tick() - fault_tick[card];
    *millijoules = ticks * 100 * (card == SLOW ? 55 : watts(card));
    if (card == JUMPS && at_fault(card)) *millijoules += 1ULL << 40;
    if (card == LEAKS) *millijoules -= counter_readings[card] * 10 * watts(card);
    ++counter_readings[card];
    if (card == FILES) *millijoules = microjoules_in_files() / 1000;
    return OK;
}

int nvmlDeviceGetPowerUsage(long card, unsigned *milliwatts) {
    if (from_state(card, WATTS, card == WILD ? 9000 : watts(card), milliwatts)) return NOT_SUPPORTED;
    *milliwatts *= 1000;
    if (card == LOST && at_fault(card)) return LOST_GPU;
    return card == MUTE || card == FILES ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMemoryInfo(long card, unsigned long long total_free_used[3]) {
    total_free_used[2] = (is_busy(card) ? 1536ULL : 512ULL) << 20;
    return OK;
}

int nvmlDeviceGetUtilizationRates(long card, unsigned gpu_and_memory[2]) {
    return from_state(card, UTILIZATION, is_busy(card) ? 95 : 2, gpu_and_memory);
}

int nvmlDeviceGetTemperature(long card, int sensor, unsigned *degrees) {
    return from_state(card, TEMPERATURE, 50, degrees);
}

int nvmlDeviceGetClockInfo(long card, int domain, unsigned *megahertz) {
    return domain == 1 ? from_state(card, CLOCK, 1500, megahertz) : NOT_SUPPORTED;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(long card, unsigned long long *reasons) {
    unsigned bits;
    int status = from_state(card, REASONS, 0, &bits);
    *reasons = bits;
    return status;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, unsigned *first_pid) {
    char name[32];
    unsigned pid;
    snprintf(name, sizeof name, "gpu-%ld.pid", card - HOT);
    FILE *file = fopen(name, "r");
    *count = file && fscanf(file, "%u", &pid) == 1;
    if (file) fclose(file);
    if (*count && !first_pid) return INSUFFICIENT_SIZE;
    if (*count) *first_pid = pid;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v2(long card, unsigned *count, unsigned *first_pid) {
    return nvmlDeviceGetComputeRunningProcesses_v3(card, count, first_pid);
}
