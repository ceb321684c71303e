"""What PBT may change in an algorithm's config, and to which values."""

from collections.abc import Callable, Mapping
from typing import Any

from ray.tune.search.sample import Domain

from rllib_evo import nested
from rllib_evo.config import rllib_keys
from rllib_evo.experiment.distributions import domain_of
from rllib_evo.nested import Path
from rllib_evo.registry import algorithm_named
from rllib_evo.settings import ConfigError, notify

MOST_DRAWS = 100


class SearchSpace:
    def __init__(self, name: str, given: Mapping[str, Any] | None) -> None:
        self.config_class, self._is_default = algorithm_named(name).config_class, given is None
        written = nested.leaves(self.config_class.search_space if given is None else given)
        domains = {path: domain_of(nested.dotted(path), each) for path, each in written.items()}
        self.domains: dict[Path, Domain] = nested.leaves(self.config_class.translate(nested.tree_of(domains)))
        if not self.domains:
            raise ConfigError("`hyperparam_mutations` names no setting that has an effect.", "hyperparam_mutations")

    def usable(self, config: Mapping[str, Any]) -> dict[Path, Domain]:
        """Return the domains that matter under `config`. Refuse a mutation that could not take effect."""
        resolved, usable = self.config_class.resolved(config), {}
        shape, unused = resolved.network_shape(), resolved.settings_unused()
        for path, domain in self.domains.items():
            name, outer = nested.dotted(path), path[0]
            if name in shape or outer in (*shape, "env"):
                reason = "the donor's weights would not fit"
            elif outer.startswith(rllib_keys.RESOURCE_PREFIXES):
                reason = "a trial's resources are reserved once"
            elif outer in self.config_class.first_values:
                reason = "it only says how training starts"
            elif (reason := unused.get(outer, "")) and self._is_default:
                notify(f"PBT leaves `{name}` alone: {reason}.")
                continue
            if reason:
                raise ConfigError(f"PBT cannot mutate `{name}`: {reason}.", name)
            usable[path] = domain
        if not usable:
            raise ConfigError("PBT has nothing to mutate. Give `hyperparam_mutations`.", "hyperparam_mutations")
        return usable

    def valid_value(self, config: Mapping[str, Any], path: Path, propose: Callable[[], Any]) -> Any:
        """Return the first proposal that the algorithm accepts under `config`, in the setting's own type."""
        for _ in range(MOST_DRAWS):
            proposal = propose()
            try:
                return self._accepted(config, path, proposal)
            except ConfigError as error:
                refusal = error
            if isinstance(proposal, float) and abs(proposal) >= 1:  # the setting may take whole numbers only
                try:
                    if isinstance(whole := self._accepted(config, path, round(proposal)), int):
                        return whole
                except ConfigError:
                    continue
        raise ConfigError(
            f"None of {MOST_DRAWS} values that PBT drew for `{nested.dotted(path)}` is valid. {refusal}",
            nested.dotted(path),
        )

    def _accepted(self, config: Mapping[str, Any], path: Path, value: Any) -> Any:
        settings = self.config_class.resolved(nested.merged(config, nested.tree_of({path: value}))).settings()
        return nested.leaves(settings).get(path, value)
