# The daemon, the tool and the C library. From the project's root:
#   docker build -f deploy/Dockerfile -t batchring .
# docs/operations.md says how to run it.
ARG BUILD_IMAGE=nvidia/cuda:13.0.0-devel-ubuntu24.04
ARG RUN_IMAGE=nvidia/cuda:13.0.0-base-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN deploy/setup.sh build && cmake -S . -B /build -G Ninja && cmake --build /build --target package

FROM ${RUN_IMAGE}
COPY --from=build /build/*.deb /tmp/
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        /tmp/*.deb && \
    rm -r /tmp/*.deb /var/lib/apt/lists/*
HEALTHCHECK CMD ["batchring", "stats"]
CMD ["batchringd"]
