# The bundled engine: real Dynamo with its real admission gate. Build it from the repository's root:
#   docker build -f operator/images/engine/Dockerfile --target gpu -t REGISTRY/dgd-admission-engine:TAG .
# Each DYNAMO_VERSION needs its pins in requirements/, which `make pins` writes.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS common
RUN useradd --uid 1000 --user-group --home-dir /tmp --no-create-home --no-log-init dynamo \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
WORKDIR /tmp

# Dynamo's mocker, which simulates an engine's timing and needs a tokenizer but no weights.
FROM common AS cpu
ARG DYNAMO_VERSION=1.7.0.dev20261026
COPY requirements/engine-cpu-${DYNAMO_VERSION}.txt /opt/requirements.txt
RUN pip install --no-cache-dir --no-deps --requirement /opt/requirements.txt
# For builders that reach Hugging Face through a mirror.
ARG HF_ENDPOINT
ARG HF_HUB_DISABLE_XET
ARG HF_HUB_DOWNLOAD_TIMEOUT
ARG HF_HUB_ETAG_TIMEOUT
# Several files at once need a listing of the repository, which not every mirror serves.
RUN for file in config.json tokenizer.json tokenizer_config.json; do \
        hf download HuggingFaceTB/SmolLM2-135M-Instruct "$file" --local-dir /opt/model || exit; \
    done \
    && rm -rf /opt/model/.cache /tmp/.cache \
    && chmod -R a+rX /opt/model
USER 1000:1000

# Dynamo with vLLM. The CUDA libraries come as wheels, and the driver comes from the node.
FROM common AS gpu
# Triton compiles its launchers when the engine starts.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
ARG DYNAMO_VERSION=1.7.0.dev20261026
COPY requirements/engine-gpu-${DYNAMO_VERSION}.txt /opt/requirements.txt
RUN pip install --no-cache-dir --no-deps --requirement /opt/requirements.txt
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
