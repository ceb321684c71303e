# PBT over the default search space of AES-RL. Four trials take turns on 2 cores.
halfcheetah-aesrl-pbt:
  run: AES-RL
  env: HalfCheetah-v5
  num_samples: 4
  stop:
    timesteps_total: 5e5
  scheduler:
    type: pbt
    perturbation_interval: 4
