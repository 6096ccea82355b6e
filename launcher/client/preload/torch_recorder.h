#pragma once

#include <cstdint>
#include <string_view>

// Calls into the PyTorch that a process has loaded. What it lacks is left undone.
namespace dslaunch::preload {

enum class Backend : std::uint8_t { kGloo, kNccl };

/// Is given text, or nothing if it could not be had, and the ending of its file.
using Save = void (*)(std::string_view text, const char* ending);

/// False if there is no Flight Recorder. Nothing below may be called until it was true.
[[nodiscard]] bool FindRecorder();

/// Whether a call of pthread_getname_np from `address` is the recorder noting a collective.
[[nodiscard]] bool IsNotingACall(const void* address);

/// The number of the backward pass that the calling thread is in, or -1.
[[nodiscard]] int CurrentBackwardPass();

/// Lets the calling thread look at CUDA events while another captures a graph, which the look
/// would otherwise spoil.
void SpareGraphCaptures();

/// A dump queries CUDA events that it does not own. Under these settings they may be gone.
[[nodiscard]] bool MayNcclEventsDangle();

/// As JSON, without frames. It needs no GIL, and nothing that `exit` destroys early.
void DumpBriefly(Backend backend, Save save, const char* ending);

[[nodiscard]] bool PythonIsRunning();
[[nodiscard]] bool PythonHasEnded();

/// Holds the GIL for as long as it lives.
class Gil {
 public:
  Gil();
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;
  ~Gil();

 private:
  int state_;
};

/// NCCL's recorder may then hold captured events, and to query one spoils its capture.
[[nodiscard]] bool HasCapturedGraphs(const Gil& gil);

/// As a pickle, with frames.
void DumpFully(const Gil& gil, Backend backend, Save save, const char* ending);

/// The recorder knows neither the ranks of Gloo's groups, nor a group that has not been used.
void ListLiveGroups(const Gil& gil, Save save, const char* ending);

}  // namespace dslaunch::preload
