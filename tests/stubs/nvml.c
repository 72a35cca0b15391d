// Stands in for NVML: cards of one size, whose process lists are the files that driver.c holds locked.
// A card's handle is its index plus one. Processes of other PID namespaces are hidden, as an H200's driver hid them.
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "stub.h"

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, UNKNOWN = 999 };

struct row {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance, compute_instance;
};

// The memory of the context with this file, or 0 if nobody holds it any more.
static long held_bytes(DIR *folder, const char *name) {
  struct stat status;
  int file = openat(dirfd(folder), name, O_RDONLY | O_CLOEXEC);
  int is_held = file >= 0 && flock(file, LOCK_SH | LOCK_NB) && !fstat(file, &status);
  close(file);
  return is_held ? status.st_size : 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, struct row *rows) {
  unsigned found = 0, room = *count;
  unsigned long namespace, own_namespace = pid_namespace();
  int card, pid;
  DIR *folder = opendir(getenv("STUB_STATE"));
  if (!folder) return UNKNOWN;
  for (struct dirent *entry; (entry = readdir(folder));) {
    if (sscanf(entry->d_name, CONTEXT_FILE, &card, &pid, &namespace) != 3) continue;
    long bytes = card == handle - 1 && namespace == own_namespace ? held_bytes(folder, entry->d_name) : 0;
    if (!bytes) continue;
    if (rows && found < room) rows[found] = (struct row){pid, bytes, -1, -1};
    found++;
  }
  closedir(folder);
  *count = found;
  return found > room ? INSUFFICIENT_SIZE : SUCCESS;
}

// Utilisation counts only ticks that are over. Copies are no use of the card.

enum { CARD_TICKS = 17, MOST_SAMPLES = 100 };

struct sample {
  unsigned pid;
  unsigned long long timestamp;
  unsigned percent, memory, encoder, decoder;
};

// Steps back through a ring, from `*position`, to the next mark of a tick in [first, end). Gives NULL at the last.
static struct mark *earlier_mark(struct launches *ring, unsigned long *position, long first, long end) {
  while (*position && ring->count - *position < KEPT_MARKS) {
    struct mark *mark = &ring->marks[--*position % KEPT_MARKS];
    long tick = mark->tick;
    if (tick >= first && tick < end) return mark;
    // A mark may be a little out of order, or not yet written, so one old mark does not end the search.
    if (tick < first && ring->marks[(*position - 1) % KEPT_MARKS].tick < first) break;
  }
  return NULL;
}

// This is for the whole card, whichever namespace the work comes from.
int nvmlDeviceGetUtilizationRates(long handle, unsigned *card_and_memory) {
  struct launches *ring = launches_on(handle - 1);
  if (!ring) return UNKNOWN;
  long end = current_tick(), first = end - CARD_TICKS;
  unsigned long position = ring->count, busy_ticks = 0;
  for (struct mark *mark; (mark = earlier_mark(ring, &position, first, end));) busy_ticks |= 1UL << (mark->tick - first);
  card_and_memory[0] = 100 * __builtin_popcountl(busy_ticks) / CARD_TICKS;
  card_and_memory[1] = 0;
  return SUCCESS;
}

// A row's timestamp is the end of that process's last busy tick, and its figure is the average from `since` until now.
int nvmlDeviceGetProcessUtilization(long handle, struct sample *samples, unsigned *count, unsigned long long since) {
  unsigned found = 0, room = samples ? *count : 0;
  *count = MOST_SAMPLES;
  if (!room) return INSUFFICIENT_SIZE;
  struct launches *ring = launches_on(handle - 1);
  if (!ring) return UNKNOWN;
  long end = current_tick(), first = since / TICK_MICROSECONDS;
  if (first < end - KEPT_TICKS) first = end - KEPT_TICKS;
  unsigned long position = ring->count, own_namespace = 0;
  for (struct mark *mark; (mark = earlier_mark(ring, &position, first, end));) {
    if (mark->namespace != (own_namespace = own_namespace ?: pid_namespace())) continue;
    unsigned row = 0;
    while (row < found && samples[row].pid != mark->pid) row++;
    if (row == room) return INSUFFICIENT_SIZE;
    if (row == found) samples[found++] = (struct sample){mark->pid, (mark->tick + 1) * TICK_MICROSECONDS};
    samples[row].percent++;  // it counts ticks for now
  }
  for (unsigned row = 0; row < found; row++) samples[row].percent = 100 * samples[row].percent / (end - first) ?: 1;
  *count = found;
  return found ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetHandleByUUID(const char *wanted, long *handle) {
  char uuid[UUID_SIZE];
  for (int card = 0; card < card_count(); card++) {
    spell_uuid(card, uuid);
    *handle = card + 1;
    if (!strcmp(uuid, wanted)) return SUCCESS;
  }
  return NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(long handle, unsigned long long *total_free_used) {
  total_free_used[0] = CARD_BYTES;
  total_free_used[1] = CARD_BYTES - (1L << 30);
  total_free_used[2] = 1L << 30;
  return SUCCESS;
}

#define ANSWERS(signature, statement) \
  int signature {                     \
    statement;                        \
    return SUCCESS;                   \
  }
ANSWERS(nvmlInit(void), )
ANSWERS(nvmlInit_v2(void), )
ANSWERS(nvmlInitWithFlags(unsigned flags), )
ANSWERS(nvmlShutdown(void), )
ANSWERS(nvmlSystemGetDriverVersion(char *text, unsigned size), strcpy(text, "580.0.0"))
ANSWERS(nvmlSystemGetCudaDriverVersion_v2(int *version), *version = CUDA_VERSION_NUMBER)
ANSWERS(nvmlDeviceGetCount_v2(unsigned *count), *count = card_count())
ANSWERS(nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle), *handle = index + 1)
ANSWERS(nvmlDeviceGetHandleByPciBusId_v2(char *id, long *handle), *handle = 1)
ANSWERS(nvmlDeviceGetName(long handle, char *text, unsigned size), spell_name(handle - 1, text, size))
ANSWERS(nvmlDeviceGetUUID(long handle, char *text, unsigned size), spell_uuid(handle - 1, text))
ANSWERS(nvmlDeviceGetComputeMode(long handle, int *mode), *mode = 0)
ANSWERS(nvmlDeviceGetComputeRunningProcesses(long handle, unsigned *count, void *rows), *count = 0)
ANSWERS(nvmlDeviceGetGraphicsRunningProcesses_v3(long handle, unsigned *count, void *rows), *count = 0)
ANSWERS(nvmlDeviceGetMPSComputeRunningProcesses_v3(long handle, unsigned *count, void *rows), *count = 0)

#define UNSUPPORTED(name) \
  int name() { return NOT_SUPPORTED; }
UNSUPPORTED(nvmlDeviceGetMigMode)
UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)

const char *nvmlErrorString(int error) { return "stub"; }
