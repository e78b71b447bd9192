"""Command lines of the control plane's programs."""

from pathlib import Path

from e2e.cluster.credentials import Credentials
from e2e.host.commands import Argument
from e2e.host.programs import program

SERVICE_RANGE = "10.96.0.0/16"
API_NAMES = (
    "127.0.0.1",
    "10.96.0.1",
    "localhost",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)


def control_plane_commands(
    credentials: Credentials,
    *,
    data: Path,
    address: str,
    port: int,
    etcd_ports: tuple[int, int] = (2379, 2380),
) -> dict[str, list[Argument]]:
    """etcd, the API server at `address`, and the controller manager."""
    clients, peers = (f"http://127.0.0.1:{number}" for number in etcd_ports)
    serving = credentials.issue("api-server", address, *API_NAMES)
    signing = credentials.issue("service-accounts")
    to_kubelets = credentials.issue("kubelet-client", user="api-server", group="system:masters")
    aggregation = Credentials(credentials.ca.parent / "aggregation")
    proxy = aggregation.issue("aggregator", user="aggregator")
    manager = credentials.kubeconfig(
        "controller-manager", f"https://{address}:{port}", "system:kube-controller-manager"
    )
    return {
        "etcd": [
            program("etcd"),
            f"--data-dir={data / 'etcd'}",
            "--logger=zap",
            "--log-level=warn",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
        ],
        "api-server": [
            program("kube-apiserver"),
            f"--etcd-servers={clients}",
            # It needs watch progress notifications, which this etcd lacks.
            "--feature-gates=SizeBasedListCostEstimate=false",
            f"--advertise-address={address}",
            f"--secure-port={port}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--tls-cert-file={serving[0]}",
            f"--tls-private-key-file={serving[1]}",
            f"--client-ca-file={credentials.ca}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            f"--service-account-key-file={signing[0]}",
            f"--service-account-signing-key-file={signing[1]}",
            f"--kubelet-client-certificate={to_kubelets[0]}",
            f"--kubelet-client-key={to_kubelets[1]}",
            f"--kubelet-certificate-authority={credentials.ca}",
            "--kubelet-preferred-address-types=InternalIP",
            # For an APIService, through which an autoscaler gets its metrics.
            f"--proxy-client-cert-file={proxy[0]}",
            f"--proxy-client-key-file={proxy[1]}",
            f"--requestheader-client-ca-file={aggregation.ca}",
            "--requestheader-allowed-names=aggregator",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        ],
        "controller-manager": [
            program("kube-controller-manager"),
            f"--kubeconfig={manager}",
            "--leader-elect=false",
            "--secure-port=0",
            "--use-service-account-credentials",
            f"--root-ca-file={credentials.ca}",
            f"--service-account-private-key-file={signing[1]}",
            f"--flex-volume-plugin-dir={data / 'volume-plugins'}",
            "--kube-api-qps=100",
            "--kube-api-burst=200",
        ],
    }
