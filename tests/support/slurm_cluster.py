"""A real Slurm cluster of two nodes on loopback, from Debian's slurmctld, slurmd and slurm-client."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

NODES = ("node1", "node2")
PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])

CONFIG = """\
ClusterName=disttest
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
KillWait=10
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=main Nodes=ALL Default=YES
PartitionName=one Nodes=node1
PartitionName=brief Nodes=ALL MaxTime=1
PartitionName=closed Nodes=ALL State=DOWN
"""


def why_unavailable():
    missing = [name for name in ("slurmctld", "slurmd", "sbatch") if not shutil.which(name, path=PATH)]
    if missing:
        return f"Slurm is not installed (no {missing[0]}): apt-get install slurmctld slurmd slurm-client"
    # Under NoInAddrAny the daemons listen on the host name's address, and they trust every caller.
    try:
        on_loopback = socket.gethostbyname(socket.gethostname()).startswith("127.")
    except OSError:
        on_loopback = False
    return "" if on_loopback else "the Slurm test cluster needs a host name that resolves to loopback"


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def environ(self):
        own = ("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        return {**kept, **self.env, "PATH": PATH}

    def call(self, *command, check=True):
        done = subprocess.run(command, env=self.environ(), capture_output=True, text=True, timeout=60)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def jobs(self, *filters):
        """The ids of the jobs that wait or run."""
        return self.call("squeue", "--noheader", "--array", "--format=%i", *filters).split()

    def kill(self, job):
        """SIGKILL a job's processes, as a lost node would. `scancel --signal=KILL` sends TERM first."""
        number, node = self.call("squeue", "--noheader", f"--jobs={job}", "--format=%A %N").split()
        listing = self.call("env", f"SLURMD_NODENAME={node}", "scontrol", "listpids", number)
        pids = [int(line.split()[0]) for line in listing.splitlines()[1:]]
        assert pids and min(pids) > 1, listing
        # All stop before any dies, so that none can react.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def clear(self):
        if jobs := self.jobs():
            self.call("scancel", *jobs, check=False)
            wait_for(lambda: not self.jobs(), "the queue to empty")


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


@contextmanager
def running_cluster():
    with ExitStack() as stack:
        # A short path: the spool folders hold Unix sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        host = socket.gethostname().partition(".")[0]
        config = CONFIG.format(host=host, user=getpass.getuser(), ports=_free_ports(3), folder=folder)
        (folder / "slurm.conf").write_text(config)
        for name in ("state", *(f"spool-{node}" for node in NODES)):
            (folder / name).mkdir()
        cluster = Cluster(folder)
        log = stack.enter_context((folder / "daemons.log").open("w"))
        daemons = []
        for command in (["slurmctld", "-D"], *(["slurmd", "-D", "-N", node] for node in NODES)):
            daemons.append(
                subprocess.Popen(
                    command, env=cluster.environ(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            )
            stack.callback(_stop, daemons[-1])

        def ready():
            assert all(daemon.poll() is None for daemon in daemons), (folder / "daemons.log").read_text()
            states = cluster.call("sinfo", "-hN", "--partition=main", "--format=%T", check=False)
            return states.split() == ["idle"] * len(NODES)

        wait_for(ready, "the nodes to come up")
        stack.callback(cluster.clear)
        yield cluster


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def _stop(daemon):
    daemon.terminate()
    try:
        daemon.wait(10)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()
