# An inverted pendulum whose real pole is 20 times as heavy as the simulator's.
pendulum-idapt:
  run: IDAPT
  config:
    source_env: InvertedPendulumSource
    target_env: MuJoCoVariant
    target_env_config:
      base: InvertedPendulum-v5
      physics: {bodies: {pole: {mass: 100}}}
    rounds: 3
    initial_steps: 20_000
    lr: 1e-3
    alpha_lr: 3e-4
    train_batch_size: 128
    dynamics:
      iterations: 50
      target_rounds: all  # once the pole is balanced, a round's data covers too little
