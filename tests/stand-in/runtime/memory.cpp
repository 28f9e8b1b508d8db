// Allocations and copies. Each allocation is poisoned and ends against guard pages, and the host
// cannot touch device memory except while the GPU's work runs.

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "runtime.h"

namespace stand_in {
namespace {

constexpr size_t page = 4096, alignment = 256, guard_bytes = 16 << 20;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

struct Allocation {
  char *pages, *start;
  size_t page_bytes, bytes;
  int device;
  bool pinned;
  // Whether it is an imported file's pages, which take none of the GPU's.
  bool imported = false;

  bool holds(const char* address, size_t length) const {
    size_t offset = address - start;
    return offset <= bytes && length <= bytes - offset;
  }

  void protect(int access) const { mprotect(pages, page_bytes, access); }
};

// By the start of the lower guard.
auto& allocations = *new std::map<const char*, Allocation>;

// The allocation whose pages or guards hold `address`.
const Allocation* near(const void* address) {
  auto after = allocations.upper_bound(static_cast<const char*>(address));
  if (after == allocations.begin()) return nullptr;
  const Allocation& found = std::prev(after)->second;
  return address < found.pages + found.page_bytes + guard_bytes ? &found : nullptr;
}

void* allocate(size_t bytes, bool pinned) {
  forbid_during_capture();
  if (bytes == 0) return nullptr;
  Gpu& device = gpu(current_device());
  if (bytes > device.total_bytes - (pinned ? 0 : device.used_bytes)) {
    throw Failure{hipErrorOutOfMemory};
  }
  size_t page_bytes = round_up(bytes, page);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* range = mmap(nullptr, page_bytes + 2 * guard_bytes, PROT_NONE, flags, -1, 0);
  if (range == MAP_FAILED) throw Failure{hipErrorOutOfMemory};
  char* pages = static_cast<char*>(range) + guard_bytes;
  char* start = pages + page_bytes - round_up(bytes, alignment);
  Allocation allocation{pages, start, page_bytes, bytes, current_device(), pinned};
  allocation.protect(PROT_READ | PROT_WRITE);
  std::memset(pages, poison, page_bytes);
  if (!pinned) {
    allocation.protect(PROT_NONE);
    device.used_bytes += bytes;
  }
  allocations.emplace(static_cast<char*>(range), allocation);
  count_objects(1);
  return start;
}

// What hipImportExternalMemory gives. As in HIP, the descriptor stays the caller's, and the buffer
// that is mapped from this must be freed too.
struct External {
  char* pages;
  size_t bytes;
};

auto& externals = *new std::set<External*>;

External* import(const hipExternalMemoryHandleDesc& description) {
  forbid_during_capture();
  REQUIRE(description.type == hipExternalMemoryHandleTypeOpaqueFd && !description.flags,
          hipErrorInvalidValue, "only a descriptor can be imported, with no flags");
  struct stat facts;
  if (fstat(description.handle.fd, &facts)) throw Failure{hipErrorOutOfMemory};
  size_t bytes = description.size;
  REQUIRE(bytes > 0 && bytes <= size_t(facts.st_size), hipErrorInvalidValue, "the size is wrong");
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* range = mmap(nullptr, round_up(bytes, page) + 2 * guard_bytes, PROT_NONE, flags, -1, 0);
  if (range == MAP_FAILED) throw Failure{hipErrorOutOfMemory};
  char* pages = static_cast<char*>(range) + guard_bytes;
  if (mmap(pages, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, description.handle.fd, 0) != pages) {
    throw Failure{hipErrorOutOfMemory};
  }
  count_objects(1);
  return *externals.insert(new External{pages, bytes}).first;
}

External& live(hipExternalMemory_t handle) {
  auto* external = static_cast<External*>(handle);
  REQUIRE(externals.count(external), hipErrorInvalidValue, "%p is not imported memory", handle);
  return *external;
}

void release(void* start, bool pinned) {
  if (!start) return;
  forbid_during_capture();
  finish_all();
  const Allocation* found = near(start);
  REQUIRE(found && found->start == start && found->pinned == pinned, hipErrorInvalidValue,
          "%p is not the start of a live allocation of this kind", start);
  if (!pinned && !found->imported) gpu(found->device).used_bytes -= found->bytes;
  // The addresses stay reserved, so that a use after this faults.
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  mmap(found->pages, found->page_bytes, PROT_NONE, flags, -1, 0);
  allocations.erase(found->pages - guard_bytes);
  count_objects(-1);
}

// One end of a copy.
struct Range {
  const void* start;
  size_t bytes;
  bool on_device;

  void check(int device) const {
    const Allocation* found = near(start);
    if (!on_device && !found) {
      REQUIRE(start, hipErrorInvalidValue, "the host's address is null");
      return;
    }
    REQUIRE(found, hipErrorInvalidValue, "%p is not in device memory", start);
    REQUIRE(found->holds(static_cast<const char*>(start), bytes), hipErrorInvalidValue,
            "%zu bytes do not fit at %s", bytes, describe_address(start).c_str());
    REQUIRE(found->pinned || (on_device && found->device == device), hipErrorInvalidValue,
            "%p is memory of GPU %d, which does not belong here", start, found->device);
  }
};

void copy(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  if (bytes == 0) return;
  auto is_on_device = [&](const void* address, hipMemcpyKind one_way) {
    if (kind == hipMemcpyDefault) return near(address) != nullptr;
    return kind == one_way || kind == hipMemcpyDeviceToDevice;
  };
  Range target{to, bytes, is_on_device(to, hipMemcpyHostToDevice)};
  Range source{from, bytes, is_on_device(from, hipMemcpyDeviceToHost)};
  auto check = [=, device = device_of(stream)] {
    target.check(device);
    source.check(device);
  };
  check();
  auto distance = std::abs(static_cast<const char*>(to) - static_cast<const char*>(from));
  REQUIRE(size_t(distance) >= bytes, hipErrorInvalidValue, "the ranges overlap");
  REQUIRE((near(to) && near(from)) || !is_capturing(stream), hipErrorStreamCaptureUnsupported,
          "a captured copy needs pinned memory");
  // The real runtime waits for the GPU before it copies into pageable memory.
  if (!near(to)) wait_while_stalled();
  enqueue(stream, [=] {
    check();
    std::memcpy(to, from, bytes);
  });
}

}  // namespace

OpenMemory::OpenMemory(int device) : device_(device) {
  for (auto& [_, each] : allocations) {
    int access = each.imported ? PROT_READ : PROT_READ | PROT_WRITE;
    if (!each.pinned && each.device == device_) each.protect(access);
  }
}

OpenMemory::~OpenMemory() {
  for (auto& [_, each] : allocations) {
    if (!each.pinned && each.device == device_) each.protect(PROT_NONE);
  }
}

void require_device_memory(const void* start, size_t bytes, int device) {
  Range{start, bytes, true}.check(device);
}

std::string describe_address(const void* address) {
  const Allocation* found = near(address);
  if (!found) return "";
  return format("offset %td of a %s allocation of %zu bytes on GPU %d",
                static_cast<const char*>(address) - found->start,
                found->pinned ? "pinned" : "device", found->bytes, found->device);
}

const void* find_damage(int device) {
  static const auto& clean = *new std::string(page, char(poison));
  for (auto& [_, each] : allocations) {
    if (each.device != device || each.imported) continue;
    char *end = each.start + each.bytes, *last = each.pages + each.page_bytes;
    for (auto [from, to] : {std::pair(each.pages, each.start), std::pair(end, last)}) {
      if (std::memcmp(from, clean.data(), to - from) == 0) continue;
      return std::mismatch(from, to, clean.data()).first;
    }
  }
  return nullptr;
}

}  // namespace stand_in

using namespace stand_in;

hipError_t hipMalloc(void** address, size_t bytes) {
  API { output(address) = allocate(bytes, false); };
}

hipError_t hipFree(void* address) {
  API { release(address, false); };
}

hipError_t hipImportExternalMemory(hipExternalMemory_t* memory,
                                   const hipExternalMemoryHandleDesc* description) {
  API { output(memory) = import(*description); };
}

hipError_t hipExternalMemoryGetMappedBuffer(void** address, hipExternalMemory_t memory,
                                            const hipExternalMemoryBufferDesc* range) {
  API {
    auto [pages, bytes] = live(memory);
    REQUIRE(!range->offset && range->size == bytes && !range->flags, hipErrorInvalidValue,
            "only the whole can be mapped, with no flags");
    Allocation allocation{pages, pages, round_up(bytes, page), bytes, current_device(), false, true};
    allocations.emplace(pages - guard_bytes, allocation);
    count_objects(1);
    output(address) = pages;
  };
}

hipError_t hipDestroyExternalMemory(hipExternalMemory_t memory) {
  API {
    External* external = &live(memory);
    externals.erase(external);
    delete external;
    count_objects(-1);
  };
}

hipError_t hipHostMalloc(void** address, size_t bytes, unsigned) {
  API { output(address) = allocate(bytes, true); };
}

hipError_t hipHostFree(void* address) {
  API { release(address, true); };
}

hipError_t hipHostGetDevicePointer(void** mapped, void* address, unsigned flags) {
  API {
    const Allocation* found = near(address);
    REQUIRE(flags == 0, hipErrorInvalidValue, "flags must be 0");
    REQUIRE(found && found->pinned, hipErrorInvalidValue, "%p is not pinned", address);
    output(mapped) = address;
  };
}

hipError_t hipPointerGetAttribute(void* value, hipPointer_attribute attribute, void* address) {
  API {
    REQUIRE(attribute == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, hipErrorInvalidValue,
            "attribute %d is unknown", attribute);
    const Allocation* found = near(address);
    if (!found || !found->holds(static_cast<char*>(address), 1)) {
      throw Failure{hipErrorInvalidValue};
    }
    output(static_cast<int*>(value)) = found->device;
  };
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  API {
    const Gpu& device = gpu(current_device());
    output(free) = device.total_bytes - device.used_bytes;
    output(total) = device.total_bytes;
  };
}

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void* from, size_t bytes, hipStream_t stream) {
  API { copy(to, from, bytes, hipMemcpyHostToDevice, stream); };
}

hipError_t hipMemcpyDtoHAsync(void* to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
  API { copy(to, from, bytes, hipMemcpyDeviceToHost, stream); };
}

hipError_t hipMemcpyDtoDAsync(void* to, void* from, size_t bytes, hipStream_t stream) {
  API { copy(to, from, bytes, hipMemcpyDeviceToDevice, stream); };
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream) {
  API { copy(to, from, bytes, kind, stream); };
}

hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
  API {
    forbid_during_capture();
    copy(to, from, bytes, kind, nullptr);
    finish(nullptr);
  };
}

hipError_t hipMemsetD8Async(void* to, unsigned char value, size_t bytes, hipStream_t stream) {
  API {
    auto check = [=, device = device_of(stream)] { Range{to, bytes, true}.check(device); };
    check();
    enqueue(stream, [=] {
      check();
      std::memset(to, value, bytes);
    });
  };
}
