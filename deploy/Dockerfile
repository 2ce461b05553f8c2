# From the repository's root:
#   docker build -f deploy/Dockerfile -t auditsink:0.1.0 .                        for nodes, archivers and most jobs
#   docker build -f deploy/Dockerfile -t auditsink-tools:0.1.0 --target tools .   with `query`, for the collector

FROM rust:1.95.0-bookworm@sha256:6258907abe69656e41cd992e0b705cdcfabcbbe3db374f92ed2d47121282d4a1 AS source
RUN apt-get update && apt-get install -y --no-install-recommends busybox-static && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .

FROM source AS build-node
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --bin auditsink --no-default-features --features kafka,vendored-openssl \
    && strip -o /auditsink target/release/auditsink

FROM source AS build-tools
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --bin auditsink --features vendored-openssl \
    && strip -o /auditsink target/release/auditsink

FROM debian:trixie-20260918-slim@sha256:a99cfc517144bc59b1978475ec53b46ecabec7e43635402ee5b77cc54cd1b20a AS tools
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl jq postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home nonroot
COPY LICENSE /usr/share/doc/auditsink/
COPY --from=build-tools /auditsink /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["auditsink"]

FROM gcr.io/distroless/cc-debian13:nonroot@sha256:e792ab3d241a468a4fd7519ddbbebe66b49b5f365771716ea688ad40b6c6f1c2 AS node
# For the chart's init container. Busybox acts as the program that it is named after.
COPY --from=source /bin/busybox /usr/local/bin/chown
COPY --from=source /usr/share/doc/busybox-static/copyright /usr/share/doc/busybox-static/
COPY LICENSE /usr/share/doc/auditsink/
COPY --from=build-node /auditsink /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["auditsink"]
