"""Peak memory against the replay's size, through training, saving and restoring."""

import tempfile

from measuring import MIB, peak_bytes_of

from rllib_evo import ACEMRLConfig
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray

ENV, ROW_BYTES = "HalfCheetah-v5", 4 * (17 + 6 + 2 + 17)


def train(capacity: int) -> None:
    """Overfill a replay by real training, checkpoint it, restore it and train on."""
    # The ratios only make the run short. Lessons reach their largest size even so.
    config = (
        ACEMRLConfig()
        .environment(ENV)
        .training(replay_buffer_config={"capacity": capacity}, critic_update_ratio=0.002, gradient_share=0.02, seed=0)
        .training(actor_update_ratio=0.4, persistent_learner=False)
    )
    with quiet_ray(), tempfile.TemporaryDirectory() as folder:
        algorithm = config.build_algo()
        while algorithm.train()["search"]["individual_steps"] < 1.1 * capacity:
            pass
        algorithm.save_to_path(folder)
        algorithm.restore_from_path(folder)
        assert algorithm.train()["search"]["replay_size"] == capacity
        algorithm.stop()


def main() -> None:
    rows = []
    for capacity in (100_000, 1_000_000):
        peak, replay = peak_bytes_of(train, capacity), capacity * ROW_BYTES
        rows.append([f"{capacity:,}", *(f"{size / MIB:.0f}" for size in (replay, peak, peak - replay))])
    print(f"Resident memory of the training process on {ENV}, in MiB")
    print_table(["transitions", "replay", "peak", "peak less replay"], rows)


if __name__ == "__main__":
    main()
