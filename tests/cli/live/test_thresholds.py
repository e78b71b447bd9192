from dgd_admission.api.live_status import LiveClass, LiveModel
from dgd_admission.cli.live.thresholds import models_table

FIGURES = {"offered": 7, "shed_share": 0.68, "on_time_share": 0.964, "kv_threshold": 0.3}


def lines(**fields):
    return models_table([LiveModel(name="m", **FIGURES | fields)], 99.9).splitlines()


def test_the_table_gives_the_share_on_time_who_refused_and_what_the_pool_can_do():
    reach = {"idle_ttft_seconds": 0.15, "idle_itl_seconds": 0.025, "capacity": 2.24}
    assert lines(refused_by={"objective": 0.24, "limit": 0.76}, **reach) == [
        "MODEL  OFFERED/S  SHED  ON TIME  KV THRESHOLD  PREFILL THRESHOLD",
        "m      7.0        68%   96.4%    30%           -",
        "the objective is 99.9% on time",
        "m: refused by a worker's limits (76%), Live's thresholds (24%)",
        "m: an idle pool achieves ttft 150 ms and itl 25 ms; "
        "the pool can serve about 2.2 requests a second within the objective",
    ]


def test_an_audit_says_what_would_be_refused():
    assert lines(would_shed_share=0.6)[-1] == "m: Live would refuse about 60% of the requests"


def test_each_class_has_its_own_share_on_time():
    shares = {"chat": 0, "batch": None}
    classes = [
        LiveClass(name=n, priority=0, **FIGURES | {"on_time_share": s}) for n, s in shares.items()
    ]
    assert [row.split()[6] for row in lines(classes=classes)[1:3]] == ["0.0%", "-"]


def test_a_few_refusals_do_not_read_as_none():
    assert lines(shed_share=0.003)[1].split()[2] == "<1%"


def test_a_cause_from_a_later_release_is_printed_harmlessly():
    assert lines(refused_by={"\x1b[2Jquota": 1})[-1] == "m: refused by \\x1b[2Jquota (100%)"
