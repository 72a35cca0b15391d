// Stands in for libcudart under a real CUDA build of torch. Kernels do nothing, and device memory is host memory.
//
// Which call starts the driver or opens a context is this file's own rule. Opening one is certain for cudaSetDevice,
// cudaMalloc and kernel launches, and inferred for the rest.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include "stub.h"

// Loaded on first need, as by the real runtime, so that a process that leaves CUDA alone has no libcuda.
static void *libcuda(void) { return dlopen("libcuda.so.1", RTLD_NOW); }

static const struct driver *driver(void) {
  static const struct driver *loaded;
  return loaded ?: (loaded = dlsym(libcuda(), "stub_driver"));
}

#define CURRENT (*driver()->current_ordinal())
#define TRY(call)              \
  do {                         \
    int status = call;         \
    if (status) return status; \
  } while (0)
#define START TRY(driver()->start(__func__))
#define OPEN_CONTEXT \
  START;             \
  TRY(driver()->open_context(CURRENT, __func__))

// Each defines a call that runs one statement and succeeds.
#define NEEDS_NOTHING(signature, statement) \
  cudaError_t signature {                   \
    statement;                              \
    return cudaSuccess;                     \
  }
#define STARTS(signature, statement) NEEDS_NOTHING(signature, START; statement)
#define OPENS_CONTEXT(signature, statement) NEEDS_NOTHING(signature, OPEN_CONTEXT; statement)

// Devices

NEEDS_NOTHING(cudaGetLastError(void), )
NEEDS_NOTHING(cudaPeekAtLastError(void), )
NEEDS_NOTHING(cudaDriverGetVersion(int *version), *version = CUDA_VERSION_NUMBER)
NEEDS_NOTHING(cudaDeviceCanAccessPeer(int *can, int ordinal, int peer), *can = 0)
STARTS(cudaGetDevice(int *ordinal), *ordinal = CURRENT)
OPENS_CONTEXT(cudaDeviceSynchronize(void), )

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 0;
  START;
  *count = driver()->visible_count();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  START;
  TRY(driver()->open_context(ordinal, __func__));
  CURRENT = ordinal;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
  START;
  *properties = (struct cudaDeviceProp){
      .major = 9,
      .totalGlobalMem = CARD_BYTES,
      .warpSize = 32,
      .multiProcessorCount = 132,
      .maxThreadsPerMultiProcessor = 2048,
      .maxThreadsPerBlock = 1024,
      .sharedMemPerBlock = 49152,
      .regsPerMultiprocessor = 65536,
      .maxGridSize = {65535, 65535, 65535},
      .maxThreadsDim = {1024, 1024, 1024},
  };
  TRY(driver()->uuid(properties->uuid.bytes, ordinal));
  spell_name(driver()->card_at(ordinal), properties->name, sizeof properties->name);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int ordinal) {
  START;
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = 9; break;
    case cudaDevAttrComputeCapabilityMinor: *value = 0; break;
    default: *value = 1;
  }
  return cudaSuccess;
}

// Device memory. Each block has a page in front of it, which says what to give back.

enum { PAGE = 4096 };
struct header {
  size_t bytes;
  int ordinal;
};

static void *map(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

// Only the process's own memory counts against the card's.
static size_t free_bytes(void) { return CARD_BYTES - driver()->add_memory(CURRENT, 0); }

cudaError_t cudaMalloc(void **memory, size_t bytes) {
  OPEN_CONTEXT;
  struct header *header = bytes <= free_bytes() ? map(PAGE + bytes) : NULL;
  if (!header) return cudaErrorMemoryAllocation;
  *header = (struct header){bytes, CURRENT};
  driver()->add_memory(CURRENT, bytes);
  *memory = (char *)header + PAGE;
  return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
  OPEN_CONTEXT;
  if (!memory) return cudaSuccess;
  struct header *header = (struct header *)((char *)memory - PAGE);
  driver()->add_memory(header->ordinal, -header->bytes);
  munmap(header, PAGE + header->bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **memory, size_t bytes, cudaStream_t stream) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) { return cudaFree(memory); }

OPENS_CONTEXT(cudaMemGetInfo(size_t *free, size_t *total), *free = free_bytes(); *total = CARD_BYTES)
OPENS_CONTEXT(cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind), memmove(to, from, bytes))
OPENS_CONTEXT(cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream),
              memmove(to, from, bytes))
OPENS_CONTEXT(cudaMemcpyPeerAsync(void *to, int to_ordinal, const void *from, int from_ordinal, size_t bytes,
                                  cudaStream_t stream),
              memmove(to, from, bytes))
OPENS_CONTEXT(cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream), memset(to, value, bytes))

// The pools of `backend:cudaMallocAsync`, whose figures are made up.

STARTS(cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int ordinal), *pool = (void *)8)
NEEDS_NOTHING(cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value), )
NEEDS_NOTHING(cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes), )
NEEDS_NOTHING(cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value),
              *(long *)value = 32 << 20)
NEEDS_NOTHING(cudaDeviceGetGraphMemAttribute(int ordinal, enum cudaGraphMemAttributeType attribute, void *value),
              *(long *)value = 0)

// Pinned host memory, which is never given back.

enum { MOST_PINNED = 4096 };
static struct {
  char *start, *end;
} pinned[MOST_PINNED];
static _Atomic int pinned_count;

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags) {
  OPEN_CONTEXT;
  if (pinned_count >= MOST_PINNED || !(*memory = map(bytes + 1))) return cudaErrorMemoryAllocation;
  int slot = pinned_count++;
  pinned[slot].start = *memory;
  pinned[slot].end = (char *)*memory + bytes;
  return cudaSuccess;
}

NEEDS_NOTHING(cudaFreeHost(void *memory), )

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer) {
  START;
  memset(attributes, 0, sizeof *attributes);
  for (int slot = 0; slot < pinned_count; slot++)
    if ((char *)pointer >= pinned[slot].start && (char *)pointer < pinned[slot].end)
      attributes->type = cudaMemoryTypeHost;
  return cudaSuccess;
}

// Streams and events. All work is done at once, and no stream ever captures a graph.

static void *new_handle(void) {
  static _Atomic long last = 0x1000;
  return (void *)(last += 16);
}

OPENS_CONTEXT(cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority), *stream = new_handle())
OPENS_CONTEXT(cudaDeviceGetStreamPriorityRange(int *least, int *greatest), *least = 0; *greatest = -3)
OPENS_CONTEXT(cudaStreamSynchronize(cudaStream_t stream), )
OPENS_CONTEXT(cudaStreamQuery(cudaStream_t stream), )
OPENS_CONTEXT(cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags), )
OPENS_CONTEXT(cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *capture),
              *capture = cudaStreamCaptureStatusNone)
OPENS_CONTEXT(cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *capture,
                                       unsigned long long *id, cudaGraph_t *graph, const cudaGraphNode_t **nodes,
                                       const cudaGraphEdgeData **edges, size_t *count),
              *capture = cudaStreamCaptureStatusNone)
NEEDS_NOTHING(cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode), )
OPENS_CONTEXT(cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags), *event = new_handle())
OPENS_CONTEXT(cudaEventRecord(cudaEvent_t event, cudaStream_t stream), )
OPENS_CONTEXT(cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags), )
NEEDS_NOTHING(cudaEventQuery(cudaEvent_t event), )
NEEDS_NOTHING(cudaEventSynchronize(cudaEvent_t event), )
NEEDS_NOTHING(cudaEventDestroy(cudaEvent_t event), )

// Kernels. The names with underscores are those that nvcc's generated code calls.

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
  OPEN_CONTEXT;
  *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = 90, .binaryVersion = 90};
  return cudaSuccess;
}

// The stand-in for cuBLAS calls this too.
void stub_launch(void) { driver()->note_launch(); }

OPENS_CONTEXT(cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                               cudaStream_t stream),
              stub_launch())
OPENS_CONTEXT(cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments), stub_launch())
OPENS_CONTEXT(__cudaLaunchKernel(), stub_launch())
NEEDS_NOTHING(__cudaGetKernel(const void **kernel, const void *function), *kernel = function)
NEEDS_NOTHING(__cudaPushCallConfiguration(), )
NEEDS_NOTHING(__cudaPopCallConfiguration(), )

// The driver's functions. One that driver.c lacks does nothing, and succeeds.

static int succeed(void) { return 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *result) {
  *function = dlsym(libcuda(), name) ?: (void *)succeed;
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}
