import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from dgd_admission.cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def graphs(self):
        return json.loads(self.out)["graphs"]

    @property
    def findings(self):
        """The findings about the input, followed by the findings of each graph."""
        document = json.loads(self.out)
        return [f for each in (document, *self.graphs) for f in each.get("findings", ())]

    @property
    def rules(self):
        return [finding["rule"] for finding in self.findings]

    def limits(self, name="requestLimit"):
        return [pool[name]["value"] for graph in self.graphs for pool in graph["workers"]]


@pytest.fixture
def cli(capsysbinary, monkeypatch, tmp_path):
    """Runs the command in an empty folder, after writing `files` there."""
    monkeypatch.chdir(tmp_path)

    def encoded(content):
        return content if isinstance(content, bytes) else content.encode()

    def run(*words, files=None, stdin=""):
        for name, content in (files or {}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(encoded(content))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encoded(stdin))))
        code = main([str(word) for word in words])
        out, err = capsysbinary.readouterr()
        return Result(code, out.decode(errors="surrogateescape"), err.decode())

    return run
