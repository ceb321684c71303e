"""One Ray for all tests, with a temporary home, on loopback, contacting nobody."""

import atexit
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

pytest_plugins = ["servers", "hosts"]

TESTS = Path(__file__).parent

# Ray reads these when it is imported. Child processes inherit them.
_HOME = Path(tempfile.mkdtemp(prefix="rllib-evo-home-"))
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
(_HOME / "ray_bootstrap_config.yaml").write_text("{}")  # with it, Ray asks no cloud metadata address
(_HOME / ".ray").mkdir()
(_HOME / ".ray" / "auth_token").write_text(secrets.token_hex())  # `ray.init` would make one, but a bare node does not
for _name in [name for name in os.environ if name.startswith(("AWS_", "RAY_ADDRESS"))]:
    del os.environ[_name]
os.environ.update(
    HOME=str(_HOME),
    PYTHONPATH=os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    AWS_EC2_METADATA_DISABLED="true",
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("There is no CUDA device.")


@pytest.fixture(scope="session")
def ray_address():
    """Ray is told of more CPUs than there are, and of a GPU, so that every placement can be tried."""
    import ray

    from rllib_evo.ray_compat import init_on_loopback

    init_on_loopback(num_cpus=6, num_gpus=1, object_store_memory=500 * 2**20)
    yield ray.get_runtime_context().gcs_address
    ray.shutdown()


@pytest.fixture
def build(ray_address):
    """Build an algorithm on tiny settings, and stop it after the test."""
    from support import tiny_config

    built = []

    def build_algorithm(name, **settings):
        built.append(tiny_config(name, **settings).build_algo())
        return built[-1]

    yield build_algorithm
    for algorithm in built:
        algorithm.stop()


@pytest.fixture
def rllib(capsys, monkeypatch, tmp_path):
    """Run the command in this process, from a folder with `tiny.yaml`. Return status, output and errors."""
    from support import TINY

    from rllib_evo_command.main import main

    experiment = {"run": "AES-RL", "stop": {"training_iteration": 2}, "storage_path": "out", "config": TINY}
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump({"[bold]tiny": experiment}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"])  # the command extends both paths
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        return stopped.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def reference():
    folder = Path(os.environ.get("RLLIB_EVO_REFERENCE", TESTS.parent.parent / "shared" / "reference"))
    if not folder.is_dir():
        pytest.skip(f"There is no folder of reference values at {folder}.")
    return folder
