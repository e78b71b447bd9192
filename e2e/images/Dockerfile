# Small images that only the tests run.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS pause
USER 65534
ENTRYPOINT ["sleep", "infinity"]

FROM ${BASE} AS relay
COPY e2e/cluster/relay.py /relay.py
USER 65534
ENTRYPOINT ["python3", "/relay.py"]

# Stands in for the official image, which needs a registry, and has its user and stop signal.
FROM ${BASE} AS haproxy
RUN apt-get update \
    && apt-get install --yes --no-install-recommends haproxy \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
STOPSIGNAL SIGUSR1
USER haproxy

FROM ${BASE} AS prometheus
# Debian's build cannot discover pods, so this is the harness's own, which is statically linked.
COPY --from=program prometheus /usr/bin/
USER 65534
ENTRYPOINT ["prometheus"]

FROM ${BASE} AS traefik
COPY --from=program traefik /usr/bin/
USER 65534
ENTRYPOINT ["traefik"]
