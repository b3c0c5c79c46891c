# From the repository's root: docker build --file packaging/Dockerfile --tag penstock .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin penstock

FROM debian:bookworm-slim
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates tini \
  && rm -rf /var/lib/apt/lists/* \
  && useradd --uid 10001 --create-home --home-dir /var/lib/penstock penstock
COPY --from=build /src/target/release/penstock /usr/local/bin/
USER 10001
WORKDIR /var/lib/penstock
VOLUME /var/lib/penstock
ENV PENSTOCK_LISTEN=0.0.0.0:7878
EXPOSE 7878
# tini reaps the processes that a flow's shell commands leave behind.
ENTRYPOINT ["tini", "--", "penstock"]
CMD ["serve"]
