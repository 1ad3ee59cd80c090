#!/usr/bin/env bash
# emulate.sh EMULATOR PYTHON PYTHON_HOME PACKAGES [PYTEST ARGUMENT...]
# Runs the tests under qemu-user. The wrapper becomes sys.executable, so child processes are emulated too.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat > "$work/python" <<END
#!/bin/sh
exec $1 -0 "\$0" -E PYTHONHOME='$3' -E PYTHONPATH='$4' '$2' "\$@"
END
chmod +x "$work/python"
shift 4

cp -r "$(dirname "$0")"/../{docs,pyproject.toml,tests} "$work"
cd "$work"
./python -m cannops info
CANNOPS_TEST_EMULATED=1 ./python -m pytest -q "$@"
