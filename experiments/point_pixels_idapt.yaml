# The point pair from 32 x 32 frames. The target has other colours, as well as turned controls.
point-pixels-idapt:
  run: IDAPT
  config:
    source_env: PointReach
    source_env_config: {pixels: 32}
    target_env: PointReachRotated
    target_env_config: {pixels: 32}
    rounds: 2
    initial_steps: 6000
    steps_per_round: 4000
    num_target_episodes: 100
    video_interval: 5
    model_config: {fcnet_hiddens: [64, 64], frame_stack: 1, conv_width: 16, feature_size: 16}
    gamma: 0.9
    lr: 1e-3
    alpha_lr: 1e-3
    tau: 0.02
    train_batch_size: 64
    num_steps_sampled_before_learning_starts: 500
    dynamics: {preset: stable}
    visual:
      pretraining_steps: 2000
      pretraining_epochs: 10
      finetuning_epochs: 1
      finetuning_lr_factor: 0.01  # a round's two sets of frames show unlike poses, which the generators would learn to hide
      estimator_lr: 1e-3
      generator_lr: 1e-3
      discriminator_lr: 1e-3
      cycle_coeff: 10
      state_coeff: 0.5  # at 5 it can hold a disc in its source colour
      # Each pixel is redrawn from its own colour alone, so nothing in a frame can move.
      downsamplings: 0
      outer_kernel: 1
      block_kernel: 1
      instance_norm: false
      width: 16
      blocks: 1
      discriminator_width: 8
      discriminator_downsamplings: 2
