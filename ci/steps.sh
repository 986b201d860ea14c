# shellcheck shell=bash
# What the scripts in this folder share. Each is a list of steps, which are shell functions.

ci=$PWD/ci
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Kernels are compiled afresh, and the user's cache is left alone.
export SPARSEFOLD_CACHE_DIR=$scratch/cache

# Without cached bytecode, every Python process would compile torch again.
unset PYTHONDONTWRITEBYTECODE

built=$(realpath -m "${CARGO_TARGET_DIR:-target}")/debug
sparsefold=$built/sparsefold

# Every script builds the same targets, since another choice would build the dependencies again with other features.
build() { cargo build --quiet --locked --workspace --lib --bins --examples --tests; }

# Installs what the Python tests need into .venv.
requirements() {
    [ -x .venv/bin/python ] || python3 -m venv .venv
    .venv/bin/python -m pip install --quiet --no-compile --requirement python/tests/requirements.txt
}

# prints STATUS PATTERN COMMAND...: the command must end with that status, and print a line like the pattern.
prints() {
    local status=0
    "${@:3}" >"$scratch/printed" 2>&1 || status=$?
    [ $status = "$1" ] && grep -Eq -- "$2" "$scratch/printed" && return
    cat "$scratch/printed"
    echo "FAILED: expected status $1 and /$2/ from: ${*:3}" >&2
    return 1
}

# toolchain NAME: sets `folder` to where it is installed. One that cannot be had is skipped, except in CI.
toolchain() {
    # shellcheck disable=SC2034
    folder=$("$ci/setup" "$1") && return
    if [ "${CI:-}" = true ]; then
        echo "FAILED: $1 could not be installed" >&2
        exit 1
    fi
    echo "SKIPPED: what needs $1, which could not be installed"
    return 1
}

# side_by_side 'COMMAND' 'COMMAND': runs both at once, and shows the second one's output last. Either can fail it.
side_by_side() {
    local log=$scratch/side.log status=0
    # Unlike a background job, both ends of a pipe get Ctrl-C.
    $2 >"$log" 2>&1 | $1 || status=$?
    cat "$log"
    return $status
}

# run_steps 'ALL STEPS' [STEP...]: runs the named steps, or else all, and stops at the first failure.
run_steps() {
    local all=$1 step start
    shift
    for step in ${*:-$all}; do
        [[ " $all " == *" $step "* ]] || { echo "there is no step named $step; use any of: $all" >&2 && exit 2; }
        echo "== $step"
        start=$SECONDS
        "step_$step"
        echo "== $step took $((SECONDS - start)) s"
    done
}
