# shellcheck shell=bash
# Assertions for the package checks, here and on the virtual board. The first that does not hold ends the script.

# Runs COMMAND, and requires that it exits with STATUS and prints something that matches the regular expression PATTERN.
expect_status() {
    local wanted=$1 claim=$2 pattern=$3 output status=0
    output=$("${@:4}" 2>&1) || status=$?
    if ((status == wanted)) && [[ $output =~ $pattern ]]; then
        echo "ok      $claim${BASH_REMATCH[1]:+: ${BASH_REMATCH[1]}}"
    else
        printf 'FAILED  %s\nWanted status %s and /%s/ from: %s\nGot status %s and:\n%s\n' \
            "$claim" "$wanted" "$pattern" "${*:4}" "$status" "$output"
        exit 1
    fi
}

# Usage: expect CLAIM PATTERN COMMAND...; what the pattern's first group matches is shown.
expect() { expect_status 0 "$@"; }

expect_success() { expect "$1" '.*' "${@:2}"; }

expect_failure() { expect_status 1 "$@"; }

# Repeats COMMAND until it prints PATTERN, for up to five minutes. Its output is the last attempt's.
eventually() {
    local pattern=$1 output deadline=$((SECONDS + 300))
    until output=$("${@:2}" 2>&1) && [[ $output =~ $pattern ]] || ((SECONDS > deadline)); do
        sleep 1
    done
    echo "$output"
}
