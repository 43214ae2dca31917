# Untested: this file has not been built.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin riffle

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner=65532 --group=65532 /var/lib/riffle
COPY --from=build /src/target/release/riffle /usr/local/bin/riffle
USER 65532:65532
WORKDIR /var/lib/riffle
EXPOSE 8099
ENTRYPOINT ["riffle"]
# Beyond loopback, Riffle starts only with a user (riffle.auth.token.USER) or riffle.auth.allowAnonymous=true.
CMD ["serve", "--config", "/etc/riffle/riffle.properties", "--listen", "0.0.0.0:8099"]
