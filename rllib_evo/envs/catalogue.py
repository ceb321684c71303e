"""The library's own Gymnasium envs. A class is imported only when it is built."""

from gymnasium.envs.registration import EnvSpec

_ENTRIES = {
    "PointEnv": ("meta.point:PointEnv", 100),
    "PendulumMass": ("meta.pendulum:PendulumMass", 200),
    **{
        name: (f"meta.locomotion:{name}", 200)
        for name in ("HalfCheetahDirection", "HalfCheetahVelocity", "AntDirection", "AntVelocity", "AntGoal")
    },
}
SPECS = {
    name: EnvSpec(name, f"rllib_evo.envs.{entry_point}", max_episode_steps=horizon)
    for name, (entry_point, horizon) in _ENTRIES.items()
}
