#!/usr/bin/env bash
# test_arm.sh SDIST [PYTEST ARGUMENT...]
# Cross-builds for aarch64 and tests with Debian's arm64 Python under qemu-user. Runs on x86-64 Debian, with the
# packages gcc-aarch64-linux-gnu and qemu-user, and with `python` of the version that Debian ships.
set -euo pipefail
tools=$(realpath "$(dirname "$0")")
root=$(realpath -m "$tools/../build/arm64")
sdist=$(realpath "$1")
shift
version=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')

if [ ! -e "$root/ready" ]; then
    mkdir -p "$root"/apt/{lists,archives}/partial
    touch "$root/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$root/apt/lists"
         -o "Dir::State::Status=$root/apt/status" -o "Dir::Cache=$root/apt" -o Debug::NoLocking=true)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends -y "python$version" "libpython$version-dev" \
        libgomp1 libstdc++6
    for package in "$root"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
    pip install --quiet --target "$root/packages" --only-binary :all: --platform manylinux_2_28_aarch64 \
        --platform manylinux2014_aarch64 numpy ml_dtypes pyelftools tqdm pytest hypothesis threadpoolctl mpmath
    python -m compileall -q "$root/usr/lib/python$version" > /dev/null || true  # saves seconds at each start
    touch "$root/ready"
fi

export CC=aarch64-linux-gnu-gcc
CFLAGS="-I$root/usr/include/python$version -I$root/packages/numpy/_core/include -idirafter $root/usr/include" \
    LDSHARED="$CC -shared" SETUPTOOLS_EXT_SUFFIX=".cpython-${version/./}-aarch64-linux-gnu.so" \
    pip install --quiet --no-cache-dir --no-deps --upgrade --target "$root/packages" "$sdist"
"$tools/emulate.sh" "qemu-aarch64 -L $root" "$root/usr/bin/python$version" "$root/usr" "$root/packages" "$@"
