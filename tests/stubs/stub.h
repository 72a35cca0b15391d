// What the stub libraries agree on.
//
// STUB_CARDS is the number of cards, at most 9, and STUB_MODELS may give their names, with commas between them.
// STUB_STATE is a folder with a file for each primary context. Its process keeps the file locked, and the file's size
// is the memory of its row in NVML. It also has a file for each card, with the recent launches of kernels.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CARD_BYTES (8L << 30)
#define EMPTY_CONTEXT_BYTES (600L << 20)
#define CUDA_VERSION_NUMBER 13000
#define CONTEXT_FILE "%d.%d.%lu"  // card, PID, PID namespace

enum { MOST_CARDS = 9, UUID_SIZE = sizeof "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx" };

static inline int card_count(void) { return atoi(getenv("STUB_CARDS")); }

static inline void spell_name(int card, char *text, unsigned size) {
  char *models = strdup(getenv("STUB_MODELS") ?: ""), *rest = models, *model = NULL;
  for (int position = 0; position <= card; position++) model = strsep(&rest, ",");
  snprintf(text, size, "%s", model && *model ? model : "Stub card");
  free(models);
}

// Every digit of a card's UUID is its index plus one.
static inline void spell_uuid(int card, char *text) {
  for (strcpy(text, "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"); *text; text++)
    if (*text == 'x') *text = '1' + card;
}

static inline unsigned long pid_namespace(void) {
  struct stat link;
  return stat("/proc/self/ns/pid", &link) ? 0 : link.st_ino;
}

// Kernels take no time. So time is cut into ticks, and a process is busy in each tick in which it launches one.
enum { TICK_MICROSECONDS = 10000, KEPT_TICKS = 1000, KEPT_MARKS = 1 << 14 };

// A ring, to which a process adds one mark for each of its busy ticks.
struct launches {
  _Atomic unsigned long count;
  struct mark {
    _Atomic long tick;
    int pid;
    unsigned long namespace;
  } marks[KEPT_MARKS];
};

static inline long current_tick(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (now.tv_sec * 1000000 + now.tv_nsec / 1000) / TICK_MICROSECONDS;
}

// A card's ring, which all processes share, or NULL if the folder is gone. It is mapped once.
static inline struct launches *launches_on(int card) {
  static struct launches *mapped[MOST_CARDS];
  if (mapped[card]) return mapped[card];
  char path[4096];
  snprintf(path, sizeof path, "%s/launches.%d", getenv("STUB_STATE"), card);
  int file = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0644);
  if (file < 0) return NULL;
  ftruncate(file, sizeof(struct launches));
  void *ring = mmap(NULL, sizeof(struct launches), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return mapped[card] = ring == MAP_FAILED ? NULL : ring;
}

// The part of driver.c that runtime.c uses. `caller` is for STUB_LOG.
struct driver {
  int (*start)(const char *caller);
  int (*open_context)(int ordinal, const char *caller);
  long (*add_memory)(int ordinal, long bytes);  // gives the row's new size
  int (*visible_count)(void);
  int (*card_at)(int ordinal);
  int *(*current_ordinal)(void);
  int (*uuid)(char *bytes, int ordinal);
  void (*note_launch)(void);  // on the current device
};
