"""The flag table against the peers' own argument parsers."""

import re
from pathlib import Path

from support.jobs import BUILD

SCRIPTS = Path(__file__).parent / "scripts"


def shortest_prefix(name, flag, flags):
    others = [other for each in flags if each is not flag for other in each["names"]] + ["--help"]
    prefixes = (name[:length] for length in range(3, len(name)))
    return next((p for p in prefixes if not any(other.startswith(p) for other in others)), name)


def test_every_flag_is_known_by_each_name_and_by_its_shortest_prefix(dslaunch, peers):
    listing = dslaunch.run(SCRIPTS / "list_flags.py", "flags.json", deadline=300)
    assert listing.code == 0, listing.stderr

    for peer, flags in dslaunch.read_json("flags.json").items():
        assert len(flags) > 20

        def outcome(name, values, peer=peer):
            """What a dry run says, apart from the flag's spelling."""
            link = BUILD / "compat" / peer
            result = dslaunch.run("--dry-run", name, *values, "probe.py", command=[link])
            assert result.code in (0, 2), result.stderr
            assert not re.search("unknown flag|ambiguous|needs a value|no program", result.stderr)
            return result.code, re.sub(r"(?<!\S)--?[\w-]+", "FLAG", result.stdout + result.stderr)

        for flag in flags:
            values = [] if flag["is_switch"] else ["1"]
            names = {*flag["names"], *(shortest_prefix(n, flag, flags) for n in flag["names"])}
            assert len({outcome(name, values) for name in names}) == 1, names
            for choice in flag["choices"]:
                assert "must be" not in outcome(flag["names"][0], [choice])[1]
