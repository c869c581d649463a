#!/usr/bin/env bash
# Builds and runs the images with no container engine and no image registry.
# Needs root, buildah and debootstrap. docs/deploying.md lists the variables that it reads.
set -euo pipefail
cd "$(dirname "$0")/.."

suite=${DEBIAN_SUITE:-bookworm}
base=localhost/onceward-base:$suite
image=localhost/onceward:local
app_image=localhost/billing:local
export BUILDAH_ISOLATION=chroot

die() {
    echo "build-image: $*" >&2
    exit 1
}

[[ $EUID == 0 ]] || die "debootstrap and chroot isolation need root"
for tool in buildah debootstrap; do
    command -v "$tool" >/dev/null || die "$tool is missing: apt-get install buildah debootstrap"
done

scratch=$(mktemp -d)
containers=()
clean_up() {
    if ((${#containers[@]})); then buildah rm "${containers[@]}" >/dev/null; fi
    # An interrupted debootstrap can leave /proc mounted inside.
    rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT

start() {
    container=$(buildah from --pull-never "$1")
    containers+=("$container")
}

inside() {
    echo "== $*"
    timeout --kill-after=10 180 buildah run "$container" -- "$@" </dev/null
}

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
    echo "== making $base"
    debootstrap --variant=minbase --include=ca-certificates,python3,python3-venv \
        "$suite" "$scratch/root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
    rm -rf "$scratch"/root/var/cache/apt/archives/*.deb "$scratch"/root/var/lib/apt/lists/*
    start scratch
    buildah add --quiet "$container" "$scratch/root" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet "$container" "$base"
fi

# pip in the build should reach the index that pip on this host reaches.
options=(--pull-never --secret "id=pip.conf,src=$scratch/pip.conf")
echo "[global]" >"$scratch/pip.conf"
if [[ -n ${PIP_INDEX_URL:-} ]]; then
    echo "index-url = $PIP_INDEX_URL" >>"$scratch/pip.conf"
fi
if [[ -n ${PIP_CERT:-} ]]; then
    echo "cert = /run/secrets/ca.pem" >>"$scratch/pip.conf"
    options+=(--secret "id=ca.pem,src=$PIP_CERT")
fi

buildah build "${options[@]}" --build-arg "BASE_IMAGE=$base" --tag "$image" "$@" .
buildah build "${options[@]}" --build-arg "ONCEWARD_IMAGE=$image" --tag "$app_image" "$@" deploy/app

# `buildah run` takes the image's user but ignores its entry point, so that is checked apart.
for built in "$app_image" "$image"; do
    entrypoint=$(buildah inspect --type image --format '{{.OCIv1.Config.Entrypoint}}' "$built")
    [[ $entrypoint == "[onceward]" ]] || die "the entry point of $built is $entrypoint"
    start "$built"
    user=$(buildah run "$container" -- id -u)
    [[ $user != 0 ]] || die "$built runs as root"
    echo "== $built runs as user $user"
done

inside onceward --help
inside onceward demo
start "$app_image"
inside python3 -c "from billing import app"
echo "Built and ran $image and $app_image."
