"""Every shell block of the manual is run, or checked as far as this machine allows."""

import re

import pytest

from manual.pages import PAGES, Block, blocks_of
from manual.reader import Reader

SHELL = ("sh", "bash", "zsh", "shell", "console")
BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def case(block):
    needs_workers = re.search(r"worker_|mlperf|bench/|scripts/\w+\.py|build/lib", block.text)
    return pytest.param(block, id=block.place, marks=[pytest.mark.full_build] * bool(needs_workers))


def test_every_block_names_its_language():
    """Commands are `sh`, or `console` with their output. Anything else unrunnable is `text`."""
    assert [block.place for block in BLOCKS if not block.language] == []
    assert 2 * len(BLOCKS) == sum(page.read_text().count("```") for page in PAGES)


@pytest.mark.parametrize("block", [case(block) for block in BLOCKS if block.language in SHELL])
def test_a_block_does_what_its_page_says(dslaunch, block):
    Reader(dslaunch).follow(block)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("dslaunch --max-retries 3 train.py", "--max-retries"),
        ("job=$(dslaunch --detach train.py)\ndslaunch logs $job --head 3", "--head"),
        ("dslaunch --nnodes 2 --rdzv-endpoint gpu-a --timeout soon train.py", "soon"),
        ("srun -N4 dslaunch --gpus 8 train.py", "--gpus"),
        ("dslaunch daemon --bind gpu-a", "--bind"),
        ("dslaunch --hostfile hosts missing.py", "missing.py"),
        ("scripts/test --sanitisers", "--sanitisers"),
        ("cmake -DDSLAUNCH_WHEELS=ON", "DSLAUNCH_WHEELS"),
        ("/bin/true gpu-a", "no rule for `/bin/true`"),
        ("cd examples\nsource activate.sh", "nothing in planted is run or checked"),
        ("echo ready && cmake --build out", "nothing in planted is run or checked"),
        ("tar -xf archive.tar --strip-folders=1", "--strip-folders"),
        ("pip install --editible ./python", "--editible"),
        ("mlcube run --task=demo,fly", "no task fly"),
        ("sbatch examples/slurm/train.sbatch --gpus 8 train.py", "--gpus"),
        ("$ dslaunch echo hi\n[rank 1] hi\n...", "never printed"),
        ("$ dslaunch echo hi\n[rank 0] hi", "not shown"),
        pytest.param("dslaunch worker_ddp --epochs 2", "--epochs", marks=pytest.mark.full_build),
    ],
)
def test_a_planted_mistake_is_caught(dslaunch, mistake, complaint):
    block = Block("planted", "console" if mistake.startswith("$ ") else "sh", mistake)
    with pytest.raises(AssertionError, match=complaint):
        Reader(dslaunch).follow(block)


def test_an_excuse_does_not_stand_in_for_a_check(dslaunch):
    with pytest.raises(AssertionError, match="nothing in planted is run or checked"):
        Reader(dslaunch).follow(Block("planted", "sh", "unknown-tool --flag", "it needs a GPU"))
