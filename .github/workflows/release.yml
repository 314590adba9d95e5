# Needs the repository variables IMAGE (the full name, with its registry and without a tag) and
# REGISTRY_USER, and the secret REGISTRY_TOKEN.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  # cgo does not cross-compile without a second toolchain, so each architecture builds on its own.
  build:
    needs: ci
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: make dist VERSION="${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.arch }}
          path: dist/*.tar.gz
      - env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
          ARCH: ${{ matrix.arch }}
        run: |
          printenv REGISTRY_TOKEN | docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
          docker build --build-arg "VERSION=$GITHUB_REF_NAME" --tag "${IMAGE:?}:${GITHUB_REF_NAME#v}-$ARCH" .
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          printenv REGISTRY_TOKEN | docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version-amd64" "$IMAGE:$version-arm64"
          sed -i "s|^  repository: \"\"|  repository: $IMAGE|" k8s/chart/values.yaml
          helm package k8s/chart --version "$version" --app-version "$version" --destination dist
          (cd dist && sha256sum -- *.tar.gz *.tgz > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
