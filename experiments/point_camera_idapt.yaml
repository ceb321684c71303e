# The same as point_pixels_idapt.yaml, but the target's camera is also shifted, turned, tilted and further away.
point-camera-idapt:
  run: IDAPT
  config:
    source_env: PointReach
    source_env_config: {pixels: 32}
    target_env: PointReachMoved
    target_env_config: {pixels: 32}
    rounds: 2
    initial_steps: 5000
    steps_per_round: 4000
    num_target_episodes: 50
    num_envs_per_env_runner: 20
    min_sample_timesteps_per_iteration: 10_000
    model_config: {fcnet_hiddens: [64, 64], frame_stack: 1, conv_width: 8, feature_size: 16}
    gamma: 0.9
    lr: 2e-3
    critic_update_ratio: 0.7
    alpha_lr: 1e-3
    tau: 0.02
    train_batch_size: 64
    num_steps_sampled_before_learning_starts: 500
    dynamics: {preset: stable, train_batch_size: 1000}
    visual: {method: matching, pretraining_steps: 10_000, attempts: 6}
