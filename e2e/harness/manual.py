"""Runs the manual's commands as they are printed."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from e2e.cluster.kubectl import Kubectl
from e2e.host.cache import REPOSITORY
from e2e.host.commands import execute
from e2e.host.programs import program


def follow(kube: Kubectl, page: str, containing: str, **variables: str) -> str:
    """Runs the page's one `sh` block with that text, in kube's namespace. Returns all it prints."""
    blocks = (REPOSITORY / "docs" / page).read_text().split("```sh\n")[1:]
    (script,) = (text for each in blocks if containing in (text := each.partition("```")[0]))
    programs = (Path(sys.executable), program("kubectl"), program("helm"))
    path = os.pathsep.join([*(str(each.parent) for each in programs), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as scratch:
        own = Kubectl(Path(shutil.copy(kube.kubeconfig, scratch)))
        own("config", "set-context", "--current", f"--namespace={kube.namespace}")
        env = {"KUBECONFIG": str(own.kubeconfig), "KUBECACHEDIR": scratch, "PATH": path}
        whole = f'exec 2>&1; cd "$1"\n{script}'
        done = execute("sh", "-ec", whole, "sh", REPOSITORY, env=env | variables, timeout=900)
    return done.stdout
