# TD3 on its defaults, on one core.
pendulum-td3:
  run: TD3
  env: Pendulum-v1
  stop:
    timesteps_total: 24_000
  config:
    min_sample_timesteps_per_iteration: 2_000
