import json
import logging

import pytest

from dgd_admission.controller.runtime import logs


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield logging.getLogger("dgd_admission.test")
    logging.getLogger("dgd_admission").setLevel(logging.NOTSET)


def test_a_record_is_one_line_of_json(log, capsys):
    logs.configure("info", "json")
    log.info("two\nlines", extra={"object": "team/chat"})
    record = json.loads(capsys.readouterr().err)
    assert record.keys() == {"time", "level", "logger", "message", "object"}
    assert record["object"] == "team/chat"


@pytest.mark.parametrize("style", ["json", "text"])
def test_a_crash_is_logged_without_the_value_that_caused_it(log, capsys, style):
    logs.configure("info", style)
    token = "hf_secret"
    try:
        int(token)
    except ValueError:
        log.exception("crashed")
    logged = capsys.readouterr().err
    assert "ValueError" in logged
    assert "test_logs.py" in logged
    assert token not in logged
