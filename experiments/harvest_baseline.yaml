# Five independent learners, in Harvest, for 30 minutes on 2 cores.
harvest-baseline:
  run: SocialBaseline
  env: harvest_env
  stop:
    time_total_s: 1800
  checkpoint_config: {checkpoint_frequency: 10, num_to_keep: 2}
  config:
    env_config: {num_agents: 5}
    num_cpus_for_main_process: 2
    num_envs_per_env_runner: 32
    train_batch_size: 4000
    num_epochs: 3
    lambda: 0.9  # at the published 1, so small a batch is mostly noise
    lr: 0.00136
    entropy_coeff: 0.000687
