# shellcheck shell=bash
# Runs commands as root, for the packages and the namespaces that the tests need.

can_be_root() { ((EUID == 0)) || sudo --non-interactive true 2>/dev/null; }

# ask_for_root PURPOSE: lets sudo ask for a password, if somebody is there to type it.
ask_for_root() {
  can_be_root || {
    [[ -t 0 ]] && command -v sudo >/dev/null &&
      sudo --validate --prompt="[sudo] password for %p, $1 (Ctrl-D goes on without): "
  }
}

as_root() { if ((EUID == 0)); then "$@"; else sudo --non-interactive "$@"; fi; }
