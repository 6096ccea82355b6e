// Answers the agent's questions about PyTorch's Flight Recorder, in a process that has one. Gloo's
// cannot be asked from outside, and NCCL's only through a pipe whose making can abort the rank.
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <string_view>

#include "launcher/client/preload/libc.h"
#include "launcher/client/preload/recorder_slot.h"
#include "launcher/client/preload/restart_hook.h"
#include "launcher/client/preload/torch_recorder.h"

namespace dslaunch::preload {
namespace {

/// How long the process's end waits for a dump, in pauses of a millisecond.
constexpr int kMostDumpPauses = 1000;

enum class End : std::uint8_t {
  kNotYet,
  kSuccess,
  kFailureAfterCleanUp,  ///< By `exit`. The CUDA events that NCCL's recorder points to may be gone.
  kSuddenFailure,
};

std::atomic<RecorderSlot*> slot = nullptr;  ///< Null unless this process owns it.
std::array<char, PATH_MAX> stem{};
std::atomic<End> end = End::kNotYet;
std::atomic<bool> has_stopped_serving = false;
std::atomic<bool> has_python_thread = false;
std::atomic<bool> is_dumping_fully = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_python_thread = false;

/// The agent finds a whole file or none.
void SaveDump(std::string_view text, const char* ending) {
  std::array<char, PATH_MAX + 32> path{};
  std::array<char, PATH_MAX + 64> draft{};
  ::stpcpy(::stpcpy(path.data(), stem.data()), ending);
  ::stpcpy(::stpcpy(draft.data(), path.data()), ".draft");
  const int file =
      text.empty() ? -1 : ::open(draft.data(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  const bool is_whole =
      file >= 0 && ::write(file, text.data(), text.size()) == static_cast<ssize_t>(text.size());
  if (file >= 0) ::close(file);
  if (!is_whole || ::rename(draft.data(), path.data()) != 0) ::unlink(path.data());
}

/// No signal that is meant for the program reaches it.
bool StartThread(void* (*run)(void*)) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const bool has_started = ::pthread_create(&thread, nullptr, run, nullptr) == 0;
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (has_started) ::pthread_detach(thread);
  return has_started;
}

/// On a thread of its own, as it may wait for the GIL for ever.
void* AnswerFully(void* /*unused*/) {
  is_python_thread = true;
  SpareGraphCaptures();
  RecorderSlot& shared = *slot;
  std::uint32_t question = shared.answered_fully;
  if (PythonIsRunning()) {
    const Gil gil;
    is_dumping_fully = true;
    if (end == End::kNotYet) {
      question = shared.asked;
      ListLiveGroups(gil, SaveDump, kLiveGroups);
      DumpFully(gil, Backend::kGloo, SaveDump, kFullDumps.gloo);
      if (shared.is_glance && (MayNcclEventsDangle() || HasCapturedGraphs(gil))) {
        SaveDump({}, kFullDumps.nccl);
      } else {
        DumpFully(gil, Backend::kNccl, SaveDump, kFullDumps.nccl);
      }
    }
    is_dumping_fully = false;
  }
  has_python_thread = false;
  shared.answered_fully = question;
  return nullptr;
}

void AnswerBriefly(bool spares_nccl) {
  SpareGraphCaptures();
  DumpBriefly(Backend::kGloo, SaveDump, kBriefDumps.gloo);
  if (spares_nccl) {
    SaveDump({}, kBriefDumps.nccl);
  } else {
    DumpBriefly(Backend::kNccl, SaveDump, kBriefDumps.nccl);
  }
}

void ForgetFullAnswer() {
  for (const char* ending : {kFullDumps.gloo, kFullDumps.nccl, kLiveGroups}) SaveDump({}, ending);
}

void* Serve(void* /*unused*/) {
  ::pthread_setname_np(::pthread_self(), "dsl-recorder");
  RecorderSlot& shared = *slot;
  while (true) {
    const std::uint32_t question = shared.asked;
    if (end != End::kNotYet) break;
    if (question == shared.answered_briefly) {
      ::syscall(SYS_futex, &shared.asked, FUTEX_WAIT, question, nullptr);
      continue;
    }
    // Only with the GIL is it known whether Python has captured graphs.
    AnswerBriefly(PythonHasEnded() ||
                  (shared.is_glance && (PythonIsRunning() || MayNcclEventsDangle())));
    shared.answered_briefly = question;
    if (!PythonIsRunning()) {
      ForgetFullAnswer();
      shared.answered_fully = question;
    } else if (!has_python_thread.exchange(true) && !StartThread(AnswerFully)) {
      has_python_thread = false;
    }
  }
  if (end != End::kSuccess) {
    AnswerBriefly(end == End::kFailureAfterCleanUp || PythonHasEnded());
    shared.has_left_record = true;
  }
  has_stopped_serving = true;
  return nullptr;
}

/// Safe in a signal handler and after vfork. The wait is bounded, as the caller may hold a lock
/// that the dump needs.
void Finish(End how) {
  RecorderSlot* shared = slot;
  if (shared == nullptr || shared->owner != ::getpid()) return;
  End not_yet = End::kNotYet;
  end.compare_exchange_strong(not_yet, how);
  ++shared->asked;
  ::syscall(SYS_futex, &shared->asked, FUTEX_WAKE, 1);
  for (int pauses = 0; pauses < kMostDumpPauses && (!has_stopped_serving || is_dumping_fully);
       ++pauses) {
    ::poll(nullptr, 0, 1);
  }
}

RecorderSlot* MapSlot(const char* name) {
  char* colon = nullptr;
  const std::size_t index = std::strtoul(name, &colon, 10);
  if (*colon != ':' || std::snprintf(stem.data(), stem.size(), "%s-%zu", colon + 1, index) < 0) {
    return nullptr;
  }
  const int file = ::open(colon + 1, O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  struct stat status{};
  const auto size = static_cast<std::size_t>(::fstat(file, &status) == 0 ? status.st_size : 0);
  void* slots = index < size / sizeof(RecorderSlot)
                    ? ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                    : MAP_FAILED;
  ::close(file);
  return slots == MAP_FAILED ? nullptr : static_cast<RecorderSlot*>(slots) + index;
}

/// A helper that makes a group of its own does not displace the rank's program.
bool Claim(RecorderSlot& shared) {
  std::int32_t owner = shared.owner;
  const bool is_free = owner == 0 || owner == ::getpid() || ::kill(owner, 0) != 0;
  if (!is_free || !shared.owner.compare_exchange_strong(owner, ::getpid())) return false;
  shared.has_left_record = false;
  return true;
}

void StartServing() {
  static constinit std::atomic<bool> has_tried = false;
  if (has_tried.exchange(true)) return;
  const char* name = std::getenv(kRecorderVariable);
  RecorderSlot* shared = name != nullptr && FindRecorder() ? MapSlot(name) : nullptr;
  if (shared == nullptr || !Claim(*shared)) return;
  slot = shared;
  if (!StartThread(Serve)) {
    slot = nullptr;
    shared->owner = 0;
    return;
  }
  ::pthread_atfork(nullptr, nullptr, [] { slot = nullptr; });
  // It runs before the destructors of libtorch's constants, which were made earlier.
  ::on_exit(
      [](int status, void*) { Finish(status == 0 ? End::kSuccess : End::kFailureAfterCleanUp); },
      nullptr);
}

/// Only a step calls a collective from a backward pass: building a model and evaluating do not.
void NoteCall(RecorderSlot& shared) {
  static constinit std::atomic<int> first_pass = -1;
  ++shared.calls;
  const int pass = CurrentBackwardPass();
  if (pass < 0) return;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  shared.last_backward_ns = (now.tv_sec * 1'000'000'000) + now.tv_nsec;
  if (first_pass < 0) first_pass = pass;
  if (first_pass == pass) shared.first_backward_ns = shared.last_backward_ns.load();
}

/// Null until our constructor has run. An allocator reads its variables before dlsym is safe.
std::atomic<char* (*)(const char*)> next_getenv = nullptr;

auto* NextAbort() { return Next<::abort>("abort"); }
auto* NextExit() { return Next<::_exit>("_exit"); }

[[gnu::constructor]] void FindFunctions() {
  next_getenv = Next<::getenv>("getenv");
  NextAbort();
  NextExit();
}

}  // namespace
}  // namespace dslaunch::preload

using namespace dslaunch;
using namespace dslaunch::preload;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

// PyTorch reads these variables as it makes a process's first group, whatever the backend.
char* getenv(const char* name) noexcept {
  auto* next = next_getenv.load(std::memory_order_relaxed);
  if (next == nullptr) return ::secure_getenv(name);
  NoteVariableUse(name);
  char* value = next(name);
  const bool is_buffer_size = std::strcmp(name, kBufferSizeVariable) == 0;
  if (!is_buffer_size && std::strcmp(name, kOldBufferSizeVariable) != 0) return value;
  const int saved_errno = errno;
  StartServing();
  errno = saved_errno;
  // A real variable would overrule a script that sets the older name. PyTorch's default is the same
  // from 2.11.
  static constinit std::array<char, 5> buffer_size = {"2000"};
  const bool is_left_to_us =
      is_buffer_size && value == nullptr && next(kOldBufferSizeVariable) == nullptr;
  return is_left_to_us && slot != nullptr ? buffer_size.data() : value;
}

// The recorder asks once for each collective. Its own counters cannot be polled: a dump reads them
// without the lock under which a new group is added.
int pthread_getname_np(pthread_t thread, char* name, size_t size) noexcept {
  RecorderSlot* shared = slot;
  if (shared != nullptr && IsNotingACall(__builtin_return_address(0))) NoteCall(*shared);
  return Next<pthread_getname_np>("pthread_getname_np")(thread, name, size);
}

void abort() noexcept {
  Finish(End::kSuddenFailure);
  NextAbort()();
  __builtin_unreachable();
}

void _exit(int status) {
  if (status != 0) Finish(End::kSuddenFailure);
  NextExit()(status);
  __builtin_unreachable();
}

// A Python that is shutting down ends any thread that wants the GIL. Unwinding ours through
// PyTorch's frames would abort the process.
void pthread_exit(void* result) {
  if (is_python_thread) {
    is_dumping_fully = false;
    while (true) ::pause();
  }
  Next<pthread_exit>("pthread_exit")(result);
  __builtin_unreachable();
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
