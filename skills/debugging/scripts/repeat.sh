#!/bin/sh
# Runs a command many times, prints its first failure, and exits 1 if any run failed.
case ${2:+$1} in
    '' | 0 | *[!0-9]*) echo "Usage: repeat.sh COUNT COMMAND..." >&2; exit 2 ;;
esac
count=$1
shift
run=0
failures=0
while [ "$run" -lt "$count" ]; do
    run=$((run + 1))
    output=$("$@" 2>&1 </dev/null) && continue
    status=$?
    failures=$((failures + 1))
    if [ "$failures" -eq 1 ]; then
        echo "Run $run exited with $status:"
        printf '%s\n' "$output" | tail -n 40
    fi
done
echo "$failures of $count runs failed."
[ "$failures" -eq 0 ]
