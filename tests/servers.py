"""Processes that tests start for themselves, all on loopback: S3 servers, a Ray cluster and the command."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import boto3
import psutil
import pytest

SECRET = "a-secret-that-no-file-may-hold"
KEYS = {"aws_access_key_id": "the-tests", "aws_secret_access_key": SECRET}


def aws_variables(endpoint):
    settings = KEYS | {"aws_endpoint_url": endpoint, "aws_default_region": "us-east-1"}
    return {name.upper(): value for name, value in settings.items()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} seconds in vain."
        time.sleep(0.1)
    return outcome


class Process:
    """A child with its output in a file, and a process group of its own, as a shell would give it."""

    def __init__(self, arguments, log, cwd=None, **variables):
        self.log, self.seen = log, set()
        with log.open("w") as file:
            environment = os.environ | {"PYTHONUNBUFFERED": "1"} | variables
            self.child = psutil.Popen(
                list(map(str, arguments)), stdout=file, stderr=file, cwd=cwd, env=environment, start_new_session=True
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait_until(self, condition):
        wait_for(lambda: self.child.poll() is not None or condition())
        assert condition(), self.output

    def wait_to_print(self, text):
        self.wait_until(lambda: text in self.output)

    def family(self):
        with suppress(psutil.NoSuchProcess):
            self.seen |= {psutil.Process(self.child.pid), *self.child.children(recursive=True)}
        return self.seen

    def survivors(self):
        def is_alive(member):
            with suppress(psutil.NoSuchProcess):
                return member.is_running() and member.status() != psutil.STATUS_ZOMBIE

        return list(filter(is_alive, self.seen))

    def kill(self):
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.child.wait()


@pytest.fixture
def start(tmp_path):
    """Start a module of this Python. It is killed after the test, with all that it started."""
    started = []

    def start_module(*arguments, **options):
        started.append(Process([sys.executable, "-m", *arguments], tmp_path / f"{len(started)}.log", **options))
        return started[-1]

    yield start_module
    for process in started:
        process.kill()


class Store:
    """moto's S3 server, with the bucket `results`."""

    def __init__(self, folder, **variables):
        self.port = free_port()
        command = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", self.port]
        self.process = Process(command, folder / f"moto-{self.port}.log", **variables)
        self.process.wait_to_print("Running on")
        self.connect()
        self.client.create_bucket(Bucket="results")

    def connect(self):
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, **KEYS)

    def use(self, monkeypatch):
        for name, value in aws_variables(self.endpoint).items():
            monkeypatch.setenv(name, value)

    def files(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="results", Prefix=prefix)
        return [each["Key"] for page in pages for each in page.get("Contents", []) if not each["Key"].endswith("/")]

    def read(self, key):
        return self.client.get_object(Bucket="results", Key=key)["Body"].read()


class Relay:
    """Passes connections on to a local port, and can be cut. `enter` may move its thread to another network."""

    def __init__(self, port, address="127.0.0.1", enter=lambda: None):
        self.is_cut, self._target = False, (address, port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, args=[enter], daemon=True).start()

    def _accept(self, enter):
        enter()
        while True:
            near = self._listener.accept()[0]
            try:
                ends = near, socket.create_connection(self._target)
            except OSError:
                near.close()
                continue
            for way in (ends, ends[::-1]):
                way[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pass_on, args=way, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError), source:
            while (data := source.recv(2**16)) and not self.is_cut:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def store(tmp_path, monkeypatch):
    server = Store(tmp_path)
    server.use(monkeypatch)
    yield server
    server.process.kill()
