#!/bin/sh
# Check that every kernel gives the same bits on an emulated Raspberry Pi 4 (Cortex-A72) as on this machine.
# Needs Debian and its qemu-user package, but not root. The arm64 Python is unpacked once, into the folder given.
set -eu
cd "$(dirname "$0")/.."
python=.venv/bin/python
work=$(realpath -m "${1:-build/arm64}")
command -v qemu-aarch64 >/dev/null || { echo "qemu-aarch64 is missing: apt install qemu-user" >&2; exit 2; }

arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
        -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt" "$@"
}
arm_python() {
    PYTHONPATH="$work/wheels:$work/tree" qemu-aarch64 -cpu cortex-a72 -L "$work/root" "$work/root/usr/bin/python3" "$@"
}

if [ ! -e "$work/root.ok" ]; then
    mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial" "$work/root/usr/lib"
    ln -sfn usr/lib "$work/root/lib"
    : >"$work/apt/status"
    arm_apt update
    arm_apt install --yes --download-only --no-install-recommends python3 libstdc++6
    for package in "$work"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$work/root"
    done
    touch "$work/root.ok"
fi

if ! cmp -s requirements.lock "$work/wheels.ok"; then
    rm -rf "$work/wheels"
    $python -m pip install --quiet --disable-pip-version-check --target "$work/wheels" --only-binary :all: \
        --python-version "$(arm_python -c 'import sys; print(*sys.version_info[:2], sep=".")')" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        --constraint requirements.lock numba numpy msgspec
    cp requirements.lock "$work/wheels.ok"
fi

# Both processors run one copy of the code, in the installed layout.
mkdir -p "$work/tree"
cp -RL pipehark "$work/tree/"
cp -RL hardware edge "$work/tree/pipehark/"
PYTHONPATH="$work/tree" $python tools/kernel_bits.py >"$work/here.txt"
arm_python tools/kernel_bits.py >"$work/arm64.txt"
diff "$work/here.txt" "$work/arm64.txt"
echo "$(wc -l <"$work/here.txt") results have the same bits on $(uname -m) and on emulated aarch64"
