"""What `rllib list` prints. A test holds it to the registry, which takes seconds to import."""

OURS = {
    "AES-RL": "The mean moves towards each individual, by more the more that one beats it.",
    "CEM-RL": "Each generation refits a Gaussian to its fitter half, beside a gradient learner.",
    "ERL": "A genetic algorithm, which the learner joins after each of its contests.",
    "P-CEM-RL": "CEM-RL in which the gradient individuals train at the same time.",
    "ACEM-RL": "Each individual moves the mean a little towards the elites among the latest few.",
    "(1+1)-ES": "An individual that beats the mean replaces it.",
    "TD3": "One actor explores with noise, and learns by gradient from twin critics.",
    "ES": "Adam follows the directions, weighed by the ranks of their individuals.",
    "ARS": "The mean steps along the best directions, in units of their returns' spread.",
    "SocialBaseline": "Each agent learns from its own reward alone, by PPO, A3C or IMPALA.",
    "MOA": "Agents are also paid for their influence on what the others do next.",
    "SCM": "MOA whose agents are also paid for observations that they did not foresee.",
    "A3C": "Runners send policy gradients, which are applied as they come.",
    "MAML": "Learns weights from which a few policy-gradient steps solve a new task.",
    "MERL": "Teams evolve on the team's reward, and take in actors that learn from each agent's own.",
    "IDAPT": "Trains a policy in a source that it makes look and move like a target, which gives no reward.",
    "BaselinePPO": "PPO on this library's engine, for one agent or several. With `central_critic`, it is MAPPO.",
    "BaselineSAC": "SAC on this library's engine, to compare with on the same env, metrics and export.",
}
RLLIBS = ["APPO", "BC", "CQL", "DQN", "DreamerV3", "IMPALA", "IQL", "MARWIL", "PPO", "SAC"]
