"""A cluster that we start leaves nothing behind."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from e2e.cluster import providers
from e2e.cluster.namespaces.provider import NamespacesCluster
from e2e.host.cache import REPOSITORY

PURPOSE = "clean-up"
OWNER = f"""
import sys
from e2e.cluster.providers import running_cluster
with running_cluster({PURPOSE!r}, images=()):
    print("up", flush=True)
    sys.stdin.read()
"""


def test_ctrl_c_removes_every_process_cgroup_and_file_of_a_cluster_in_namespaces():
    cluster = NamespacesCluster(PURPOSE, Path(os.devnull))
    with subprocess.Popen(
        [sys.executable, "-c", OWNER],
        cwd=REPOSITORY,
        env={**os.environ, "CLUSTER": "namespaces", "KEEP": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as owner:
        assert owner.stdout.readline() == "up\n"
        cgroups = [Path(line) for line in (cluster.state / "cgroups").read_text().splitlines()]
        members = [file.read_text().split() for file in cgroups[0].rglob("cgroup.procs")]
        assert sum(map(len, members)) > 10

        os.killpg(owner.pid, signal.SIGINT)
        owner.wait(300)

    # The kernel lets a cgroup go only when it has no process left.
    assert not [path for path in (*cgroups, cluster.state) if path.exists()]
    assert not list(providers.FOLDER.glob(f"{PURPOSE}*/*"))
