"""As much of the shell as a manual needs. A real one would run what it must only check."""

import re
import shlex
from dataclasses import dataclass, field

SEPARATORS = {";", "&", "&&", "||", "|"}
QUOTED_OR_REDIRECTION = re.compile(r"""('[^']*'|"[^"]*")|(?<=\s)\d?(?:>>|>&|>|<)\s*[^\s;&|]+""")
ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
LOOP_WORDS = re.compile(r"\bfor \w+ in [^;]*; do |(^|;) *done\b")
SUBSTITUTION = re.compile(r"\$\(((?:'[^']*'|[^()'])*)\)")
VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")


@dataclass
class Command:
    variables: dict[str, str] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    separator: str = ";"  # The one that follows it.


def transcript(text):
    """Each `$ ` line of a console block, and the lines that it is shown to print."""
    before, *parts = re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)
    assert not before, "a console block starts with `$ `"
    return [(lines[0], lines[1:]) for lines in map(str.splitlines, parts)]


def script(text):
    return [(line, None) for line in text.replace("\\\n", "").splitlines()]


def parse(line, variables, output_of):
    """The line's commands, without redirections or loops. `output_of` stands in for `$(...)`."""
    line = SUBSTITUTION.sub(lambda found: output_of(found[1]).strip(), line)
    line = VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), line)
    line = QUOTED_OR_REDIRECTION.sub(lambda found: found[1] or "", line)
    line = LOOP_WORDS.sub("", line).replace("~/", variables["HOME"] + "/")
    words = shlex.shlex(line, posix=True, punctuation_chars=";&|")
    words.whitespace_split = True
    commands = [Command()]
    for word in words:
        if word in SEPARATORS:
            commands[-1].separator = word
            commands.append(Command())
        elif not commands[-1].words and (assignment := ASSIGNMENT.fullmatch(word)):
            commands[-1].variables[assignment[1]] = assignment[2]
        else:
            commands[-1].words.append(word)
    return [command for command in commands if command.words or command.variables]
