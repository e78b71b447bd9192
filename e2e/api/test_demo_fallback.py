"""`make demo` on a host where no cluster can start."""

import re

from e2e.cluster import providers
from e2e.demo.__main__ import main


def test_the_demo_says_why_and_runs_local_processes(monkeypatch, capsys):
    monkeypatch.setattr(providers, "AUTOMATIC", ())
    monkeypatch.delenv("CLUSTER", raising=False)

    assert main([]) == 0

    shown = capsys.readouterr()
    assert "as local processes, because no cluster can start here" in shown.err
    for line in ("6 served (HTTP 200)", "6 shed (HTTP 529)", "active-cap-above-capacity"):
        assert line in shown.out
    together, apart = map(int, re.findall(r"Chat: +(\d+) on time", shown.out))
    assert apart > together
