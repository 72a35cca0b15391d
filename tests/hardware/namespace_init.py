"""The first process of a lane's namespaces. It brings loopback up, runs a command, and reaps orphans until that ends.

Usage: python namespace_init.py COMMAND...
"""

import fcntl
import os
import signal
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1  # SIOCSIFFLAGS and IFF_UP; not every machine has `ip`


def main(command):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", UP))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command gets it too, and needs time to tidy up
    child = os.posix_spawn(command[0], command, os.environ, setsigdef=[signal.SIGINT])
    while True:
        ended, status = os.wait()
        if ended == child:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
