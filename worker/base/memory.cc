#include "worker/base/memory.h"

#include <malloc.h>

namespace dslaunch::worker {

void KeepFreedMemory() {
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);
}

void ReturnLargeBlocksWhenFreed() { ::mallopt(M_MMAP_THRESHOLD, 2 << 20); }

}  // namespace dslaunch::worker
