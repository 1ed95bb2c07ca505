// Makes mimalloc the allocator of a whole process, gRPC included. conda-forge's build does not do that by itself.
#include <malloc.h>
#include <mimalloc-new-delete.h>
#include <mimalloc.h>

#include <cstdlib>

extern "C" {
void* malloc(size_t size) noexcept { return mi_malloc(size); }
void* calloc(size_t count, size_t size) noexcept { return mi_calloc(count, size); }
void* realloc(void* data, size_t size) noexcept { return mi_realloc(data, size); }
void free(void* data) noexcept { mi_free(data); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return mi_aligned_alloc(alignment, size); }
void* memalign(size_t alignment, size_t size) noexcept { return mi_memalign(alignment, size); }
int posix_memalign(void** data, size_t alignment, size_t size) noexcept {
  return mi_posix_memalign(data, alignment, size);
}
void* valloc(size_t size) noexcept { return mi_valloc(size); }
void* pvalloc(size_t size) noexcept { return mi_pvalloc(size); }
size_t malloc_usable_size(void* data) noexcept { return mi_usable_size(data); }
}
