// Linked only under TSan. The prebuilt gRPC hands work between threads under locks that TSan cannot
// see. The functions here stand before gRPC's, to show TSan that each request comes before its own
// callback, and the locks and counts of gRPC's headers. It learns no other order, so our reactions
// stay checked.
#include <absl/functional/any_invocable.h>
#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpc/impl/call.h>
#include <grpcpp/support/server_callback.h>
#include <sanitizer/tsan_interface.h>

#include <boost/preprocessor/stringize.hpp>
#include <memory>
#include <string>
#include <utility>

namespace {

/// gRPC's own function of the same name as ours.
template <typename Function>
Function* Interposed(Function* ours) {
  Dl_info symbol{};
  ::dladdr(reinterpret_cast<void*>(ours), &symbol);
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, symbol.dli_sname));
}

/// A member of the library's absl::Mutex, by the end of its mangled name.
auto MutexMember(const std::string& member) {
  const std::string version = BOOST_PP_STRINGIZE(ABSL_OPTION_INLINE_NAMESPACE_NAME);
  const std::string name =
      "_ZN4absl" + std::to_string(version.size()) + version + "5Mutex" + member;
  return reinterpret_cast<void (*)(absl::Mutex*)>(::dlsym(RTLD_NEXT, name.c_str()));
}

using Callback = absl::AnyInvocable<void()>;

/// A callback that comes after each of its moves, the last of which is into gRPC's queue.
class HandedOver {
 public:
  explicit HandedOver(Callback callback) : held_(new Callback(std::move(callback))) {}

  HandedOver(HandedOver&& other) noexcept {
    __tsan_acquire(&other);
    held_ = other.held_;
    __tsan_release(this);
  }

  void operator()() {
    __tsan_acquire(this);
    (*std::unique_ptr<Callback>(held_))();
  }

 private:
  Callback* held_;  ///< The call frees it. A destructor would read it before any order is known.
};

struct Completion : grpc_completion_queue_functor {
  grpc_completion_queue_functor* real = nullptr;

  static void Run(grpc_completion_queue_functor* functor, int ok) {
    __tsan_acquire(functor);
    const std::unique_ptr<Completion> self(static_cast<Completion*>(functor));
    self->real->functor_run(self->real, ok);
  }
};

}  // namespace

// These two are not exported, so they serve only the code in gRPC's headers.
void absl::Mutex::lock() {
  static const auto lock = MutexMember("4lockEv");
  lock(this);
  __tsan_acquire(this);
}

void absl::Mutex::unlock() {
  static const auto unlock = MutexMember("6unlockEv");
  __tsan_release(this);
  unlock(this);
}

// Abseil's header leaves this out under TSan, and the prebuilt library has none.
void absl::Mutex::Dtor() {}

// The library may drop a call's last reference itself, with an atomic that TSan does not see.
void grpc::internal::ServerCallbackCall::ScheduleOnDone(bool inline_ondone) {
  static const auto schedule = reinterpret_cast<void (*)(ServerCallbackCall*, bool)>(
      ::dlsym(RTLD_NEXT, "_ZN4grpc8internal18ServerCallbackCall14ScheduleOnDoneEb"));
  __tsan_acquire(&callbacks_outstanding_);
  schedule(this, inline_ondone);
}

// We use only the callback API, where every tag is a functor.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* operations, size_t count,
                                      void* tag, void* reserved) {
  static const auto start = Interposed(grpc_call_start_batch);
  auto* completion = new Completion();
  completion->real = static_cast<grpc_completion_queue_functor*>(tag);
  completion->functor_run = Completion::Run;
  completion->inlineable = completion->real->inlineable;
  __tsan_release(completion);
  return start(call, operations, count, completion, reserved);
}

void grpc_call_run_in_event_engine(const grpc_call* call, Callback callback) {
  static const auto run = Interposed(grpc_call_run_in_event_engine);
  run(call, HandedOver(std::move(callback)));
}

void grpc_call_run_cq_cb(const grpc_call* call, Callback&& callback) {
  static const auto run = Interposed(grpc_call_run_cq_cb);
  run(call, HandedOver(std::move(callback)));
}
