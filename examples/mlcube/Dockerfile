# The image of mlcube.yaml, which "mlcube configure" builds. By hand, from the repository's root:
#
#   docker build -f examples/mlcube/Dockerfile -t dslaunch/object_detection:0.1 .
#
# The CUDA libraries come with LibTorch, and the driver from the host. --build-arg VARIANT=cpu makes
# a far smaller image without them.

FROM debian:12-slim AS build
ARG VARIANT=cuda
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
ENV DSLAUNCH_CACHE=/opt/dslaunch
WORKDIR /src
COPY . .
RUN scripts/build --preset "$VARIANT" dslaunch worker_detection
# LibTorch, MKL and cuDNN load parts of themselves at run time, so the libraries go along whole.
RUN find "$DSLAUNCH_CACHE/envs" -name '*.a' -delete

FROM debian:12-slim
COPY --from=build /opt/dslaunch/envs /opt/dslaunch/envs
COPY --from=build /src/build/bin /opt/dslaunch/build/bin
COPY --from=build /src/build/lib /opt/dslaunch/build/lib
ENV PATH=/opt/dslaunch/build/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["dslaunch", "worker_detection"]
