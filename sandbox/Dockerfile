# Built by `agent-env sandbox build`, which supplies the context.
# Any Debian or Ubuntu image with Python 3.11 or later in its packages will do. What it already has is kept.
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE}
USER 0

RUN if ! { command -v c++ && ldconfig -p | grep -q libseccomp.so.2 && python3 -c \
        'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include", "posix_prefix") + "/Python.h")'; }; \
    then apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            g++ libseccomp2 python3-dev python3-venv \
        && rm -rf /var/lib/apt/lists/*; \
    fi

ARG TORCH=torch==2.13.0
# Only torch and what it needs come from here, since PyTorch's indexes lack most other packages.
ARG TORCH_INDEX_URL
ARG PIP_INDEX_URL
ENV PATH=/opt/agent-env/venv/bin:${PATH} PYTHONPATH=/opt/agent-env/source
RUN python3 -m venv --system-site-packages /opt/agent-env/venv \
    && pip install --no-cache-dir --progress-bar off ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} "${TORCH}" \
    && pip install --no-cache-dir --progress-bar off \
        cachetools einops filelock ninja numpy "pydantic>=2.12" pyseccomp safetensors setuptools

# One requirement a line. None may replace torch, and such as torchvision must be of the same CUDA.
ARG PACKAGES
RUN if [ -n "${PACKAGES}" ]; then \
        { printf '%s\n' "${PACKAGES}" && pip list --format freeze | grep '^torch=='; } >/opt/agent-env/packages.txt \
        && pip install --no-cache-dir --progress-bar off ${TORCH_INDEX_URL:+--extra-index-url "$TORCH_INDEX_URL"} \
            --requirement /opt/agent-env/packages.txt; \
    fi

COPY agent_env /opt/agent-env/source/agent_env
RUN python -m compileall -q /opt/agent-env/source \
    && python -m agent_env.sandbox.worker precompile /opt/agent-env/headers

WORKDIR /
ENTRYPOINT ["python", "-P", "-m", "agent_env.sandbox.worker"]
