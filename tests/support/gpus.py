"""GPUs for a machine that has none."""

from support.jobs import BUILD


def gpus(letters, status=0):
    """Variables that put the stand-in NVML, with a GPU for each letter, before any real one."""
    folder = BUILD / "tests" / "nvml"
    assert (folder / "libnvidia-ml.so.1").exists(), "build the target stand_in_nvml"
    return {
        "LD_LIBRARY_PATH": str(folder),
        "STAND_IN_GPUS": letters,
        "STAND_IN_NVML_STATUS": str(status),
    }
