# A cheetah that learns from one gradient step which way to run. The family has just two tasks.
cheetah-direction-maml:
  run: MAML
  env: HalfCheetahDirection
  stop:
    timesteps_total: 1e7  # the return can stay flat for the first 4 million
  config:
    num_env_runners: 2
    num_cpus_per_env_runner: 0.5  # they rest while the main process learns
    num_tasks: null  # new draws come as equally many of each direction
    meta_batch_size: 4
    episodes_per_task: 20
    lambda: 0.95
    min_sample_timesteps_per_iteration: 600_000
    num_report_episodes: 6
