"""Peak memory of an SCM iteration on Cleanup with 5 agents, at the default batch, 10 times it, and the paper's."""

from measuring import MIB, peak_bytes_of

from rllib_evo import SCMConfig
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray


def train(batch: int) -> None:
    """Epochs reuse the same memory, so one is enough."""
    config = SCMConfig().environment("cleanup_env", env_config={"num_agents": 5})
    with quiet_ray():
        algorithm = config.training(num_envs_per_env_runner=batch // 1000, num_epochs=1).build_algo()
        assert algorithm.train()["timesteps_total"] == batch
        algorithm.stop()


def main() -> None:
    peaks = {batch: peak_bytes_of(train, batch) for batch in (8_000, 80_000, 192_000)}
    rows = [
        [f"{batch:,}", f"{peak / MIB:.0f}", f"{(peak - peaks[8_000]) / (batch - 8_000):,.0f}" if batch > 8_000 else ""]
        for batch, peak in peaks.items()
    ]
    print("Resident memory of the training process")
    print_table(["batch", "peak, MiB", "bytes for each step beyond the default"], rows)


if __name__ == "__main__":
    main()
