"""The files in `deploy/`, against the schemas that can be had without a cloud."""

import re
import shlex
from pathlib import Path

import kubernetes_validate
import pytest
import ray
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from rllib_evo.version import VERSION

ROOT = Path(__file__).parents[1]
LAUNCHER, JOB = ((ROOT / "deploy" / name).read_text() for name in ("aws-cluster.yaml", "kuberay-job.yaml"))


def test_the_launchers_file_fits_rays_schema():
    validate_config(prepare_config(yaml.safe_load(LAUNCHER)))


def test_the_jobs_pods_fit_kubernetes_schema_and_rays_autoscaler_can_read_its_cluster():
    cluster = yaml.safe_load(JOB)["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}} | group["template"]
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
        assert pod["spec"]["containers"][0]["image"].endswith(VERSION)
    derived = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": cluster})
    assert [kind["resources"]["CPU"] for kind in derived["available_node_types"].values()] == [0, 4]
    assert cluster["rayVersion"].rpartition(".")[0] == ray.__version__.rpartition(".")[0]


def test_the_image_copies_what_exists():
    for sources in re.findall(r"^COPY (.*) \S+$", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE):
        assert all((ROOT / name).exists() for name in sources.split())


@pytest.mark.parametrize("text", [LAUNCHER, JOB], ids=["launcher", "job"])
def test_the_command_passes_a_dry_run(rllib, text):
    (command,) = re.findall(r"rllib (train -f .*) s3://BUCKET", text)
    status, _, errors = rllib(
        *shlex.split(re.sub(r"\S*experiments", str(ROOT / "experiments"), command)), "out", "--dry-run"
    )
    assert status == 0, errors
