# The published preset. It asks for 13 CPUs and a GPU; see docs/social-dilemmas.md.
switch-baseline-paper:
  run: SocialBaseline
  env: switch_env
  stop:
    timesteps_total: 1e6
  config:
    num_gpus_per_learner: 1
    precision: float32
    num_env_runners: 12
    num_envs_per_env_runner: 2
    train_batch_size: 24_000
    lr: 0.001
    entropy_coeff: 0.00176
