import resource
import signal

from meeting import single_out

single_out(3)
print("step 40")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.raise_signal(signal.SIGSEGV)
