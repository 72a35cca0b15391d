// Stands in for libcuda: it reads the mask once, and keeps each primary context as a locked file.
// A fork inherits the lock, so a dead process stays listed while its fork lives, as on a real driver.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <unistd.h>

#include "stub.h"

enum { SUCCESS = 0, NOT_INITIALISED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_CONTEXT = 201 };

static struct device {
  int card, has_context, context_file;
  long bytes;
  _Atomic long busy_tick;
} devices[MOST_CARDS];  // by ordinal
static int device_count;
static pid_t started_in;  // CUDA does not work in a fork of the process that started it
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int current, is_bound;

#define NEED_START \
  if (started_in != getpid()) return NOT_INITIALISED
#define NEED_DEVICE(ordinal) \
  NEED_START;                \
  if (ordinal < 0 || ordinal >= device_count) return INVALID_DEVICE

// Each gives the card that one item of a mask names, or -1.

static int card_by_index(const char *item) {
  char *end;
  long card = strtol(item, &end, 10);
  return end != item && card >= 0 && card < card_count() ? card : -1;
}

static int card_by_uuid(const char *item) {
  char uuid[UUID_SIZE];
  for (int card = 0; card < card_count() && strlen(item) > strlen("GPU-"); card++) {
    spell_uuid(card, uuid);
    if (!strncmp(uuid, item, strlen(item))) return card;
  }
  return -1;
}

static int read_mask(void) {
  const char *mask = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7,8";
  int (*card_of)(const char *) = strncmp(mask, "GPU-", 4) ? card_by_index : card_by_uuid;
  int is_named[MOST_CARDS] = {0}, card;
  char *rest = strdupa(mask), *item;
  device_count = 0;
  while ((item = strsep(&rest, ",")) && (card = card_of(item)) >= 0) {
    if (is_named[card]++) return INVALID_DEVICE;
    devices[device_count++].card = card;
  }
  return device_count ? SUCCESS : NO_DEVICE;
}

static int start(const char *caller) {
  if (started_in) return started_in == getpid() ? SUCCESS : NOT_INITIALISED;
  pthread_mutex_lock(&lock);
  int status = started_in ? SUCCESS : read_mask();
  if (!status && !started_in) {
    started_in = getpid();
    if (getenv("STUB_LOG")) fprintf(stderr, "[stub] started by %s\n", caller);
  }
  pthread_mutex_unlock(&lock);
  return status;
}

static long add_memory(int ordinal, long bytes) {
  struct device *device = &devices[ordinal];
  pthread_mutex_lock(&lock);
  long total = device->bytes += bytes;
  ftruncate(device->context_file, total);
  pthread_mutex_unlock(&lock);
  return total;
}

static int open_context(int ordinal, const char *caller) {
  NEED_DEVICE(ordinal);
  struct device *device = &devices[ordinal];
  is_bound = 1;
  pthread_mutex_lock(&lock);
  if (!device->has_context) {
    char path[4096];
    snprintf(path, sizeof path, "%s/" CONTEXT_FILE, getenv("STUB_STATE"), device->card, getpid(), pid_namespace());
    device->context_file = open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0644);
    ftruncate(device->context_file, device->bytes = EMPTY_CONTEXT_BYTES);
    flock(device->context_file, LOCK_EX);
    device->has_context = 1;
    if (getenv("STUB_LOG")) fprintf(stderr, "[stub] context on ordinal %d by %s\n", ordinal, caller);
  }
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

static void note_launch(void) {
  struct device *device = &devices[current];
  long tick = current_tick();
  if (atomic_exchange(&device->busy_tick, tick) == tick) return;
  struct launches *ring = launches_on(device->card);
  if (!ring) return;
  struct mark *mark = &ring->marks[ring->count++ % KEPT_MARKS];
  mark->pid = getpid();
  mark->namespace = pid_namespace();
  mark->tick = tick;  // last, since readers go by it
}

static int visible_count(void) { return device_count; }

static int card_at(int ordinal) { return devices[ordinal].card; }

static int *current_ordinal(void) { return &current; }

int cuInit(unsigned flags) { return start(__func__); }

int cuDriverGetVersion(int *version) {
  *version = CUDA_VERSION_NUMBER;
  return SUCCESS;
}

int cuDeviceGetCount(int *count) {
  NEED_START;
  *count = device_count;
  return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
  NEED_DEVICE(ordinal);
  *device = ordinal;
  return SUCCESS;
}

int cuDeviceGetUuid_v2(char *bytes, int ordinal) {
  NEED_DEVICE(ordinal);
  memset(bytes, 0x11 * (devices[ordinal].card + 1), 16);
  return SUCCESS;
}

int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active) {
  NEED_DEVICE(ordinal);
  *flags = 0;
  *active = devices[ordinal].has_context;
  return SUCCESS;
}

// A context's handle is its ordinal plus one.
int cuDevicePrimaryCtxRetain(void **context, int ordinal) {
  *context = (void *)(ordinal + 1L);
  return open_context(ordinal, __func__);
}

// No references are counted: the first release ends the context.
int cuDevicePrimaryCtxRelease_v2(int ordinal) {
  NEED_DEVICE(ordinal);
  if (devices[ordinal].has_context) close(devices[ordinal].context_file);
  devices[ordinal].has_context = 0;
  return SUCCESS;
}

int cuCtxGetCurrent(void **context) {
  *context = is_bound ? (void *)(current + 1L) : NULL;
  return SUCCESS;
}

int cuCtxSetCurrent(void *context) {
  if (context) current = (long)context - 1;
  return SUCCESS;
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
  NEED_START;
  if (!is_bound) return INVALID_CONTEXT;
  *memory = malloc(bytes);
  add_memory(current, bytes);
  return SUCCESS;
}

int cuGetErrorString(int error, const char **text) {
  *text = "stub";
  return SUCCESS;
}

const struct driver stub_driver = {
    start, open_context, add_memory, visible_count, card_at, current_ordinal, cuDeviceGetUuid_v2, note_launch,
};
