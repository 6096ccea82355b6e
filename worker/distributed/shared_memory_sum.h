#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

namespace dslaunch::worker {

class Group;

/// An all-reduce for the CPU ranks of one machine. Gloo's sockets and threads take far longer than
/// adding up a small model's gradients does.
class SharedMemorySum {
 public:
  /// Collective. Null on every rank if one cannot reach the memory, as from another container.
  [[nodiscard]] static std::unique_ptr<SharedMemorySum> Connect(Group& group,
                                                                std::chrono::seconds timeout);

  SharedMemorySum(const SharedMemorySum&) = delete;
  SharedMemorySum& operator=(const SharedMemorySum&) = delete;
  ~SharedMemorySum();

  /// Collective. Every rank gets the same bits. Throws PeerFailure if a rank has died, or keeps
  /// the others waiting for the time-out.
  void Sum(const at::Tensor& tensor);

 private:
  struct Header;

  SharedMemorySum(int rank, int size, void* memory, std::chrono::seconds timeout);

  [[nodiscard]] static std::size_t MappedSize(int size);
  [[nodiscard]] char* Slot(int rank) const;
  /// For each rank, one more than the last round in which it went to sleep.
  [[nodiscard]] std::span<std::atomic<std::uint32_t>> SleepMarks() const;
  void Barrier();
  void RequireLivePeers() const;
  [[noreturn]] void FailOnLatePeers(std::uint32_t round) const;

  int rank_;
  int size_;
  Header* header_;
  std::chrono::seconds timeout_;
  bool spins_;
  at::Tensor pids_;
};

}  // namespace dslaunch::worker
