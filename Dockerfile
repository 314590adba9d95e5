# The agent loads the host's NVML, so the binary needs cgo and glibc.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
# The tag leaves out the demo, with its simulators and its downloader.
RUN go build -tags nodemo -trimpath -ldflags="-s -w -X github.com/gpuward/gpuward/internal/cli.version=$VERSION" -o /gpuward .

# The base has nsenter, through which the agent runs a host's commands.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /gpuward /usr/local/bin/gpuward
USER 65532:65532
ENTRYPOINT ["gpuward"]
