# The sizes of Zhang et al. (2021), which are the defaults for pixels. They need a GPU: an update takes seconds on a CPU.
pendulum-idapt-paper:
  run: IDAPT
  config:
    source_env: InvertedPendulumSource
    source_env_config: {pixels: 100}
    target_env: {grid_search: [InvertedPendulumEasy, InvertedPendulumHard]}
    target_env_config: {pixels: 100}
    initial_steps: 1e5
    steps_per_round: 1e4
    num_gpus_per_learner: 1
    video_interval: 5
