"""Social dilemmas: agents with intrinsic rewards, on PPO, A3C or IMPALA. A3C by itself is here too."""
