#!/bin/bash
# Waits for a daemon, leaves an upload and a server behind, and asks to be requeued.
trap 'echo cleaning up >&2' EXIT
# The survivors are compared by name, and each has that of this shell or of its wrapper until its program starts.
await_program() { until [ "$(cat /proc/$!/comm)" = "$1" ]; do sleep 0.01; done; }
(sleep 0.2 & echo $! > daemon.pid)
# One silent read, since the daemon may be collected at any moment. Where nothing collects it, it stays a zombie.
while grep -qs '^State:.[^Z]' "/proc/$(cat daemon.pid)/status"; do sleep 0.05; done
rm daemon.pid
python -c 'import sys; print(sys.stdin.read().upper(), end="")' < <(echo "config: $*")
mkfifo gate
nohup python upload.py > upload.log 2>&1 &
await_program python
setsid sleep 600 &
await_program sleep
exit 99
