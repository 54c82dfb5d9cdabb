"""Real servers of the tests' own, on loopback: PostgreSQL, and a Slurm cluster of one node."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks import postgres_server

SECRET = "s3cr3tw0rd"
PASSWORD = f"p@:/{SECRET}"

_SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=15
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=600
MessageTimeout=60
NodeName={host} NodeAddr=127.0.0.1 CPUs=16
PartitionName=main Nodes={host} Default=YES State=UP
"""


def require(program, found):
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return result


def postgres():
    require("PostgreSQL", postgres_server.find_programs())
    return postgres_server.running(PASSWORD)


@contextmanager
def slurm():
    """Yields the environment in which Slurm's commands reach the cluster."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        require(program, shutil.which(program, path=path))
    with tempfile.TemporaryDirectory() as folder:
        conf, key = Path(folder, "slurm.conf"), Path(folder, "munge.key")
        key.write_bytes(os.urandom(64))
        key.chmod(0o600)
        ports = postgres_server.free_port(), postgres_server.free_port()
        host = socket.gethostname().partition(".")[0]
        conf.write_text(
            _SLURM_CONF.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        )
        environment = {"SLURM_CONF": str(conf), "PATH": path}
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        daemons = []

        def start(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            daemons.append(subprocess.Popen(command, env=os.environ | environment, **quiet))

        def ask(*command):
            options = {"env": os.environ | environment, "capture_output": True, "text": True}
            return subprocess.run(command, **options).stdout

        try:
            start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
            wait_for(Path(folder, "munge.socket").exists, 30)
            start("slurmctld", "-D")
            start("slurmd", "-D")
            wait_for(lambda: ask("sinfo", "-h", "-o", "%t").strip() == "idle", 60)
            yield environment
            ask("scancel", "--partition=main", "--signal=KILL", "--full")
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()
