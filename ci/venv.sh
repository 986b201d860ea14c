# shellcheck shell=bash
# Activates .venv, with the tests' requirements and the checkout's own package, which it builds.

requirements
. .venv/bin/activate
build
cmp --silent "$built/lib_native.so" python/sparsefold/_native.abi3.so || install "$built/lib_native.so" python/sparsefold/_native.abi3.so
echo "$PWD/python" >"$(echo .venv/lib/*/site-packages)/sparsefold.pth"
