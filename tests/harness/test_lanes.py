"""`make test`'s lanes, on a Makefile of their own."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from e2e.host.cache import REPOSITORY
from e2e.host.wait import wait_until

MAKEFILE = """
.RECIPEPREFIX = >
good:
> @echo "===== 3 passed in 1s ====="
bad:
> @echo "FAILED test_a.py::test_b"; echo "===== 1 failed in 1s ====="; false
left:
> @nice >left.nice; until [ -e right.nice ]; do sleep 0.05; done
right:
> @nice >right.nice; until [ -e left.nice ]; do sleep 0.05; done
endless-%:
> @trap 'sleep 0.3; touch $*.cleaned; exit 1' INT; touch $*.up; while :; do sleep 0.05; done
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "Makefile").write_text(MAKEFILE)

    def started(*lanes):
        command = [sys.executable, REPOSITORY / "hack" / "lanes.py", *lanes]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        exits.enter_context(process)
        exits.callback(process.terminate)
        return process

    with contextlib.ExitStack() as exits:
        yield started


def finish(process):
    output, _ = process.communicate(timeout=120)
    return process.returncode, output


def test_the_lanes_run_at_once_and_the_last_gives_way(start, tmp_path):
    code, _ = finish(start("left", "right"))

    assert code == 0
    niceness = [int((tmp_path / f"{lane}.nice").read_text()) for lane in ("left", "right")]
    assert niceness == [os.nice(0), min(os.nice(0) + 10, 19)]


@pytest.mark.parametrize("lanes", [("bad,good", "good"), ("good", "bad,good")])
def test_a_failure_in_either_lane_fails_the_run_stops_nothing_and_is_named_last(start, lanes):
    code, output = finish(start(*lanes))

    assert code == 1
    assert output.count("===== 3 passed in 1s =====\n") == 2
    closing = "\n".join(output.splitlines()[-5:])
    assert "1 failed in 1s\n    FAILED test_a.py::test_b\n" in closing
    assert closing.count("3 passed in 1s") == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_waits_for_each_lanes_clean_up_and_starts_nothing_more(start, tmp_path, stop):
    process = start("endless-a,good", "endless-b,good")
    wait_until(lambda: len(list(tmp_path.glob("*.up"))) == 2, "both lanes")

    process.send_signal(stop)
    code, output = finish(process)

    assert code == 130
    assert {path.stem for path in tmp_path.glob("*.cleaned")} == {"a", "b"}
    assert "passed" not in output
