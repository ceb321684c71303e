# PBT over the two weights of MOA, in Cleanup. Four trials take turns on 2 cores.
cleanup-moa-pbt:
  run: MOA
  env: cleanup_env
  num_samples: 4
  stop:
    training_iteration: 60
  scheduler:
    type: pbt
    perturbation_interval: 10
    hyperparam_mutations:  # MOA's default space, written out
      moa_loss_weight: {exponential: 0.0667}
      influence_reward_weight: {exponential: 1.0}
  config:
    env_config: {num_agents: 5, view: kinds}
    model_config: {conv_filters: [], fcnet_hiddens: [64, 64], fcnet_activation: relu, use_lstm: false, max_seq_len: 32}
    num_envs_per_env_runner: 64
    train_batch_size: 8192
    num_epochs: 1
    min_sample_timesteps_per_iteration: 65_536
    num_report_episodes: 10
    lr: 0.001
    lambda: 1.0  # cleaning pays much later, and an agent's value function cannot see the whole river
    entropy_coeff: 0.003  # more drowns the first, faint returns from cleaning
    min_advantage_std: 0.1
    clip_rewards: 2  # unclipped, the fines drown the apples
    clip_param: 0.2
    kl_coeff: 0
    vf_loss_coeff: 0.25
    grad_clip: 0.5
    moa_use_lstm: false
    influence_reward_schedule_steps: [0, 2e5, 2e6, 6e6]  # the published ones, divided by 50
    influence_reward_schedule_weights: [0, 0, 1, 0.5]
