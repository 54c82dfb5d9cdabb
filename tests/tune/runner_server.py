"""Runners that are forked from one server with Lightning loaded, which takes a new one seconds.

The search starts this file as its runner. It only hands its streams to the server, waits, and ends
as the real runner did. Once it is gone, so are the runner's processes.
"""

import json
import os
import select
import signal
import socket
import sys


def stand_in(address):
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"."], [1, 2])
    server.sendall(json.dumps([os.getcwd(), dict(os.environ)]).encode() + b"\n")
    status = int(server.recv(16) or -signal.SIGKILL)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def serve(listener):
    import optuna_caboil.runner.serving  # noqa: F401
    from tests import shortcuts  # noqa: F401

    sys.dont_write_bytecode = True  # Python would miss an edit that is made within a second.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                try:
                    _mind(client)
                finally:
                    os._exit(0)


def _mind(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(client, 1, 2)[1]
    folder, environment = json.loads(client.makefile().readline())
    if not (pid := os.fork()):
        client.close()
        _run(streams, folder, environment)
    for stream in streams:
        os.close(stream)
    select.select([client, os.pidfd_open(pid)], [], [])
    os.kill(pid, signal.SIGKILL)
    os.killpg(pid, signal.SIGKILL)
    client.sendall(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())


def _run(streams, folder, environment):
    import traceback

    from optuna_caboil.runner.__main__ import main

    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    try:
        main()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        serve(socket.socket(fileno=int(sys.argv[1])))
    else:
        stand_in(sys.argv[1])
