# dslaunch on top of an image that has PyTorch. From the repository's root:
#
#   docker build -f examples/Dockerfile -t dslaunch .
#   docker run --rm --shm-size 1g dslaunch dslaunch --nproc-per-node 2 pytorch_ddp.py

# Any image with glibc 2.28 or later will do.
ARG BASE=pytorch/pytorch:latest

FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
WORKDIR /src
COPY . .
RUN mkdir /image && tar -xf "$(scripts/package --format tar launcher)" -C /image --strip-components=1

FROM $BASE
COPY --from=build /image /opt/dslaunch
ENV PATH=/opt/dslaunch/bin:$PATH
WORKDIR /workspace
COPY examples/pytorch_ddp.py .
