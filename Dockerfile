# CPU:   docker build -t shotcaller .
# CUDA:  docker build -t shotcaller --build-arg TORCH=cuda .
# Keep this equal to .python-version.
ARG PYTHON_VERSION=3.14
FROM python:${PYTHON_VERSION}-slim-trixie AS build
ARG TORCH=cpu
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends g++ libsox-dev && rm -rf /var/lib/apt/lists/*
RUN python -m venv /opt/shotcaller
WORKDIR /source
COPY constraints.txt .
# torch's default build for Linux includes CUDA. The smaller CPU build is on a separate index.
RUN case "$TORCH" in \
      cpu) /opt/shotcaller/bin/pip install --no-cache-dir --no-deps --constraint constraints.txt \
             --index-url "$TORCH_CPU_INDEX" torch ;; \
      cuda) /opt/shotcaller/bin/pip install --no-cache-dir --constraint constraints.txt torch ;; \
      *) echo "TORCH must be cpu or cuda, not $TORCH" >&2; exit 1 ;; \
    esac
COPY . .
RUN /opt/shotcaller/bin/pip install --no-cache-dir --constraint constraints.txt '.[scaper]'

FROM python:${PYTHON_VERSION}-slim-trixie
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends sox && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 shotcaller && install -d -o shotcaller /data
COPY --from=build /opt/shotcaller /opt/shotcaller
ENV PATH=/opt/shotcaller/bin:$PATH \
    SHOTCALLER_HOME=/data/home \
    HF_HOME=/data/huggingface \
    NUMBA_CACHE_DIR=/data/compiled
USER 1000
WORKDIR /data
VOLUME /data
EXPOSE 4200 8501
ENTRYPOINT ["shotcaller"]
# A published port requires listening on all interfaces; the printed token protects both ports.
CMD ["serve", "--host", "0.0.0.0"]
