FROM python:3.12-slim-bookworm AS build

# "cuda13" or "cuda12" adds the GPU back end. Their wheels bring NVRTC, so no CUDA base image is needed.
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY client client
COPY kernels kernels
COPY store store
COPY worker worker
RUN python -m venv /opt/ketserve \
    && /opt/ketserve/bin/pip install --no-cache-dir -c constraints.txt ".${EXTRAS:+[$EXTRAS]}"


FROM python:3.12-slim-bookworm

# Redis is for `serve`, the default command. Debian drops old package versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 ketserve \
    && install -d -o ketserve -g ketserve -m 700 /data /cache
COPY --from=build /opt/ketserve /opt/ketserve

USER 10001
WORKDIR /home/ketserve
ENV PATH="/opt/ketserve/bin:$PATH" \
    KETSERVE_HOST=0.0.0.0 \
    KETSERVE_PORT=8000 \
    KETSERVE_DATA_DIR=/data \
    KETSERVE_CACHE_DIR=/cache
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import os, urllib.request as web; web.urlopen(f'http://127.0.0.1:{os.environ[\"KETSERVE_PORT\"]}/healthz')"]
ENTRYPOINT ["ketserve"]
CMD ["serve"]
