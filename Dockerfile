# Both stages are on one Debian release, so that the binary finds the glibc it was linked against.
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
# The image that `offshoot manifests` names by default.
ARG OFFSHOOT_IMAGE
RUN cargo build --release --locked --bin offshoot

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/offshoot /usr/local/bin/offshoot
COPY LICENSE /usr/share/doc/offshoot/LICENSE
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["/usr/local/bin/offshoot"]
