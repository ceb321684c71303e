# The sizes of Zhang et al. (2021), which are the defaults for pixels. They need a GPU: an update takes seconds on a CPU.
# They pre-trained on a policy that runs backwards, not on random actions. Give such episodes as source_data and target_data.
halfcheetah-idapt-paper:
  run: IDAPT
  config:
    source_env: HalfCheetahSource
    source_env_config: {pixels: 100}
    target_env: {grid_search: [HalfCheetahEasy, HalfCheetahHard]}
    target_env_config: {pixels: 100}
    initial_steps: 5e5
    steps_per_round: 1e5
    num_gpus_per_learner: 1
    video_interval: 5
