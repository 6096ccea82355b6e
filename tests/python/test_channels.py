"""Seeded properties of the formats that carry a call and its outcome."""

import dataclasses
import io
import random
import select
import tempfile
from datetime import datetime

import pytest
from dslaunch import LogLine
from dslaunch._call_channel import _read_copy
from dslaunch._outcome_channel import Kind, Outcomes, send_outcome

TOKEN = "0123456789abcdef" * 2


def line_of(text, rank):
    return LogLine(text, "stdout", datetime.min, rank=rank, ranks=(rank,), attempt=1)


def lines_for(data, rank):
    with tempfile.TemporaryFile() as file:
        send_outcome(file.fileno(), TOKEN, rank, Kind.VALUE, data)
        file.seek(0)
        return [line_of(text, rank) for text in file.read().decode().split("\n")[:-1]]


@pytest.mark.parametrize("seed", range(5))
def test_outcomes_survive_interleaving_and_cut_lines(seed):
    chance = random.Random(seed)
    values = [chance.randbytes(chance.choice([1, 2969, 2970, 2971, 20000])) for _ in range(4)]
    waiting = [lines_for(value, rank) for rank, value in enumerate(values)]
    assert all(len(line.text) + 8 < select.PIPE_BUF for lines in waiting for line in lines)
    outcomes = Outcomes(TOKEN)

    while any(waiting):
        line = chance.choice([lines for lines in waiting if lines]).pop(0)
        own = line_of("the rank's own line", line.rank)
        assert outcomes.sift(own) == own
        if len(line.text) > 40 and chance.random() < 0.5:
            cut = chance.randrange(40, len(line.text))
            assert not outcomes.sift(dataclasses.replace(line, text=line.text[:cut], partial=True))
            line = dataclasses.replace(line, text=line.text[cut:])
        assert not outcomes.sift(line)

    assert [outcomes.take(1, rank, Kind.VALUE) for rank in range(4)] == values


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("harm", ["lost", "doubled", "changed"])
def test_a_damaged_outcome_is_never_unpickled(seed, harm):
    chance = random.Random(seed)
    lines = lines_for(chance.randbytes(20000), 0)[1::2]
    index = chance.randrange(len(lines) - 1)
    text = lines[index].text
    changed = line_of(text[:99] + chance.choice(["", "é", "+" * 4]) + text[103:], 0)
    lines[index : index + 1] = {"lost": [], "doubled": [lines[index]] * 2, "changed": [changed]}[
        harm
    ]
    outcomes = Outcomes(TOKEN)

    assert not any([outcomes.sift(line) for line in lines])
    assert outcomes.take(1, 0, Kind.VALUE) is None


def test_a_call_is_found_wherever_the_last_attempt_stopped_reading():
    call = random.Random(1).randbytes(300) + b"\n12 3\n"
    copy = f"\n{TOKEN} {len(call)}\n".encode() + call
    for start in range(len(copy)):
        assert _read_copy(io.BytesIO((copy * 2)[start:]), TOKEN) == call
        with pytest.raises(EOFError):
            _read_copy(io.BytesIO(copy[:start]), TOKEN)
