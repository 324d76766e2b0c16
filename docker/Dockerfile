# From the repository's root: docker build --file docker/Dockerfile --target cpu|cuda --tag sagehop:TARGET .
# BASE must be Debian 12, whose Python 3.11 the pins in constraints.txt are for.
ARG BASE=debian:12-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgomp1 python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/sagehop \
    && useradd --uid 10001 --no-create-home --home-dir /work sagehop \
    && install --directory --mode 1777 /work
# All that a job writes goes under /work, compiled kernels too: they are specific to the processor and the GPU.
ENV PATH=/opt/sagehop/bin:$PATH HOME=/work SAGEHOP_CACHE=/work/.cache/sagehop PYTHONUNBUFFERED=1
COPY docker/constraints.txt /opt/sagehop/
COPY docker/resumable /usr/local/bin/
WORKDIR /work
ENTRYPOINT ["sagehop"]
CMD ["--help"]

FROM python AS wheel
ARG PIP_CERT
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM python AS cpu
ARG PIP_CERT
ARG TORCH_SOURCE="--index-url https://download.pytorch.org/whl/cpu"
RUN pip install --no-cache-dir --constraint /opt/sagehop/constraints.txt --no-deps ${TORCH_SOURCE} torch
COPY --from=wheel /wheel /opt/sagehop/wheel
RUN pip install --no-cache-dir --constraint /opt/sagehop/constraints.txt /opt/sagehop/wheel/*.whl
USER 10001

# torch brings CUDA's libraries and Triton, and the container runtime brings the driver.
FROM python AS cuda
ARG PIP_CERT
# Triton compiles its launchers in C at run time.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir --constraint /opt/sagehop/constraints.txt torch
COPY --from=wheel /wheel /opt/sagehop/wheel
RUN pip install --no-cache-dir --constraint /opt/sagehop/constraints.txt /opt/sagehop/wheel/*.whl
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
