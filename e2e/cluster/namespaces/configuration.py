"""Writes a cluster's credentials, its configuration files and the commands that it runs."""

import json
import shlex
from pathlib import Path

from dgd_admission.api.names import Json
from e2e.cluster.base import NODES
from e2e.cluster.components import SERVICE_RANGE, control_plane_commands
from e2e.cluster.credentials import Credentials
from e2e.host.commands import Argument
from e2e.host.programs import program
from e2e.images.recipes import PAUSE

# These addresses exist only inside the cluster. Node N is NODE_NET.1N, and its pods POD_NET.N.0/24.
NODE_NET = "10.200.0"
POD_NET = "10.244"
CONTROL_IP = f"{NODE_NET}.1"
API_PORT = 6443
SERVER = f"https://{CONTROL_IP}:{API_PORT}"
NODE_NAMES = tuple(f"node{number}" for number in range(1, NODES + 1))

COREFILE = """\
.:53 {{
  bind {address}
  errors
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig "{kubeconfig}" e2e
    pods insecure
  }}
}}
"""
# Lowering an OOM score needs CAP_SYS_RESOURCE, so every score here and below stays at 0 or above.
CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{cni}"
"""

Commands = dict[str, list[Argument]]


def environment(state: Path, *, keep: bool) -> dict[str, str]:
    """The whole environment of control.sh and of all that it starts."""
    return {
        "PATH": f"{program('runc').parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(state),
        "STATE": str(state),
        "KEEP": "1" if keep else "",
        "NODE_COUNT": str(NODES),
        "NODE_NET": NODE_NET,
        "POD_NET": POD_NET,
        "CONTROL_IP": CONTROL_IP,
        "SERVICE_RANGE": SERVICE_RANGE,
    }


def configure(state: Path, port: int) -> Path:
    """Returns a kubeconfig that reaches the API server at `port` on the host's loopback."""
    credentials = Credentials(state / "pki")
    for folder in ("commands", "log", "pids", "stopped"):
        (state / folder).mkdir()
    (state / "resolv.conf").write_text(f"nameserver {CONTROL_IP}\n")
    commands = _control(state, credentials, port)
    for number, node in enumerate(NODE_NAMES, 1):
        commands |= _node(state / node, credentials, number)
    for name, command in commands.items():
        script = f'echo $$ >"$STATE/pids/{name}"\nexec {shlex.join(map(str, command))}\n'
        (state / "commands" / name).write_text(script)
    return credentials.kubeconfig("admin", f"https://127.0.0.1:{port}", "admin", "system:masters")


def _control(state: Path, credentials: Credentials, port: int) -> Commands:
    scheduler = credentials.kubeconfig("scheduler", SERVER, "system:kube-scheduler")
    dns = credentials.kubeconfig("coredns", SERVER, "coredns", "system:masters")
    (state / "Corefile").write_text(COREFILE.format(address=CONTROL_IP, kubeconfig=dns))
    return {
        **control_plane_commands(credentials, data=Path("/run"), address=CONTROL_IP, port=API_PORT),
        "scheduler": [
            program("kube-scheduler"),
            f"--kubeconfig={scheduler}",
            "--leader-elect=false",
            "--secure-port=0",
        ],
        "coredns": [program("coredns"), "-conf", state / "Corefile"],
        "outer-relay": [
            "socat",
            f"TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=128",
            "UNIX-CONNECT:/run/api.sock",
        ],
        "inner-relay": [
            "socat",
            "UNIX-LISTEN:/run/api.sock,fork,backlog=128",
            f"TCP:127.0.0.1:{API_PORT},nodelay",
        ],
    }


def _node(folder: Path, credentials: Credentials, number: int) -> Commands:
    node, address = folder.name, f"{NODE_NET}.1{number}"
    for name in ("cni", "lib", "log"):
        (folder / name).mkdir(parents=True)
    _write(folder / "cni" / "10-pods.conflist", _pod_network(number))
    runtime = folder / "containerd.toml"
    runtime.write_text(CONTAINERD.format(pause=PAUSE.named(), cni=folder / "cni"))
    kubelet = _write(folder / "kubelet.json", _kubelet(credentials, node, address))
    proxy = _write(folder / "proxy.json", _proxy(credentials, node))
    login = credentials.kubeconfig(node, SERVER, f"system:node:{node}", "system:nodes")
    return {
        f"{node}-containerd": ["containerd", "--config", runtime],
        f"{node}-kubelet": [
            program("kubelet"),
            f"--config={kubelet}",
            f"--kubeconfig={login}",
            f"--node-ip={address}",
            "--housekeeping-interval=60s",
        ],
        f"{node}-proxy": [program("kube-proxy"), "--config", proxy],
    }


def _pod_network(number: int) -> Json:
    bridge = {
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": True,
        "hairpinMode": True,
        "ipam": {"type": "host-local", "ranges": [[{"subnet": f"{POD_NET}.{number}.0/24"}]]},
    }
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}


def _kubelet(credentials: Credentials, node: str, address: str) -> Json:
    certificate, key = credentials.issue(f"{node}-serving", address)
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(credentials.ca)}},
        "tlsCertFile": str(certificate),
        "tlsPrivateKeyFile": str(key),
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "clusterDNS": [CONTROL_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # A collected image cannot be pulled again, and the disk belongs to the host.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }


def _proxy(credentials: Credentials, node: str) -> Json:
    kubeconfig = credentials.kubeconfig(f"{node}-proxy", SERVER, "system:kube-proxy")
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig)},
        "mode": "iptables",
        "clusterCIDR": f"{POD_NET}.0.0/16",
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0},  # The table's size is host-wide, and 0 leaves it alone.
    }


def _write(path: Path, content: Json) -> Path:
    path.write_text(json.dumps(content))
    return path
