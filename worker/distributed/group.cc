#include "worker/distributed/group.h"

#include <fmt/format.h>

#include <vector>

#include "worker/base/errors.h"
#include "worker/distributed/backends.h"

namespace dslaunch::worker {
namespace {

// A bad argument throws when the work is made. What throws here is a lost or silent peer.
void Await(const c10::intrusive_ptr<c10d::Work>& work) {
  try {
    work->wait();
  } catch (const c10::Error& error) {
    throw PeerFailure(fmt::format("a collective failed: {}", error.what_without_backtrace()));
  } catch (const std::exception& error) {
    throw PeerFailure(fmt::format("a collective failed: {}", error.what()));
  }
}

}  // namespace

Group::Group(const RankInfo& info, const c10::intrusive_ptr<c10d::Store>& store, bool use_gpus)
    : rank_(info.rank), size_(info.world_size) {
  if (use_gpus) {
    device_ = c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(info.local_rank));
    SelectGpu(device_);  // first, or every rank would also take memory on GPU 0
    // A launched rank uses NCCL even alone, so that one GPU is enough to try a set-up.
    if (size_ > 1 || info.under_dslaunch) backend_ = ConnectNccl(info, store, device_);
  } else if (size_ > 1) {
    backend_ = ConnectGloo(info, store);
  }
}

std::string Group::Describe() const {
  const char* kind = device_.is_cuda() ? "GPU" : "CPU";
  const std::string ranks = size_ == 1 ? fmt::format("1 rank on a {}", kind)
                                       : fmt::format("{} ranks on {}s", size_, kind);
  return backend_ ? fmt::format("{} over {}", ranks, backend_->getBackendName()) : ranks;
}

void Group::Sum(const at::Tensor& tensor) {
  if (!backend_) return;
  std::vector<at::Tensor> tensors{tensor};
  Await(backend_->allreduce(tensors));
}

void Group::Broadcast(const at::Tensor& tensor) {
  if (!backend_) return;
  std::vector<at::Tensor> tensors{tensor};
  Await(backend_->broadcast(tensors));
}

void Group::Close() {
  if (backend_) backend_->shutdown();
}

}  // namespace dslaunch::worker
