// weir for C++17: owners, guards and a std::pmr resource, all inline over the C calls, whose
// contracts they keep. Devices and streams stay the C handles, and get() gives an owner's, so the
// rest of the C API works as it is.
//
// Failures throw. A destructor cannot, and leaves the cause in weir_last_error.
#ifndef WEIR_WEIR_HPP
#define WEIR_WEIR_HPP

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <new>
#include <stdexcept>

#include "weir/pool.h"
#include "weir/weir.h"

namespace weir {

// ---- Errors ----

class Error : public std::runtime_error {
 public:
  Error(weir_status status, const char *message) : std::runtime_error(message), status_(status) {}
  weir_status status() const noexcept { return status_; }

 private:
  weir_status status_;
};

// No Error, because containers and their callers expect a std::bad_alloc.
class OutOfMemory : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  explicit OutOfMemory(const char *message) : message_(message) {}
  const char *what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // unlike a string, it is copied without throwing
};

// Throws what a C call's status stands for, with the message of weir_last_error.
inline void check(weir_status status) {
  if (status == WEIR_ERROR_OUT_OF_MEMORY || status == WEIR_ERROR_HOST_MEMORY) {
    throw OutOfMemory(weir_last_error());
  }
  if (status != WEIR_OK) throw Error(status, weir_last_error());
}

namespace detail {

// Calls a function whose last parameter receives a handle.
template <typename Handle, typename Function, typename... Arguments>
Handle *receive(Function function, Arguments... arguments) {
  Handle *handle = nullptr;
  check(function(arguments..., &handle));
  return handle;
}

inline weir_status free_block(weir_device *device, void *pointer) noexcept {
  return weir_free(weir_device_describe(device)->allocator, pointer);
}

struct Destroy {
  void operator()(weir_allocator *allocator) const noexcept { weir_destroy(allocator); }
  void operator()(weir_pool *pool) const noexcept { weir_pool_destroy(pool); }
};

template <weir_status (*end)(weir_device *, void *)>
struct EndOnDevice {
  weir_device *device;
  void operator()(void *handle) const noexcept { end(device, handle); }
};

// An open route or capture. Its address is the token, so it cannot move.
class Routing {
 public:
  Routing(const Routing &) = delete;
  Routing &operator=(const Routing &) = delete;

 protected:
  Routing(weir_status (*begin)(weir_pool *, const weir_route *), weir_pool *pool, weir_route rule)
      : pool_(pool) {
    rule.token = this;
    check(begin(pool, &rule));
  }
  ~Routing() { weir_route_end_by_token(pool_, this); }

  static weir_route rule_for(void *stream) noexcept {
    weir_route rule = WEIR_ROUTE_INIT;
    rule.stream = stream;
    return rule;
  }

 private:
  weir_pool *pool_;
};

}  // namespace detail

// ---- Owners ----
//
// They move and do not copy. One that was moved from holds null.

// A device of the process-wide allocator, by a name such as "cuda:0", "pinned" or "host".
inline weir_device *device(const char *name) {
  auto *allocator = detail::receive<weir_allocator>(weir_default);
  return detail::receive<weir_device>(weir_device_find, allocator, name);
}

// An allocator apart from the process-wide one. It must outlive all that is made on its devices.
class Allocator {
 public:
  Allocator() : handle_(detail::receive<weir_allocator>(weir_create, nullptr)) {}
  explicit Allocator(const weir_options &options)
      : handle_(detail::receive<weir_allocator>(weir_create, &options)) {}

  weir_allocator *get() const noexcept { return handle_.get(); }
  weir_device *device(const char *name) const {
    return detail::receive<weir_device>(weir_device_find, get(), name);
  }

 private:
  std::unique_ptr<weir_allocator, detail::Destroy> handle_;
};

// A new, attached stream. Its blocks may outlive it.
class Stream {
 public:
  explicit Stream(weir_device *device)
      : handle_(detail::receive<void>(weir_stream_create, device), {device}) {}

  void *get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<void, detail::EndOnDevice<weir_stream_destroy>> handle_;
};

// A private pool. Its blocks may outlive it, but its guards and graphs may not.
class Pool {
 public:
  explicit Pool(weir_device *device, const weir_pool_options &options = WEIR_POOL_OPTIONS_INIT)
      : handle_(detail::receive<weir_pool>(weir_pool_create, device, &options)), device_(device) {}

  weir_pool *get() const noexcept { return handle_.get(); }
  weir_device *device() const noexcept { return device_; }

 private:
  std::unique_ptr<weir_pool, detail::Destroy> handle_;
  weir_device *device_;
};

// Memory for work on `stream`, which must still exist, or have been retired, when the block ends.
class Block {
 public:
  Block() noexcept = default;
  Block(weir_device *device, std::size_t size, void *stream = nullptr, std::size_t alignment = 0)
      : pointer_(detail::receive<void>(weir_alloc_aligned, device, size, alignment, stream),
                 {device}),
        size_(size) {}
  Block(Pool &pool, std::size_t size, void *stream = nullptr, std::size_t alignment = 0)
      : pointer_(detail::receive<void>(weir_pool_alloc, pool.get(), size, alignment, stream),
                 {pool.device()}),
        size_(size) {}

  void *get() const noexcept { return pointer_.get(); }
  std::size_t size() const noexcept { return pointer_ ? size_ : 0; }

  // Says that work on `stream`, another stream of its device, uses it too.
  void record_stream(void *stream) const {
    if (pointer_) check(weir_record_stream(pointer_.get_deleter().device, get(), stream));
  }

  // Leaves the block to the caller, who frees it with weir_free.
  [[nodiscard]] void *release() noexcept { return pointer_.release(); }

 private:
  std::unique_ptr<void, detail::EndOnDevice<detail::free_block>> pointer_;
  std::size_t size_ = 0;
};

// ---- Guards ----
//
// They neither move nor copy, and may end in any order and on any thread.

// Keeps a stream of the caller's attached. The stream must outlive the guard.
class AttachGuard {
 public:
  [[nodiscard]] AttachGuard(weir_device *device, void *stream) : device_(device), stream_(stream) {
    check(weir_stream_attach(device, stream));
  }
  AttachGuard(const AttachGuard &) = delete;
  AttachGuard &operator=(const AttachGuard &) = delete;
  ~AttachGuard() { weir_stream_retire(device_, stream_); }

 private:
  weir_device *device_;
  void *stream_;
};

// Sends the requests on `stream`, or those that `rule` matches, to a pool. The guard sets the
// token.
class RouteGuard : detail::Routing {
 public:
  [[nodiscard]] RouteGuard(Pool &pool, const weir_route &rule)
      : Routing(weir_route_begin, pool.get(), rule) {}
  [[nodiscard]] RouteGuard(Pool &pool, void *stream) : RouteGuard(pool, rule_for(stream)) {}
};

// Declares a capture, and must enclose the driver's own begin and end. The graph's hold on the pool
// stays until weir_capture_release or the end of the pool.
class CaptureGuard : detail::Routing {
 public:
  [[nodiscard]] CaptureGuard(Pool &pool, const weir_route &rule)
      : Routing(weir_capture_begin, pool.get(), rule) {}
  [[nodiscard]] CaptureGuard(Pool &pool, void *stream) : CaptureGuard(pool, rule_for(stream)) {}
};

// ---- Standard containers ----

// Memory that the CPU can use, from a device such as "host" or "pinned". Freed pinned memory is not
// reused before the work then queued on `stream` is finished, so a container may end during a copy.
class HostResource final : public std::pmr::memory_resource {
 public:
  explicit HostResource(weir_device *device, void *stream = nullptr)
      : device_(device), stream_(stream) {
    if (!device || !weir_device_describe(device)->host_memory) {
      throw Error(WEIR_ERROR_ARGUMENT, "a HostResource needs a device such as host or pinned");
    }
  }

 private:
  void *do_allocate(std::size_t size, std::size_t alignment) override {
    return Block(device_, size ? size : 1, stream_, alignment).release();  // it may not give null
  }
  void do_deallocate(void *pointer, std::size_t, std::size_t) override {
    weir_free_on_stream(device_, pointer, stream_);
  }
  // Containers pass memory between equal resources, and another's stream would not protect it.
  bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override {
    return this == &other;
  }

  weir_device *device_;
  void *stream_;
};

}  // namespace weir

#endif
