# From the top of the repository: docker build -f packaging/Dockerfile -t toolkeel .
FROM rust:1.100-trixie AS build
COPY Cargo.toml Cargo.lock README.md ./
COPY crates crates
COPY fuzz fuzz
RUN cargo install --locked --path crates/cli --root /out

# For stdio servers, start from an image that has their runtime, such as node:26-slim.
FROM debian:trixie-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists/* \
    && install -d -o 7411 /var/lib/toolkeel
COPY --from=build /out/bin/toolkeel /usr/local/bin/
USER 7411
ENV TOOLKEEL_STORE=sqlite:/var/lib/toolkeel/store.db XDG_STATE_HOME=/var/lib/toolkeel/state
VOLUME /var/lib/toolkeel
WORKDIR /etc/toolkeel
EXPOSE 7411
# tini reaps what stdio servers leave behind.
ENTRYPOINT ["tini", "--", "toolkeel"]
CMD ["serve", "--listen", "0.0.0.0:7411", "--behind-proxy", "--log-format", "json"]
