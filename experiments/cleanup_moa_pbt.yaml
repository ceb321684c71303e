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
    env_config: {num_agents: 5}
    num_envs_per_env_runner: 32
    train_batch_size: 4000
    num_epochs: 3
    lambda: 0.9
    min_sample_timesteps_per_iteration: 16_000
    lr: 0.00126
    entropy_coeff: 0.00176
    influence_reward_schedule_steps: [0, 2e4, 2e5, 6e5]
    influence_reward_schedule_weights: [0, 0, 1, 0.5]
