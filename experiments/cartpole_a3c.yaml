# A3C on its defaults. Two runners send their gradients to a main process that needs little CPU.
cartpole-a3c:
  run: A3C
  env: CartPole-v1
  stop:
    timesteps_total: 400_000
    episode_reward_mean: 475
  config:
    num_env_runners: 2
    num_cpus_per_env_runner: 0.75
    num_cpus_for_main_process: 0.5
