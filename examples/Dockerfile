# dslaunch on top of an image that has PyTorch. From the repository's root:
#
#   docker build -f examples/Dockerfile -t dslaunch .
#   docker run --rm --shm-size 1g dslaunch dslaunch --nproc-per-node 2 pytorch_ddp.py

# Any image with glibc 2.28 or later will do.
ARG BASE=pytorch/pytorch:latest

FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
ENV DSLAUNCH_CACHE=/opt/dslaunch
WORKDIR /src
COPY . .
RUN scripts/build --preset launcher dslaunch
# The binary finds its libraries by their full paths, so the image's own are left as they are.
# hwloc is loaded only to bind ranks to cores, and ldd would not list it.
RUN install -D build/bin/dslaunch /image/usr/local/bin/dslaunch \
    && ldd build/bin/dslaunch "$DSLAUNCH_CACHE/envs/cpu/lib/libhwloc.so.15" \
        | grep -o "$DSLAUNCH_CACHE/[^ :]*" | sort -u \
        | xargs -n1 cp --dereference --parents --target-directory /image

FROM $BASE
COPY --from=build /image /
WORKDIR /workspace
COPY examples/pytorch_ddp.py .
