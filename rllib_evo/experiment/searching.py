"""Settings that Optuna suggests from the trials that have ended, through Tune's own searcher."""

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from statistics import fmean
from typing import Any

from ray.tune.search import sample

from rllib_evo import nested
from rllib_evo.config.translation import same
from rllib_evo.experiment.distributions import Exponential, domain_of
from rllib_evo.experiment.reading import trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.reading.trials import PlannedTrial
from rllib_evo.settings import ConfigError, notify

MOST_DRAWS = 50
_SCORE = "score"


class Search:
    """It keeps no state: each suggestion comes from a new study of all the results, so a resume needs only those."""

    def __init__(self, experiment: Experiment) -> None:
        if not find_spec("optuna"):
            raise ConfigError("`search_alg` needs an extra: pip install 'rllib_evo[optuna]'.", "search_alg")
        if experiment.scheduler["type"] in ("pbt", "hyperband"):
            raise ConfigError(
                "`search_alg` cannot go with pbt or hyperband, which need all trials at once.", "search_alg"
            )
        self._experiment, self._domains = experiment, dict[nested.Path, sample.Domain]()
        for path, value in nested.leaves(experiment.config).items():
            if trials.varies(path, value) and path != ("seed",):
                self._domains[path] = _domain(nested.dotted(path), value)
        if not self._domains:
            raise ConfigError(
                "`search_alg` has nothing to search. Give a setting such as {uniform: [0, 1]}.", "search_alg"
            )

    def announce_unsearched(self) -> None:
        for path, value in nested.leaves(self._experiment.config).items():
            if nested.is_distribution(value) and path not in self._domains and path != ("seed",):
                notify(
                    f"Optuna does not search `{nested.dotted(path)}`: an env's option goes to the env as it is. "
                    "From Python, give `tune.uniform` or the like."
                )

    def suggest(
        self, repeats: Sequence[PlannedTrial], ended: Sequence[tuple[PlannedTrial, float]]
    ) -> list[PlannedTrial]:
        """Return one setting's `repeats` with its values. `ended` has earlier trials with their scores, or -inf."""
        import optuna  # an extra
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {f"{place}": _searched(domain) for place, domain in enumerate(self._domains.values())}
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=self._experiment.search_alg["n_startup_trials"], seed=repeats[0].own["seed"]
        )
        searcher = OptunaSearch(OptunaSearch.convert_search_space(space), _SCORE, "max", sampler=sampler)
        scores: dict[tuple[Any, ...], list[float]] = {}
        for trial, score in ended:
            scores.setdefault(self._point(trial.own), []).append(score)
        worst = min(filter(math.isfinite, (score for _, score in ended)), default=0.0)
        for point, own in scores.items():  # a setting that fails must not look untried
            searcher.add_evaluated_point(dict(zip(space, point, strict=True)), fmean(max(worst, each) for each in own))
        for attempt in range(MOST_DRAWS):
            suggested = searcher.suggest(str(attempt))
            values = self._values([suggested[key] for key in space])
            owns = [nested.merged(each.own, values) for each in repeats]
            try:
                self._experiment.algorithm.unchecked_resource_request(trials.config_of(self._experiment, owns[0]))
            except ConfigError as error:
                refusal = error
                searcher.on_trial_complete(str(attempt), {_SCORE: worst})
            else:
                return [trials.relabelled(each, own) for each, own in zip(repeats, owns, strict=True)]
        raise ConfigError(f"None of {MOST_DRAWS} settings that Optuna suggested is valid. {refusal}")

    def _point(self, own: Mapping[str, Any]) -> tuple[Any, ...]:
        """A choice goes by its place, since Optuna takes no lists."""
        point = []
        for path, domain in self._domains.items():
            value: Any = own
            for key in path:
                value = value[key]
            is_choice = isinstance(domain, sample.Categorical)
            point.append([same(each, value) for each in domain.categories].index(True) if is_choice else value)
        return tuple(point)

    def _values(self, point: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(self._domains.items(), point, strict=True)
        return nested.tree_of({path: getattr(own, "categories", {at: at})[at] for (path, own), at in pairs})


def _domain(name: str, value: Any) -> sample.Domain:
    domain = None if nested.is_grid(value) or isinstance(value, list) else domain_of(name, value)
    if not isinstance(domain, sample.Float | sample.Integer | sample.Categorical) or isinstance(domain, Exponential):
        raise ConfigError(
            f"Optuna cannot search `{name}`. Give it `uniform`, `loguniform`, `randint` or `choice`, "
            "as its whole value. Only `seed` may have a grid.",
            name,
        )
    return domain


def _searched(domain: sample.Domain) -> sample.Domain:
    is_choice = isinstance(domain, sample.Categorical)
    return sample.Categorical(range(len(domain.categories))).uniform() if is_choice else domain
