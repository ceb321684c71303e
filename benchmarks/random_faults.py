"""Run each family, and PBT, on three hosts under seeded random faults. After each one, the run must go on.

It needs the rights to create namespaces, and `make seaweedfs`. The seed settles the faults, but not where they strike.
"""

import argparse
import csv
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
import yaml
from ray import tune

import rllib_evo
from rllib_evo.checkpoint import files, logs
from rllib_evo.checkpoint.folders import Folder

FOLDERS = [str(Path(__file__).parents[1] / name) for name in ("tests", "benchmarks")]
sys.path += FOLDERS

import support  # noqa: E402
from hosts import Network, obstacle  # noqa: E402
from servers import aws_variables  # noqa: E402

INTERVAL, PATIENCE_S = 5, 300
"""The iterations between checkpoints, and the time in which a run must get going again."""
SETTINGS = {
    **{"AES-RL": support.TINY, "ARS": support.TINY_MIRRORED, "MOA": support.TINY_SOCIAL, "MAML": support.TINY_MAML},
    **{"MERL": support.TINY_MERL, "IDAPT": support.TINY_IDAPT | {"rounds": 10_000}},
    **{"BaselinePPO": support.TINY_PPO, "PPO": support.PPO | {"env": "CartPole-v1"}},
}
RUNS = [
    *(f"{name}/s3" for name in ("PBT", "AES-RL", "MOA", "MERL", "IDAPT")),
    *(f"{name}/folder" for name in ("PBT", "ARS", "BaselinePPO", "MAML", "PPO")),
]
Row = tuple[int, float]
"""A result's iteration and its training time, which no other result of its trial shares."""


class Ledger(tune.logger.LoggerCallback):
    """It notes every result that was ever made, where no fault reaches."""

    def __init__(self, path: str) -> None:
        self.path = path

    def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
        with Path(self.path).open("a") as file:
            print(json.dumps([trial.experiment_tag, *row_of(result)]), file=file)


def row_of(result: dict[str, Any]) -> Row:
    return int(result["training_iteration"]), float(result["time_total_s"])


class Ordeal:
    """One run, with whoever replaces its dead hosts and resumes it."""

    def __init__(self, case: str, rng: random.Random, scratch: Path, cleanup: ExitStack) -> None:
        self.name, _, kind = case.partition("/")
        self.rng, self.ledger, self.shared, self.resumes = rng, scratch / "ledger", scratch / "shared", 0
        self.shared.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=500m", "tmpfs", self.shared], check=True)
        cleanup.callback(subprocess.run, ["umount", "--lazy", self.shared])
        self.network = Network(scratch)
        cleanup.callback(self.network.close)
        os.environ.update(aws_variables(self.network.store.endpoint))
        self.root = "s3://results" if kind == "s3" else str(self.shared)
        self.folder, self.kept = Folder.at(f"{self.root}/run"), set[str]()
        self.labels = ["0_seed=0", "1_seed=1"] if self.name == "PBT" else ["0"]
        self.workers = self.network.start_cluster(cpus=1)
        (self.network.head.disk / "run.yaml").write_text(yaml.safe_dump({"run": self._experiment()}))
        self.command = self.network.train("-f", "run.yaml")

    def _experiment(self) -> dict[str, Any]:
        """Each worker has one CPU, so a trial and its runner are on different hosts."""
        shared = {"stop": {"training_iteration": 10**6}, "checkpoint_freq": INTERVAL, "storage_path": self.root}
        shared["callbacks"] = [{"type": "random_faults.Ledger", "path": str(self.ledger)}]
        if self.name != "PBT":
            return shared | {"run": self.name, "config": SETTINGS[self.name] | {"num_env_runners": 1}}
        scheduler = {"type": "pbt", "perturbation_interval": 2 * INTERVAL}
        return shared | {"run": "AES-RL", "config": support.TINY, "num_samples": 2, "scheduler": scheduler}

    def faults(self) -> dict[str, Callable[[], None]]:
        every = {"trial": self.kill_trial, "node": self.kill_node, "driver": self.kill_driver, "link": self.cut_link}
        every |= {"cluster": self.kill_cluster, "disk": self.fill_disk}
        every |= {} if self.folder.is_local else {"store": self.kill_store}
        return every | ({} if self.name == "PBT" else {"runner": self.kill_runner})

    # The faults

    def _actors(self, *, runners: bool) -> Iterator[psutil.Process]:
        for process in (each for host in self.workers for each in host.node.child.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                title = "".join(process.cmdline()[:1])
                is_actor = title.startswith("ray::") and not any(word in title for word in ("IDLE", "Dashboard"))
                if is_actor and "RuntimeEnv" not in title and ("Runner" in title) == runners:
                    yield process

    def kill_runner(self) -> None:
        self.rng.choice([*self._actors(runners=True)]).kill()

    def kill_trial(self) -> None:
        self.rng.choice([*self._actors(runners=False)]).kill()

    def kill_node(self) -> None:
        self.rng.choice(self.workers).kill()

    def kill_driver(self) -> None:
        self.command.kill()

    def kill_cluster(self) -> None:
        self.network.kill_cluster()
        self.workers = self.network.start_cluster(cpus=1)

    def cut_link(self) -> None:
        (host := self.rng.choice([self.network.head, *self.workers])).cut()
        time.sleep(self.rng.uniform(1, 15))
        host.mend()

    def kill_store(self) -> None:
        self.network.store.process.kill()
        time.sleep(self.rng.uniform(0, 10))
        self.network.store.start()

    def fill_disk(self) -> None:
        """That of the results, or else a host's own. Whatever the run frees is taken too."""
        disk = self.shared if self.folder.is_local else self.rng.choice([self.network.head, *self.workers]).disk
        end, size = time.monotonic() + self.rng.uniform(2, 8), 0
        with (disk / "filler").open("wb") as filler:
            while time.monotonic() < end:
                with suppress(OSError):
                    os.posix_fallocate(filler.fileno(), size, free := shutil.disk_usage(disk).free)
                    size += free
                time.sleep(0.005)
        (disk / "filler").unlink()

    # Going on

    def stored(self) -> list[str]:
        while True:
            with suppress(FileNotFoundError):  # a checkpoint was pruned while it was being listed
                return list(self.folder.file_sizes())

    def sealed(self) -> set[str]:
        return {name.rpartition("/")[0] for name in self.stored() if name.endswith(files.TRIAL_RECORD)}

    def latest(self) -> list[int]:
        sealed = [name.split("/checkpoint_") for name in self.sealed()]
        return [max((int(number) for own, number in sealed if own == label), default=-1) for label in self.labels]

    def await_checkpoints(self) -> None:
        """Two of each trial, since one may have been on its way before the fault."""
        before, deadline = self.latest(), time.monotonic() + PATIENCE_S
        while any(new < old + 2 for new, old in zip(self.latest(), before, strict=True)):
            assert time.monotonic() < deadline, f"The run does not go on: see {self.command.log}"
            self.repair()
            if self.command.child.poll() is not None:
                self.resume()
            time.sleep(0.5)

    def repair(self) -> None:
        def is_up(host: Any) -> bool:
            names = [each.info["name"] for each in living if each.info["ppid"] == host.node.child.pid]
            return "raylet" in names

        living = [each for each in psutil.process_iter(["name", "ppid", "status"]) if each.info["status"] != "zombie"]
        if not is_up(self.network.head):
            self.kill_cluster()
            return
        for place, host in enumerate(self.workers):
            if not is_up(host):
                host.kill()
                self.workers[place] = self.network.add_worker(cpus=1)

    def resume(self, *flags: str) -> None:
        self.kept, self.resumes = self.kept | self.sealed(), self.resumes + 1
        self.command = self.network.train("--resume", f"{self.root}/run", "--queue-trials", *flags)

    # The checks

    def best(self) -> list[float]:
        """Each trial's best policy that is whole must never get worse. IDAPT must keep its rounds."""
        if self.name == "IDAPT":
            return [sum(name.startswith("0/round_") and files.MANIFEST in name for name in self.stored())]
        values = [-float("inf")] * len(self.labels)
        for place, label in enumerate(self.labels):
            for _ in range(3):  # the trial may be replacing it
                for folder in (self.folder / label).numbered("best_").values():
                    with suppress(files.CheckpointError, OSError):
                        values[place] = max(values[place], files.verify(folder)["best"]["value"])
        return values

    def finish(self) -> int:
        """Let it reach a stop rule, check all that it has stored, and return the most results that one fault cost."""
        self.command.child.terminate()
        assert self.command.child.wait(PATIENCE_S) == 143, self.command.output
        goal = max(self.made(label)[-1][0] for label in self.labels) + INTERVAL + 1
        self.resume("--stop", f"{{training_iteration: {goal}}}")
        assert self.command.child.wait(PATIENCE_S) == 0, self.command.output
        self.resumes -= 1
        assert self.kept <= self.sealed(), f"Kept checkpoints are gone: {self.kept - self.sealed()}"
        for name in self.sealed():
            files.verify(self.folder / name)
        rllib_evo.load_policy(f"{self.root}/run")
        return max(self._check_logs(label, goal) for label in self.labels)

    def made(self, label: str) -> list[Row]:
        rows = map(json.loads, self.ledger.read_text().splitlines())
        return [(iteration, seconds) for own, iteration, seconds in rows if own == label]

    def _check_logs(self, label: str, goal: int) -> int:
        results = [*map(json.loads, logs.read(self.folder / label, "result.json").splitlines())]
        table = csv.DictReader(io.StringIO(logs.read(self.folder / label, "progress.csv").decode()))
        stored = [*map(row_of, results)]
        assert stored == [*map(row_of, table)], "The two logs differ."
        assert len(set(stored)) == len(stored), "A result is there twice."
        assert stored[-1][0] == goal, "It did not end at its stop rule."
        config = results[0]["config"]
        for place, (iteration, _) in enumerate(stored):
            is_exploit = self.name == "PBT" and config != (config := results[place].get("config", config))
            assert is_exploit or iteration == (stored[place - 1][0] if place else 0) + 1, f"See iteration {iteration}."
        most = lost = previous = 0
        for row in self.made(label):
            lost = 0 if row in stored else 1 + lost * (row[0] == previous + 1)
            most, previous = max(most, lost), row[0]
        assert most <= INTERVAL, f"{most} results in a row were lost."
        return most


def endure(case: str, count: int, seed: int, only: list[str] | None) -> Counter[str]:
    rng, scratch, struck = random.Random(f"{seed} {case}"), Path(tempfile.mkdtemp(prefix="faults-")), list[str]()
    print(f"{case}: its logs are in {scratch} until it has passed.")
    with ExitStack() as cleanup:
        ordeal, start = Ordeal(case, rng, scratch, cleanup), time.monotonic()
        ordeal.await_checkpoints()
        kinds = [kind for kind in ordeal.faults() if kind in (only or [kind])]
        for kind in rng.sample(kinds * -(-count // len(kinds)), count):
            best, resumes, began = ordeal.best(), ordeal.resumes, time.monotonic()
            time.sleep(rng.uniform(0, 1))
            ordeal.faults()[kind]()
            ordeal.await_checkpoints()
            assert all(new >= old for new, old in zip(ordeal.best(), best, strict=True)), "A best policy is lost."
            struck.append(kind if ordeal.resumes == resumes else f"{kind}, then --resume")
            print(f"  {struck[-1]}: {time.monotonic() - began:.0f} s")
        lost = ordeal.finish()
    print(f"  It passed in {time.monotonic() - start:.0f} s. A fault cost at most {lost} of {INTERVAL} iterations.")
    shutil.rmtree(scratch)
    return Counter(struck)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", default=RUNS, help="Each is a name, and then /s3 or /folder.")
    parser.add_argument("--faults", type=int, default=10, help="For each run.")
    parser.add_argument("--only", nargs="+", help="The kinds of fault.")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if reason := obstacle():
        sys.exit(reason)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*FOLDERS, os.environ.get("PYTHONPATH")]))
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", AWS_EC2_METADATA_DISABLED="true")
    struck = sum((endure(case, arguments.faults, arguments.seed, arguments.only) for case in arguments.runs), Counter())
    print(f"All runs passed {struck.total()} faults:", dict(sorted(struck.items())))


if __name__ == "__main__":
    main()
