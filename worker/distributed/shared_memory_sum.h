#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace dslaunch::worker {

class Group;

/// An all-reduce for the CPU ranks of one machine. Gloo's sockets and threads take far longer than
/// adding up a small model's gradients does.
class SharedMemorySum {
 public:
  /// Collective. Null on every rank if one cannot reach the memory, as from another container.
  [[nodiscard]] static std::unique_ptr<SharedMemorySum> Connect(Group& group);

  SharedMemorySum(const SharedMemorySum&) = delete;
  SharedMemorySum& operator=(const SharedMemorySum&) = delete;
  ~SharedMemorySum();

  /// Collective. Every rank gets the same bits. Throws PeerFailure if a rank has died.
  void Sum(const at::Tensor& tensor);

 private:
  struct Header;

  SharedMemorySum(int rank, int size, void* memory);

  [[nodiscard]] static std::size_t MappedSize(int size);
  [[nodiscard]] char* Slot(int rank) const;
  void Barrier();
  void RequireLivePeers() const;

  int rank_;
  int size_;
  Header* header_;
  bool spins_;
  at::Tensor pids_;
};

}  // namespace dslaunch::worker
