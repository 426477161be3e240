# Untested: no container engine was at hand. The image has no compilers, so give it built `.wasm` plugins.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 eddy
COPY --from=build /source/target/release/eddy /usr/local/bin/eddy
USER 10001
WORKDIR /home/eddy
ENTRYPOINT ["eddy"]
