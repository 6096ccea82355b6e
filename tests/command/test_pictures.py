"""`dslaunch top` on a real terminal, and the page of `dslaunch report` in a real browser."""

import re
import shutil
from pathlib import Path

import pytest
from selenium.webdriver.common.by import By
from support.browser import chromium, texts
from support.jobs import wait_until
from support.ranks import python_rank
from support.terminals import Terminal
from support.watching import detach, status_when

HOSTILE = "</script><img src=x onerror=document.title='owned'><!-- {data} &amp;"
KEY = "0f9e8d7c6b5a4321" * 2
TOKEN = "hf_" + "a1B2" * 8
TRAINS = f"""
    def waits_here():
        wait_for("go")

    first = os.environ["DSLAUNCH_ATTEMPT"] == "1"
    print({HOSTILE!r}, "\\x1b[1m{TOKEN}", "\\x1b]0;owned\\x07\\x9b2J")
    print("logging in with", os.environ["WANDB_API_KEY"])
    for step in range(1, 11) if first else range(11, 21):
        if rank == 0:
            print(f"\\r| {{step}}/20 [00:01<00:01, 4.00it/s, loss={{20 / step}}]", end="")
    print("\\nneedle of rank", rank)
    Path(f"printed-{{rank}}").touch()
    if first and rank == 1:
        wait_for("printed-0")
        raise ValueError({HOSTILE!r})
    waits_here()
"""


def start_training(dslaunch):
    flags = ("--name", HOSTILE, "--nproc-per-node", 2, "--max-restarts", 1, "--no-standby")
    job = detach(
        dslaunch, *flags, python_rank(dslaunch, TRAINS), HOSTILE, env={"WANDB_API_KEY": KEY}
    )
    status_when(dslaunch, job, lambda progress: progress["step"] == 20)
    wait_until(lambda: dslaunch.run("logs", job).stdout.count("needle") == 4, "all have printed")
    return job


def test_top_is_live_and_gives_the_terminal_back(dslaunch):
    start_training(dslaunch)
    once = dslaunch.run("top", "last").stdout
    assert re.search(r"━ step 20 of 20 \(100%\), loss 1, ", once), once
    assert re.search(r"LOSS +STEPS A SECOND *\n.*┤.*[⠁-⣿]", once)
    assert re.search(r"^1 +\S+ +\d+ +running ", once, re.M)
    assert "attempt 1 failed: rank 1" in once and "[rank 1] needle of rank 1" in once
    assert [text for text in ("\x1b", "\x07", "\x9b", TOKEN, KEY) if text in once] == []

    with Terminal(dslaunch, "$DSLAUNCH top last; echo left $?; $DSLAUNCH top last") as terminal:
        terminal.wait_for("step 20 of 20")
        terminal.wait_for("q leaves")
        assert not terminal.echoes()
        terminal.type("q")
        terminal.wait_for("\x1b[?1049lleft 0")
        terminal.wait_for("q leaves")
        dslaunch.write("go", "")
        terminal.wait_for("\x1b[?1049l")
        terminal.wait_for("succeeded after")
        assert (terminal.wait(), terminal.is_restored()) == (0, True)


@pytest.mark.full_build
def test_the_page_in_a_browser(dslaunch):
    def open_page():
        result = dslaunch.run("report", "last", "--html", "page.html")
        assert result.code == 0, result.stderr
        browser.get((dslaunch.folder / "page.html").as_uri())
        assert browser.get_log("browser") == []
        assert texts(browser, "img") == []
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []

    with chromium() as browser:
        job = start_training(dslaunch)
        open_page()
        assert browser.title == f"{HOSTILE}: running"
        assert TOKEN not in browser.page_source and KEY not in browser.page_source
        assert "logging in with <redacted>" in texts(browser, "#lines samp")
        sections = browser.find_elements(By.TAG_NAME, "section")
        shown = [section.get_attribute("id") for section in sections if section.is_displayed()]
        assert shown == ["verdict", "timeline", "curves", "stacks", "logs"]
        assert "20 of 20" in texts(browser, "#facts dd")
        assert len(texts(browser, "#timeline .attempt")) == 2
        (failed,) = texts(browser, "#timeline .rank.failed")
        assert re.fullmatch(r"attempt 1, rank 1 on \S+: failed exit code 1", failed)
        assert texts(browser, "#curves output") == ["1 at step 20", "4 at step 20"]
        curve = browser.find_element(By.CSS_SELECTOR, "#loss .curve").get_attribute("d")
        assert (curve.count("M"), curve.count("L")) == (2, 18)
        groups = texts(browser, "#stacks details")
        assert any(group.startswith("ranks 0-1") and "waits_here" in group for group in groups)
        assert any(group.startswith(f"rank 1: ValueError: {HOSTILE}") for group in groups)

        browser.find_element(By.ID, "search").send_keys("NEEDLE of")
        assert texts(browser, "#lines mark") == ["needle of"] * 4
        browser.find_element(By.ID, "rank").send_keys("1")
        assert texts(browser, "#lines samp") == ["needle of rank 1"] * 2
        browser.find_element(By.ID, "search").clear()
        browser.find_element(By.ID, "search").send_keys("</script><img src=x onerror")
        assert texts(browser, "#lines samp")[0].startswith(HOSTILE)

        assert dslaunch.run("stop", job).code == 0
        assert dslaunch.run("sh", "-c", "echo last words; kill -KILL $$").code == 137
        open_page()
        assert re.fullmatch(r"rank 0 on .* was killed by SIGKILL", *texts(browser, "#headline"))
        assert texts(browser, "#lines samp") == ["last words"]

        jobs = dslaunch.folder / "home/.local/state/dslaunch/jobs"
        shutil.rmtree(jobs)
        shutil.copytree(Path(__file__).parent / "record-format-1", jobs / "20261231-215201-056b5a")
        open_page()
        assert len(texts(browser, "#timeline .attempt.failed")) == 2
