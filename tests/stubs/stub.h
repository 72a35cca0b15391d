// What the stub libraries agree on.
//
// STUB_CARDS is the number of cards, at most 9, and STUB_MODELS may give their names, with commas between them.
// STUB_STATE is a folder with a file for each primary context. Its process keeps the file locked, and the file's size
// is the memory of its row in NVML.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

// The part of driver.c that runtime.c uses. `caller` is for STUB_LOG.
struct driver {
  int (*start)(const char *caller);
  int (*open_context)(int ordinal, const char *caller);
  long (*add_memory)(int ordinal, long bytes);  // gives the row's new size
  int (*visible_count)(void);
  int (*card_at)(int ordinal);
  int *(*current_ordinal)(void);
  int (*uuid)(char *bytes, int ordinal);
};
