import argparse
import sys

from e2e.cluster.providers import running_cluster
from e2e.demo import classes, in_cluster, live, locally
from e2e.harness.diagnostics import describe
from e2e.harness.release import Release
from e2e.host.commands import HarnessError, HostLimitError, say, step


def _on_a_new_cluster() -> None:
    with running_cluster("demo") as cluster:
        release = Release(cluster)
        try:
            release.image_values()
            with step("Installing the operator with Helm"):
                release.install()
            live.on_cluster(cluster, cluster.kubectl)
            classes.on_cluster(cluster, cluster.kubectl)
            in_cluster.show(cluster, cluster.kubectl)
        except HarnessError:
            say(describe(release.kube))
            say(describe(cluster.kubectl))
            raise


def _show(local: bool) -> None:
    if not local:
        try:
            return _on_a_new_cluster()
        except HostLimitError as limit:
            say(f"==> Running the workers as local processes, because {limit}")
    live.as_processes()
    classes.as_processes()
    return locally.show()


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="make demo")
    parser.add_argument("--local", action="store_true", help="start no cluster")
    try:
        _show(parser.parse_args(argv).local)
    except HarnessError as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
