"""What `report` says of input that it cannot use."""

import pytest

from e2e.host.commands import free_port


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--since=7", "such as 30m, 12h, 7d or 4w"),
        ("--since=-1d", "such as 30m, 12h, 7d or 4w"),
        ("--since=0m", "from 1m to 366d"),
        ("--since=52w3d", "from 1m to 366d"),
        ("--until=monday", "such as 2026-03-02"),
        ("--until=9999-01-01", "in the past"),
        ("", "the name of a DGD"),
    ],
)
def test_a_bad_option_gets_an_example_of_a_valid_value(cli, capsysbinary, word, message):
    with pytest.raises(SystemExit, match="2"):
        cli("report", word)
    assert message in capsysbinary.readouterr().err.decode()


def test_the_report_requires_a_prometheus_url(cli, monkeypatch):
    monkeypatch.delenv("PROMETHEUS_URL", raising=False)
    code, _, err = cli("report", "-A")
    assert (code, "give --prometheus-url" in err) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-A"], "Connection refused"),
        (["-n", "\udcff"], "is not the name of a namespace"),
        (["--kubeconfig", "absent"], "with -n or -A the report needs no kubeconfig"),
    ],
)
def test_what_cannot_be_read_is_an_error_and_no_report(cli, words, message):
    code, out, err = cli("report", f"--prometheus-url=http://127.0.0.1:{free_port()}", *words)
    assert (code, out) == (2, "")
    assert message in err
