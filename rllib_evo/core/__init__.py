"""The base that every algorithm shares: config, runner, learner, dispatch and checkpoints."""
