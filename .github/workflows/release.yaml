# A tag vX.Y.Z publishes both images for amd64 and arm64, and the chart, all signed under this workflow's identity.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

defaults:
  run:
    shell: bash

env:
  REGISTRY: ghcr.io
  CHART: deploy/helm/auditsink

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
      packages: write
    # Each leg sets only its own two, and GitHub merges them.
    outputs:
      node-amd64: ${{ steps.push.outputs.node-amd64 }}
      node-arm64: ${{ steps.push.outputs.node-arm64 }}
      tools-amd64: ${{ steps.push.outputs.tools-amd64 }}
      tools-arm64: ${{ steps.push.outputs.tools-arm64 }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Check that the tag is the crate's and the chart's version
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -Fx "version: ${GITHUB_REF_NAME#v}" "$CHART/Chart.yaml"
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" "$CHART/Chart.yaml"

      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      - name: Build, push by digest and try each image
        id: push
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          docker buildx create --use
          for target in node tools; do
            image=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/auditsink
            [[ $target == node ]] || image+=-$target
            docker buildx build . --file deploy/Dockerfile --target "$target" --provenance mode=max --sbom true \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.revision=$GITHUB_SHA" \
              --output "type=image,name=$image,push-by-digest=true,name-canonical=true,push=true" \
              --metadata-file "$RUNNER_TEMP/build.json"
            image+=@$(jq -r '."containerimage.digest"' "$RUNNER_TEMP/build.json")
            docker run --rm --network none --read-only --cap-drop ALL --tmpfs /tmp "$image" demo /tmp/demo
            echo "$target-$ARCH=$image" >>"$GITHUB_OUTPUT"
          done

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2

      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      - name: Join and sign the images, and pin them in the chart
        env:
          NODE_AMD64: ${{ needs.build.outputs.node-amd64 }}
          NODE_ARM64: ${{ needs.build.outputs.node-arm64 }}
          TOOLS_AMD64: ${{ needs.build.outputs.tools-amd64 }}
          TOOLS_ARM64: ${{ needs.build.outputs.tools-arm64 }}
        run: |
          publish() {
            local value=$1 repository=${2%@*} digest
            docker buildx imagetools create --tag "$repository:${GITHUB_REF_NAME#v}" "$2" "$3"
            digest=$(docker buildx imagetools inspect "$repository:${GITHUB_REF_NAME#v}" --format '{{json .Manifest}}' |
              jq -r .digest)
            cosign sign --yes --recursive "$repository@$digest"
            yq --inplace ".$value.repository = \"$repository\" | .$value.digest = \"$digest\"" "$CHART/values.yaml"
          }
          publish image "$NODE_AMD64" "$NODE_ARM64"
          publish toolsImage "$TOOLS_AMD64" "$TOOLS_ARM64"

      - name: Push and sign the chart
        run: |
          charts=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts
          helm lint --strict "$CHART" --values deploy/tests/everything.yaml
          helm package "$CHART" --destination "$RUNNER_TEMP"
          helm push "$RUNNER_TEMP/auditsink-${GITHUB_REF_NAME#v}.tgz" "oci://$charts" 2>&1 | tee "$RUNNER_TEMP/push.log"
          cosign sign --yes "$charts/auditsink@$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/push.log")"
