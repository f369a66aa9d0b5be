# From the root of the repository: docker build -f deploy/Dockerfile -t weirgate .

# Both are Debian 12, so the binary finds the C library that it was linked against.
ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILDER_IMAGE} AS build
ARG CARGO_PROFILE=release
WORKDIR /src
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo install --locked --path . --profile "${CARGO_PROFILE}" --root /out

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="weirgate" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY LICENSE-MIT LICENSE-APACHE /usr/share/doc/weirgate/
COPY --from=build /out/bin/weirgate /usr/local/bin/weirgate
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081
HEALTHCHECK --interval=5s --timeout=5s --start-period=15s CMD ["/usr/local/bin/weirgate", "health"]
ENTRYPOINT ["/usr/local/bin/weirgate"]
CMD ["serve", "--config", "/etc/weirgate/weirgate.toml"]
