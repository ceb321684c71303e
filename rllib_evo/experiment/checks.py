"""Everything about an experiment that can be checked without a cluster."""

from dataclasses import dataclass

from ray.tune.search.variant_generator import generate_variants

from rllib_evo.core.config import Config
from rllib_evo.core.env_runner import EVALUATION_KEYS
from rllib_evo.core.episode_metrics import AGENT_RETURNS
from rllib_evo.experiment.spec import Experiment
from rllib_evo.settings import ConfigError, suggestion

_KEYS_FROM_TUNE = ("training_iteration", "time_total_s", "time_this_iter_s", "time_since_restore")
_KEYS_FROM_THE_ENV = ("env_runners/info_mean/", "env_runners/info_final/", f"env_runners/{AGENT_RETURNS}/")


@dataclass(frozen=True)
class Variant:
    """One point of an experiment's grid."""

    config: Config
    bundles: list[dict[str, float]]


def check(experiment: Experiment) -> list[Variant]:
    """Return the experiment's variants, or raise ConfigError."""
    algorithm, variants = experiment.algorithm, []
    try:
        points = [point["config"] for _, point in generate_variants({"config": experiment.config})]
    except (TypeError, ValueError) as error:
        raise ConfigError(f"`grid_search` takes a list: {error}") from None
    for point in points:
        bundles = algorithm.default_resource_request(point).bundles
        config = algorithm.get_default_config().update_from_dict(point)
        config.validate()
        _check_stop_keys(experiment, config)
        variants.append(Variant(config, bundles))
    if not variants:
        raise ConfigError("A `grid_search` has no values.")
    if not experiment.stop and not experiment.checkpoint_config.get("checkpoint_frequency"):
        raise ConfigError(
            "Without a stop rule this run would never end, and never save. Give one, "
            """such as --stop '{"timesteps_total": 100000}'."""
        )
    return variants


def _check_stop_keys(experiment: Experiment, config: Config) -> None:
    if config.has_result_callbacks:  # they may add any key
        return
    reported = [*experiment.algorithm.result_keys(), *_KEYS_FROM_TUNE]
    evaluated = [f"evaluation/env_runners/{key}" for key in EVALUATION_KEYS]
    for key in experiment.stop:
        if key.startswith("evaluation/") and not config.evaluation_interval:
            raise ConfigError(f"The stop key `{key}` needs `evaluation_interval` in the config.")
        if key not in (*reported, *evaluated) and not key.removeprefix("evaluation/").startswith(_KEYS_FROM_THE_ENV):
            hint = suggestion(key, [*reported, *evaluated])
            raise ConfigError(f"{experiment.run} never reports `{key}`, so it could not stop the run.{hint}")
