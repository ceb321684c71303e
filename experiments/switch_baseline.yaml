# One agent learns to pull two switches and leave by the door. At random it succeeds once in a hundred episodes.
switch-baseline:
  run: SocialBaseline
  env: switch_env
  stop:
    timesteps_total: 300_000
    episode_reward_mean: 0.95
  config:
    env_config: {num_switches: 2, episode_length: 50}
    num_envs_per_env_runner: 32
    num_report_episodes: 100
    train_batch_size: 3200
    num_epochs: 4
    lr: 1e-3
    vf_loss_coeff: 0.5
    entropy_coeff: 0.00176
    kl_coeff: 0
