# AES-RL on its defaults. The critic trains on one core while a runner plays on the other.
halfcheetah-aesrl:
  run: AES-RL
  env: HalfCheetah-v5
  stop:
    time_total_s: 250
  config:
    num_env_runners: 1
