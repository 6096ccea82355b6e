#include "launcher/coordinator/output/doorbell.h"

#include <sys/eventfd.h>

#include "launcher/base/errors.h"

namespace dslaunch {

Doorbell::Doorbell() : fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!fd_) ThrowErrno("cannot make an eventfd");
}

void Doorbell::Ring() const { ::eventfd_write(fd_.Get(), 1); }

void Doorbell::Clear() const {
  eventfd_t rings = 0;
  ::eventfd_read(fd_.Get(), &rings);
}

}  // namespace dslaunch
