#!/bin/bash
# Waits for a daemon, leaves an upload and a server behind, and asks to be requeued.
trap 'echo cleaning up >&2' EXIT
(sleep 0.2 & echo $! > daemon.pid)
while kill -0 "$(cat daemon.pid)" 2>/dev/null && ! grep -q '^State:.Z' "/proc/$(cat daemon.pid)/status"; do sleep 0.05; done
rm daemon.pid
python -c 'import sys; print(sys.stdin.read().upper(), end="")' < <(echo "config: $*")
mkfifo gate
nohup python upload.py > upload.log 2>&1 &
setsid sleep 600 &
exit 99
