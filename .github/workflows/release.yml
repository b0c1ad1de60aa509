name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  RUSTUP_TOOLCHAIN: "1.95"
  # A host and a path, such as registry.example.com/team.
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Check the settings and the tag
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml || {
            echo "$GITHUB_REF_NAME is not the version in Cargo.toml"
            exit 1
          }

  check:
    needs: version
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  binary:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: OFFSHOOT_IMAGE="$REGISTRY/offshoot:${GITHUB_REF_NAME#v}" cargo build --release --locked --bin offshoot
      - name: Pack it under both names
        run: |
          mkdir archive dist
          cp target/release/offshoot LICENSE archive
          ln -s offshoot archive/kubectl-offshoot
          archive/kubectl-offshoot manifests >/dev/null
          tar -czf "dist/offshoot-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" -C archive offshoot kubectl-offshoot LICENSE
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: ${{ matrix.platform }}
          path: dist
          if-no-files-found: error

  image:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Build and try the image
        run: |
          docker build --tag offshoot --build-arg "OFFSHOOT_IMAGE=$REGISTRY/offshoot:${GITHUB_REF_NAME#v}" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm offshoot --version
      - name: Push it
        env:
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          docker tag offshoot "$REGISTRY/offshoot:${GITHUB_REF_NAME#v}-$ARCHITECTURE"
          docker push "$REGISTRY/offshoot:${GITHUB_REF_NAME#v}-$ARCHITECTURE"

  publish:
    needs: [binary, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          path: dist
          merge-multiple: true
      - name: Pack the chart, and sum everything
        run: |
          sed -i "s|^  repository: offshoot\$|  repository: $REGISTRY/offshoot|" deploy/chart/values.yaml
          grep -qF "$REGISTRY/offshoot" deploy/chart/values.yaml
          helm package deploy/chart --destination dist
          cd dist
          sha256sum offshoot-* >SHA256SUMS
      - name: Push the image for both architectures, and the chart
        env:
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          image="$REGISTRY/offshoot:${GITHUB_REF_NAME#v}"
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm push "dist/offshoot-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
