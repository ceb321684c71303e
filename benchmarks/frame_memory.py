"""Peak memory against the size of IDAPT's replay of frames, through training, saving and restoring."""

import tempfile

from measuring import MIB, peak_bytes_of

from rllib_evo import IDAPTConfig
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray

SIDE = 32


def train(capacity: int) -> None:
    """Fill a replay by real training, checkpoint it and restore it. The small networks only make the run short."""
    frames = {"pixels": SIDE}
    config = IDAPTConfig().training(
        source_env="PointReach",
        source_env_config=frames,
        target_env="PointReach",
        target_env_config=frames,
        baseline="no_transfer",
        initial_steps=capacity,
        min_sample_timesteps_per_iteration=capacity,
        replay_buffer_config={"capacity": capacity},
        model_config={"fcnet_hiddens": [16], "conv_width": 2, "feature_size": 4},
        critic_update_ratio=0.001,
    )
    with quiet_ray(), tempfile.TemporaryDirectory() as folder:
        algorithm = config.build_algo()
        algorithm.train()
        algorithm.save_to_path(folder)
        algorithm.restore_from_path(folder)
        assert algorithm.learner.call(lambda learner: len(learner.replay)) == capacity
        algorithm.stop()


def main() -> None:
    rows = []
    for capacity in (100_000, 1_000_000):
        peak, frames = peak_bytes_of(train, capacity), capacity * SIDE * SIDE * 3
        rows.append([f"{capacity:,}", *(f"{size / MIB:.0f}" for size in (frames, peak, peak - frames))])
    print(f"Resident memory of the training process with stacks of 3 frames of {SIDE} x {SIDE}, in MiB")
    print_table(["capacity", "each frame once", "peak", "peak less frames"], rows)


if __name__ == "__main__":
    main()
