#include "tests/allocator/opencl/aliased_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/allocator/opencl/fixture.h"
#include "weir/opencl.h"

bool alias_opencl_memory;

extern "C" {
decltype(weir_create) __real_weir_create;
extern const weir_backend __real_opencl_backend;
weir_backend __wrap_opencl_backend;  // which the linker gives weir in place of that one
}

namespace {

weir_allocator *latest;

weir_status Check(bool worked) {
  return worked ? WEIR_OK : weir_fail(WEIR_ERROR_DRIVER, "%s", strerror(errno));
}

// Work that comes after an unmap crashes the test.
void *Forbid(void *address, size_t size) {
  return mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1,
              0);
}

// With no source, a fill.
struct Transfer {
  char *dst;
  const char *src;
  weir_copy_shape shape;
  unsigned char value;
};

void CL_CALLBACK Run(void *argument) {
  const auto &[dst, src, shape, value] = *static_cast<Transfer *>(argument);
  if (!src) memset(dst, value, shape.width);
  for (size_t z = 0; src && z < shape.depth; z++) {
    for (size_t y = 0; y < shape.height; y++) {
      memcpy(dst + z * shape.dst_slice_pitch + y * shape.dst_pitch,
             src + z * shape.src_slice_pitch + y * shape.src_pitch, shape.width);
    }
  }
}

weir_status Queue(int index, void *stream, Transfer transfer) {
  weir_device *device = nullptr;
  weir_opencl_info info = WEIR_OPENCL_INFO_INIT;
  EXPECT_OK(weir_device_get(latest, WEIR_OPENCL, index, &device));
  EXPECT_OK(weir_opencl_describe(device, &info));
  cl_command_queue queue = stream ? static_cast<cl_command_queue>(stream) : info.queue;
  return opencl_check("clEnqueueNativeKernel",
                      CL(EnqueueNativeKernel)(queue, Run, &transfer, sizeof transfer, 0, nullptr,
                                              nullptr, 0, nullptr, nullptr));
}

weir_backend WithAliases(weir_backend table) {
  table.describe = [](void *context, int device, weir_device_traits *out) {
    out->granularity = 2 * kMiB;
    return __real_opencl_backend.describe(context, device, out);
  };
  table.reserve = [](void *, int, size_t size, void **out) {
    char *range = static_cast<char *>(Forbid(nullptr, size + 2 * kMiB));
    if (range == MAP_FAILED) return Check(false);
    const size_t lead = -reinterpret_cast<uintptr_t>(range) % (2 * kMiB);
    munmap(range, lead);
    munmap(range + lead + size, 2 * kMiB - lead);
    *out = range + lead;
    return WEIR_OK;
  };
  table.unreserve = [](void *, int, void *address, size_t size) {
    return Check(munmap(address, size) == 0);
  };
  table.chunk_create = [](void *, int, size_t size, unsigned, uint64_t *out) {
    const int file = memfd_create("chunk", MFD_CLOEXEC);
    *out = file;
    return Check(file >= 0 && ftruncate(file, size) == 0);
  };
  table.chunk_release = [](void *, int, uint64_t chunk) { return Check(close(chunk) == 0); };
  table.map = [](void *, int, void *address, size_t size, uint64_t chunk) {
    return Check(mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, chunk, 0) ==
                 address);
  };
  table.grant = [](void *, int, void *, size_t, uint64_t) { return WEIR_OK; };
  table.unmap = [](void *, int, void *address, size_t size) {
    return Check(Forbid(address, size) == address);
  };
  table.copy = [](void *, int device, void *stream, void *dst, const void *src,
                  const weir_copy_shape *shape) {
    return Queue(device, stream,
                 {static_cast<char *>(dst), static_cast<const char *>(src), *shape, 0});
  };
  table.fill = [](void *, int device, void *stream, void *dst, unsigned char value, size_t size) {
    return Queue(device, stream,
                 {static_cast<char *>(dst), nullptr, WEIR_COPY_SHAPE_INIT(size), value});
  };
  return table;
}

}  // namespace

extern "C" weir_status __wrap_weir_create(const weir_options *options, weir_allocator **out) {
  __wrap_opencl_backend = __real_opencl_backend;
  if (alias_opencl_memory) __wrap_opencl_backend = WithAliases(__real_opencl_backend);
  const weir_status status = __real_weir_create(options, out);
  latest = *out;
  return status;
}
