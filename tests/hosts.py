"""Several hosts on this machine. Each has its own address and its own disk, and none has a route to anywhere else.

A host is a network namespace and a mount namespace. A veth pair joins it to a bridge in a namespace of the same kind,
so that nothing changes on the machine itself.
"""

import ctypes
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from botocore.exceptions import BotoCoreError, ClientError
from servers import KEYS, SECRET, Process, Relay, Store, aws_variables, wait_for

WEED = shutil.which("weed", path=os.pathsep.join([f"{sys.prefix}/seaweedfs/bin", os.environ["PATH"]]))
LIMITED_KEY = "for-one-prefix"
"""It may use only `results/mine/`."""
S3_PORT, RAY_PORT = 8333, 6379
_QUICK_TO_MISS_A_NODE = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "3000"}
_QUICK_TO_MISS_A_NODE |= {"RAY_health_check_failure_threshold": "3", "RAY_health_check_initial_delay_ms": "1000"}


def obstacle():
    """Return why there can be no hosts here, or None."""
    if WEED is None:
        return "SeaweedFS is not installed. Run `make seaweedfs`."
    if missing := [tool for tool in ("unshare", "nsenter", "ip", "tc") if not shutil.which(tool)]:
        return f"Hosts need the command `{missing[0]}`."
    attempt = "ip link add switch type bridge && ip link add near type veth peer name far && mount -t tmpfs tmpfs /tmp"
    if subprocess.run(["unshare", "--net", "--mount", "sh", "-c", attempt], capture_output=True).returncode:
        return "Hosts need the right to create network and mount namespaces."
    return None


class Host:
    def __init__(self, network, number):
        self.address, self._network, self._port = f"10.0.0.{number}", network, f"port{number}"
        own_disk = f"mount -t tmpfs -o size=500m tmpfs {network.disk} && mount -t tmpfs tmpfs /dev/shm"
        script = f"{own_disk} && ip link set lo up && echo The host is up && exec sleep infinity"
        holder = Process(["unshare", "--net", "--mount", "sh", "-c", script], network.logs / f"{number}.log")
        holder.wait_to_print("The host is up")
        self.pid, self.processes = holder.child.pid, [holder]
        self.disk = Path(f"/proc/{self.pid}/root{network.disk}")
        """As it is seen from outside."""
        (self.disk / "ray_bootstrap_config.yaml").write_text("{}")  # with it, Ray asks no cloud metadata address
        (self.disk / ".ray").mkdir()
        (self.disk / ".ray" / "auth_token").write_text(network.token)

    def do(self, script):
        subprocess.run(["nsenter", "--target", str(self.pid), "--net", "--mount", "sh", "-c", script], check=True)

    def plug_in(self, switch):
        switch.do(f"ip link add {self._port} type veth peer name eth0 netns {self.pid}")
        switch.do(f"ip link set {self._port} master switch up")
        self.do(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")

    def start(self, *arguments, **variables):
        disk, log = str(self._network.disk), self._network.logs / f"{self.address}-{len(self.processes)}.log"
        variables = aws_variables(f"http://{self._network.switch.address}:{S3_PORT}") | variables
        variables |= {"HOME": disk, "TMPDIR": disk, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        command = ["nsenter", "--target", self.pid, "--net", "--mount", "env", "--chdir", disk, *arguments]
        self.processes.append(Process(command, log, **variables))
        return self.processes[-1]

    def python(self, *arguments, **variables):
        return self.start(sys.executable, "-m", *arguments, **variables)

    def cut(self):
        """Its packets vanish, so that nobody is told."""
        self._network.switch.do(f"ip link set {self._port} nomaster")

    def slow_down(self, rate):
        limit = f"root tbf rate {rate} burst 32k latency 200ms"
        self.do(f"tc qdisc replace dev eth0 {limit}")
        self._network.switch.do(f"tc qdisc replace dev {self._port} {limit}")

    def mend(self):
        self.slow_down("10gbit")
        self._network.switch.do(f"ip link set {self._port} master switch")

    def kill(self):
        """As when a spot machine is taken back. Its disk goes too."""
        if self is not self._network.switch and self.processes:
            self.cut()
        while self.processes:
            self.processes.pop().kill()

    def enter_network(self):
        """Only the calling thread does."""
        with open(f"/proc/{self.pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


class SeaweedFS(Store):
    """A real S3 server, with access keys and without telemetry. From outside, it is reached through a relay."""

    def __init__(self, host):
        self._host, on_prefix = host, [f"{action}:results/mine/*" for action in ("Read", "Write", "List")]
        rights = {KEYS["aws_access_key_id"]: ["Admin", "Read", "Write", "List"], LIMITED_KEY: on_prefix}
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
            for key, actions in rights.items()
        ]
        (host.disk / "keys.json").write_text(json.dumps({"identities": identities}))
        self.port = Relay(S3_PORT, host.address, host.enter_network).port
        self.connect()
        self.start()

    def start(self):
        flags = ["-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-volume.max=20"]
        flags += ["-master.volumeSizeLimitMB=1024", "-s3", "-s3.config=keys.json", "-s3.port.iceberg=0"]
        flags += [f"-s3.ip.bind={self._host.address}", f"-s3.port={S3_PORT}"]
        self.process = self._host.start(WEED, "server", *flags, WEED_MASTER_VOLUME_GROWTH_COPY_1="1")
        wait_for(self._takes_a_file)

    def _takes_a_file(self):
        assert self.process.child.poll() is None, self.process.output
        with suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket="results")
            self.client.put_object(Bucket="results", Key="ready", Body=b"ready")
            return self.client.delete_object(Bucket="results", Key="ready")


class Network:
    """A switch with SeaweedFS on it, and the Ray nodes that are added to it."""

    def __init__(self, logs):
        self.logs, self.token = logs, os.urandom(16).hex()
        self.disk = Path(tempfile.mkdtemp())
        """The same path is another disk on each host. It is short, since Ray keeps its sockets there."""
        self._numbers, self.hosts = itertools.count(2), []
        self.switch = Host(self, 1)
        self.switch.do("ip link add switch up type bridge && ip address add 10.0.0.1/24 dev switch")
        self.store = SeaweedFS(self.switch)

    def add_head(self):
        """It has no CPUs, so that all training is on the other hosts."""
        self.head = self._add_host()
        self.address = f"{self.head.address}:{RAY_PORT}"
        return self._start_node(self.head, head=True, num_cpus=0)

    def add_worker(self, cpus):
        return self._start_node(self._add_host(), num_cpus=cpus)

    def _add_host(self):
        self.hosts.append(host := Host(self, next(self._numbers)))
        host.plug_in(self.switch)
        return host

    def _start_node(self, host, **options):
        options = json.dumps(options | {"node_ip_address": host.address})
        host.node = host.python("ray_node", self.address, options, **_QUICK_TO_MISS_A_NODE)
        host.node.wait_to_print("The node is up")
        return host

    def train(self, *flags):
        return self.head.python("rllib_evo", "train", "--ray-address", self.address, *flags)

    def start_cluster(self, cpus):
        self.add_head()
        return [self.add_worker(cpus) for _ in range(2)]

    def kill_cluster(self):
        while self.hosts:
            self.hosts.pop().kill()

    def close(self):
        self.kill_cluster()
        self.switch.kill()
        self.disk.rmdir()


@pytest.fixture
def network(tmp_path, monkeypatch):
    if reason := obstacle():
        pytest.skip(reason)
    network = Network(tmp_path)
    network.store.use(monkeypatch)
    yield network
    network.close()
