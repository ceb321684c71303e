# A3C on its defaults. Two runners share a core, and send their gradients to the main process.
cartpole-a3c:
  run: A3C
  env: CartPole-v1
  stop:
    timesteps_total: 400_000
    episode_reward_mean: 475
  config:
    num_env_runners: 2
    num_cpus_per_env_runner: 0.5
