from setuptools import find_packages, setup

# `experiments/` goes into the wheel, for `rllib experiments`.
setup(
    packages=[*find_packages(include=["rllib_evo*"]), "rllib_evo.shipped", "rllib_evo.shipped.paper"],
    package_dir={"rllib_evo.shipped": "experiments"},
)
