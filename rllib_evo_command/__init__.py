"""The flags of the `rllib` command. It is a package of its own, since importing `rllib_evo` takes seconds.

So `--help`, `list` and a usage error need only typer. Each command imports its work from `rllib_evo.cli` once it runs.
"""
