"""Files in CIFAR-10's format, and what the worker writes."""

import json
import tarfile

import numpy as np

FOLDER = "cifar-10-batches-bin"
ARCHIVE = "cifar-10-binary.tar.gz"
TRAIN_FILES = [f"data_batch_{number}.bin" for number in range(1, 6)]
TEST_FILE = "test_batch.bin"
RECORDS = 10_000
RECORD_SIZE = 3073


def write_batch_files(folder):
    """Full-sized files of images that can be learnt, and that compress to a few megabytes."""
    random = np.random.default_rng(0)
    motifs = 235 * random.integers(0, 2, (10, 101), dtype=np.uint8)
    folder.mkdir(parents=True)
    for name in [*TRAIN_FILES, TEST_FILE]:
        labels = random.integers(0, 10, RECORDS, dtype=np.uint8)
        tiles = motifs[labels] + random.integers(0, 20, (RECORDS, 101), dtype=np.uint8)
        records = np.tile(tiles, 31)[:, :RECORD_SIZE].copy()
        records[:, 0] = labels
        records.tofile(folder / name)


def read_records(folder, names):
    return np.concatenate([np.fromfile(folder / name, np.uint8) for name in names]).reshape(
        -1, RECORD_SIZE
    )


def write_archive(path, files):
    """`files` maps names in the archive to files on disk."""
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, file in files.items():
            archive.add(file, name)
    return path


def read_weights(output_dir):
    # Imported here, as the peers' Python reads this file too, and lacks it.
    from safetensors.numpy import load_file

    return load_file(output_dir / "model.safetensors")


def read_metrics(output_dir):
    return [json.loads(line) for line in (output_dir / "metrics.jsonl").read_text().splitlines()]


def read_result(output_dir):
    return json.loads((output_dir / "result.json").read_text())
