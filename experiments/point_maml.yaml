# MAML on its defaults: a point learns to find an unseen goal from one gradient step.
point-maml:
  run: MAML
  env: PointEnv
  stop:
    timesteps_total: 2.4e6
  config:
    min_sample_timesteps_per_iteration: 100_000
    num_report_episodes: 40  # held-out goals
