#!/usr/bin/env bash
# Validates deploy/ and the Dockerfiles without a cluster or a container engine.
# Needs micromamba, Go and Python; installs the validators into the user's cache folder on first use.
set -euo pipefail
cd "$(dirname "$0")/.."

programs=(docker-compose=5.5.1 kustomize=5.8.1 shellcheck)
libraries=(kubernetes-validate==1.37.0)
keda=github.com/kedacore/keda/v2/apis/keda/v1alpha1@v2.20.2
monitoring=github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1@v0.92.1
controller_gen=sigs.k8s.io/controller-tools/cmd/controller-gen@v0.21.0

for tool in micromamba go python3; do
    command -v "$tool" >/dev/null || { echo "validate: $tool is not on PATH" >&2; exit 1; }
done

cache=${XDG_CACHE_HOME:-$HOME/.cache}/onceward/validators
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$cache"

# Runs install_NAME unless it has already succeeded with these versions.
provide() {
    local name=$1
    shift
    [[ $(cat "$cache/$name.installed" 2>/dev/null) == "$*" ]] && return
    echo "== installing $*"
    rm -rf "${cache:?}/$name" "$cache/$name.installed"
    "install_$name" "$@"
    echo "$*" >"$cache/$name.installed"
}

install_programs() {
    micromamba create --yes --quiet --prefix "$cache/programs" --override-channels --channel conda-forge "$@"
}

install_libraries() {
    python3 -m venv "$cache/libraries"
    "$cache/libraries/bin/pip" install --quiet "$@"
}

# conda-forge's Prometheus lacks promtool. Debian's is only unpacked, since installing it starts a server.
install_promtool() (
    cd "$scratch"
    apt-get download "$@" || { echo "validate: run apt-get update, or put promtool on PATH" >&2; exit 1; }
    dpkg-deb --extract ./*.deb "$cache/promtool"
)

# Both operators generate their CRDs from their Go types with controller-gen, and so does this.
install_crds() (
    mkdir "$scratch/crds"
    cd "$scratch/crds"
    GOBIN=$PWD go install "$controller_gen"
    go mod init crds
    go get "$keda" "$monitoring"
    ./controller-gen crd:allowDangerousTypes=true "paths=${keda%@*}" "paths=${monitoring%@*}" \
        "output:crd:dir=$cache/crds"
)

provide programs "${programs[@]}"
provide libraries "${libraries[@]}"
provide crds "$keda" "$monitoring" "$controller_gen"
command -v promtool >/dev/null || provide promtool prometheus
PATH=$cache/programs/bin:$PATH:$cache/promtool/usr/bin

echo "== docker-compose config"
docker-compose --file deploy/compose/compose.yaml config --quiet

echo "== kustomize build"
kustomize build deploy/kubernetes >"$scratch/manifests.yaml"

echo "== schemas"
"$cache/libraries/bin/python" deploy/check_manifests.py \
    "$scratch/manifests.yaml" "$cache/crds" "$scratch/rules.yaml"

echo "== promtool"
cp deploy/kubernetes/monitoring/alerts.test.yaml "$scratch"
promtool check rules "$scratch/rules.yaml"
promtool test rules "$scratch/alerts.test.yaml"

echo "== shellcheck"
shellcheck deploy/*.sh

# Neither Debian 12 nor conda-forge offered hadolint, so it is the one validator that you bring.
if command -v hadolint >/dev/null; then
    echo "== hadolint"
    hadolint Dockerfile deploy/app/Dockerfile
    echo "All valid."
else
    echo "Valid, but the Dockerfiles were NOT linted: hadolint is not on PATH."
fi
