# What `make quickstart` runs: 90 seconds of AES-RL, in which the cheetah learns to run.
quickstart:
  run: AES-RL
  env: HalfCheetah-v5
  stop:
    time_total_s: 90
  config:
    num_env_runners: 1
