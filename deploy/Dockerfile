# From the repository's root: docker build -f deploy/Dockerfile -t gemmserve .
# No CUDA base is needed: the runtime is linked in, and the NVIDIA Container Toolkit mounts the driver.
ARG BASE=docker.io/library/debian:trixie-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
ARG GEMMSERVE_MICROMAMBA_URL
ARG GEMMSERVE_MICROMAMBA_SHA256
WORKDIR /src
COPY . .
# The cache keeps the toolchain and Bazel's outputs, so a later build compiles only what changed.
RUN --mount=type=cache,id=gemmserve,target=/root/.cache,sharing=locked \
    ./run package && ./run bazel shutdown && tar -C /opt -xzf dist/gemmserve-linux-x86_64.tar.gz

FROM ${BASE}
LABEL org.opencontainers.image.title="gemmserve" \
      org.opencontainers.image.description="Matrix multiplication on a GPU, over gRPC"
COPY --from=build /opt/gemmserve /opt/gemmserve
# Group 0 is for platforms that pick the user themselves. A new volume takes this owner and mode.
RUN install -d -o 65532 -g 0 -m 0770 /var/lib/gemmserve
# Some clusters mount the driver under /usr/local/nvidia and leave it off the loader's path.
ENV PATH=/opt/gemmserve/bin:/usr/local/bin:/usr/bin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    GEMMSERVE_DEVICE=cuda \
    GEMMSERVE_STORE=/var/lib/gemmserve \
    GEMMSERVE_LISTEN=0.0.0.0:50051 \
    GEMMSERVE_METRICS_LISTEN=0.0.0.0:9464 \
    GEMMSERVE_HEALTH_LISTEN=127.0.0.1:50052
USER 65532:65532
VOLUME /var/lib/gemmserve
EXPOSE 50051 9464
# Without `env -i`, gemmctl would take the server's TLS variables for its own.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["env", "-i", "/opt/gemmserve/bin/gemmctl", "--server", "127.0.0.1:50052", "health"]
ENTRYPOINT ["/opt/gemmserve/bin/gemmserve"]
