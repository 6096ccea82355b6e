"""libdslaunch through ctypes, for ranks that tests write in Python."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p

OK, NOT_LAUNCHED, TIMEOUT, INVALID_ARGUMENT, DISCONNECTED, PEER_EXITED = range(6)
FOREVER = -1

library = ctypes.CDLL(os.environ["LIBDSLAUNCH"])
library.dslaunch_last_error.restype = c_char_p


class Info(ctypes.Structure):
    NUMBERS = "rank world_size local_rank local_world_size node_rank node_count attempt terminal"
    _fields_ = (
        *((name, c_int32) for name in NUMBERS.split()),
        ("job_id", c_char_p),
        ("host", c_char_p),
    )


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))

    def take(self):
        value = ctypes.string_at(self.data, self.size)
        library.dslaunch_buffer_free(byref(self))
        return value


class Metric(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class Failure(Exception):
    def __init__(self, status):
        super().__init__(library.dslaunch_last_error().decode())
        self.status = status


def sized(data):
    return data, c_size_t(len(data))


class Client:
    def __init__(self):
        self.handle = c_void_p()
        if status := library.dslaunch_connect(byref(self.handle)):
            raise Failure(status)
        library.dslaunch_info.restype = POINTER(Info)
        self.info = library.dslaunch_info(self.handle).contents

    def call(self, name, *args):
        if status := getattr(library, f"dslaunch_{name}")(self.handle, *args):
            raise Failure(status)

    def set(self, key, value):
        self.call("set", *sized(key), *sized(value))

    def get(self, key, timeout_ms=FOREVER):
        value = Buffer()
        self.call("get", *sized(key), c_int64(timeout_ms), byref(value))
        return value.take()

    def wait(self, keys, timeout_ms=FOREVER):
        names = (c_char_p * len(keys))(*keys)
        sizes = (c_size_t * len(keys))(*map(len, keys))
        self.call("wait", names, sizes, c_size_t(len(keys)), c_int64(timeout_ms))

    def add(self, key, amount):
        total = c_int64()
        self.call("add", *sized(key), c_int64(amount), byref(total))
        return total.value

    def compare_set(self, key, expected, desired):
        swapped, current = c_int(), Buffer()
        arguments = (*sized(key), *sized(expected), *sized(desired))
        self.call("compare_set", *arguments, byref(swapped), byref(current))
        return bool(swapped.value), current.take()

    def barrier(self, name, timeout_ms=FOREVER):
        self.call("barrier", name, c_int64(timeout_ms))

    def report_progress(self, step, **values):
        metrics = (Metric * len(values))(*((k.encode(), v) for k, v in values.items()))
        self.call("report_progress", c_int64(step), metrics, c_size_t(len(values)))
