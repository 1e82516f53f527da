# An image that runs `agent-env serve`. From the root of a clone:
#   docker build --file examples/deploy/Dockerfile --tag REGISTRY/agent-env-serve:1 .
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        g++ libseccomp2 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

ARG TORCH=torch==2.13.0
ARG TORCH_INDEX_URL
ENV PATH=/opt/venv/bin:${PATH}
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} "${TORCH}"

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY agent_env /source/agent_env
COPY sandbox /source/sandbox
COPY tasks /source/tasks
COPY tools /source/tools
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[serve]" && rm -rf /source

RUN useradd --uid 10001 --create-home scorer
USER 10001
ENTRYPOINT ["agent-env"]
