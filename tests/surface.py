"""The public surface, as triples of a kind, an owner and a name.

Running this file adds what is new to `data/surface.yaml`. What has gone is taken out by hand, once `CHANGELOG.md`
gives its upgrade step.
"""

import dataclasses
import inspect
from collections import defaultdict
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import typer
import yaml
from typing_extensions import is_typeddict

import rllib_evo
from rllib_evo.envs.meta.point import PointEnv
from rllib_evo.envs.rover import options as rover
from rllib_evo.envs.social.options import WORLDS
from rllib_evo.envs.social.outcomes import SOCIAL_METRICS, switch_metrics
from rllib_evo.envs.transfer import looks, physics, point_reach, variant
from rllib_evo.experiment.execution.running import Outcome
from rllib_evo.experiment.reading import loggers, schedulers, spec
from rllib_evo.models.meta_modules import MAML_MLP
from rllib_evo.models.social_modules import MODELS
from rllib_evo.policy.policy import Adaptation
from rllib_evo.registry import ALGORITHMS, ENVIRONMENTS
from rllib_evo.runtime import diagnosis
from rllib_evo_command.main import app

RECORD = Path(__file__).parent / "data" / "surface.yaml"
FUNCTIONS = [
    *(rllib_evo.load_policy, rllib_evo.parallel_env, rllib_evo.pbt, rllib_evo.run),
    *(rllib_evo.save_policy, rllib_evo.export_policy),
    *(rllib_evo.Policy.act, rllib_evo.Policy.reset, rllib_evo.Policy.forget, rllib_evo.Policy.adapt),
]
ENV_OPTIONS = {
    **{f"{world}_env": {"": options} for world, options in WORLDS.items()},
    "rover_env": {"": rover.Options},
    "PointReach": {"": point_reach.PointOptions, "physics.": point_reach.Physics, "look.": point_reach.Look},
    "MuJoCoVariant": {"": variant.VariantOptions, "physics.": physics.Physics, "look.": looks.Look},
}


def parameters(function):
    """One that can be given by position has its place too."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind != each.VAR_KEYWORD and each.name != "self":
            yield each.name if each.kind == each.KEYWORD_ONLY else f"{each.name}@{place}"


def contents(name, hint):
    """Yield each key below a setting, and each choice as `key=choice`."""
    if get_origin(hint) is Literal:
        yield from (f"{name}={choice}" for choice in get_args(hint))
    elif is_typeddict(hint) or (isinstance(hint, type) and hasattr(hint, "model_fields")):
        fields = get_type_hints(hint) if is_typeddict(hint) else {k: v.annotation for k, v in hint.model_fields.items()}
        for key, inner in fields.items():
            yield (path := f"{name}.{key}".lstrip("."))
            yield from contents(path, inner)
    else:
        for part in get_args(hint):
            yield from contents(name, part)


def older_keys(vocabulary):
    accepted = {*vocabulary.defaults, *vocabulary.without_effect, *vocabulary.fixed}
    return accepted - vocabulary.defaults.keys() | {old for old, key in vocabulary.aliases.items() if key in accepted}


def groups():
    yield "name", "rllib_evo", rllib_evo.__all__
    yield from (("parameter", function.__name__, parameters(function)) for function in FUNCTIONS)
    yield "attribute", "run", [each.name for each in dataclasses.fields(Outcome)]
    yield "attribute", "TrainingError", vars(rllib_evo.TrainingError(""))
    yield (
        "attribute",
        "Policy",
        get_type_hints(rllib_evo.Policy).keys() - {"normaliser", "team_reward", "meta_learned", "_players"},
    )
    yield "attribute", "adapt", Adaptation._fields
    yield "registered", "Tune", [*ALGORITHMS, *ENVIRONMENTS, *MODELS, MAML_MLP]
    for name, algorithm in ALGORITHMS.items():
        vocabulary, hints = algorithm.config_class._vocabulary(), get_type_hints(algorithm.config_class)
        yield "config key", name, vocabulary.defaults
        yield (
            "config key",
            name,
            [each for key in algorithm.config_class.declared() for each in contents(key, hints[key])],
        )
        yield "older config key", name, older_keys(vocabulary)
        yield "result key", name, [*algorithm.result_keys(), *algorithm.open_ended_keys]
    yield "result key", "diagnosis", diagnosis.NAMES
    for env, sections in ENV_OPTIONS.items():
        yield from (("env option", env, contents(start.rstrip("."), kind)) for start, kind in sections.items())
    yield "info key", "cleanup_env", SOCIAL_METRICS
    yield "info key", "harvest_env", SOCIAL_METRICS
    yield "info key", "switch_env", switch_metrics(defaultdict(int), 0)
    yield "env option", "PointEnv", inspect.signature(PointEnv).parameters
    yield "file key", "experiment", spec._VOCABULARY.defaults
    yield "file key", "experiment", [f"scheduler.type={kind}" for kind in schedulers._CLASSES]
    yield "file key", "experiment", [f"callbacks.type={kind}" for kind in loggers._PATHS]
    yield "older file key", "experiment", older_keys(spec._VOCABULARY)
    for name, command in typer.main.get_command(app).commands.items():
        yield "command", "rllib", [name]
        for option in (each for each in command.params if each.param_type_name == "option"):
            yield "older flag" if option.hidden else "flag", name, option.opts[:1]
            yield "older flag", name, [*option.opts[1:], *option.secondary_opts]


def current():
    return {(kind, owner, name) for kind, owner, names in groups() for name in names}


def recorded():
    kinds = yaml.safe_load(RECORD.read_text()).items()
    lists = [(kind, owners, names) for kind, by_owners in kinds for owners, names in by_owners.items()]
    return {(kind, owner, name) for kind, owners, names in lists for owner in owners.split() for name in names}


def write(triples):
    owners, record = defaultdict(list), defaultdict(dict)
    for kind, owner, name in sorted(triples):
        owners[kind, name].append(owner)
    for (kind, name), own in sorted(owners.items()):
        record[kind].setdefault(" ".join(own), []).append(name)
    heading = "# What programs may rely on, by kind and by owners. `python tests/surface.py` adds to it.\n"
    RECORD.write_text(heading + yaml.safe_dump(dict(record), default_flow_style=None, width=110))


if __name__ == "__main__":
    write(recorded() | current())
