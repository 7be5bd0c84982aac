FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w -funcalign=16' -o /out/coppice ./cmd/coppice \
    && mkdir -p /out/var/lib/coppice

FROM scratch
# OIDC issuers and webhooks may have public certificates.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/coppice /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/var/lib /var/lib
ENV PATH=/usr/local/bin
USER 65532:65532
WORKDIR /var/lib/coppice
EXPOSE 6443
ENTRYPOINT ["coppice"]
