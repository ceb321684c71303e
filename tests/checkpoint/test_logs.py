"""A stored log equals the local one, and costs in step with its length."""

import json
import pickle
from unittest import mock

import numpy as np
import pyarrow.fs
import pytest

from rllib_evo import tune_compat
from rllib_evo.checkpoint import logs
from rllib_evo.checkpoint.folders import Folder


@pytest.fixture(params=["disk", "store"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "SMALL_BYTES", 100)
    if request.param == "disk":
        return Folder.at(tmp_path / "trial")
    return Folder(pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem()), "trial")


def test_it_follows_a_log_that_grows_and_is_cut_back(folder, tmp_path):
    rng, log, content = np.random.default_rng(0), tmp_path / "result.json", b""
    for _ in range(300):
        content = content[: rng.integers(len(content) + 1)] if rng.random() < 0.05 else content
        log.write_bytes(content := content + rng.bytes(rng.choice([0, 8, 40])))
        assert logs.store(log, folder) == len(content)
        assert logs.read(folder, log.name) == content
    logs.store(log, folder, whole=True)
    assert (list(folder.file_sizes()), folder.read(log.name)) == ([log.name], content)


def test_the_bytes_written_grow_in_step_with_the_log(folder, tmp_path):
    rng, log = np.random.default_rng(0), tmp_path / "result.json"
    with mock.patch.object(Folder, "write", autospec=True, side_effect=Folder.write) as write:
        for _ in range(300):
            with log.open("ab") as file:
                file.write(rng.bytes(50))
            logs.store(log, folder)
    assert sum(len(call.args[2]) for call in write.call_args_list) < 7 * log.stat().st_size  # whole, it would be 150


def test_tunes_state_is_read_without_running_its_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    manager = {"checkpoint_manager": {"value": pickle.dumps(Trap()).hex()}}
    state = {"runner_data": {"_metric": "gap", "_mode": "min"}, "trial_data": [["", json.dumps(manager)]]}
    (tmp_path / "experiment_state-1.json").write_text(json.dumps(state))
    assert tune_compat.ranking_in_tunes_state(pyarrow.fs.LocalFileSystem(), str(tmp_path))[1]["metric"] == "gap"
    assert not (tmp_path / "ran").exists()
