"""The base of our envs' options, which come from `env_config`."""

from typing import Any, Self

from pydantic import BaseModel, ValidationError

from rllib_evo.settings import ConfigError, refusal, suggestion


class Section(BaseModel, extra="forbid"):
    @classmethod
    def given(cls, values: Any, *path: str) -> Self:
        """`path` leads to this section, for messages."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            name = ".".join([*path, *map(str, fault["loc"])])
            if fault["type"] == "extra_forbidden":
                known = cls._fields_at(fault["loc"])
                hint = suggestion(str(fault["loc"][-1]), known) or f" There are {', '.join(known)}."
                raise ConfigError(f"There is no option `{name}`.{hint}", name) from None
            if fault["type"] == "missing":
                raise ConfigError(f"`{name}` is missing.", name) from None
            raise refusal(error, *path) from None

    @classmethod
    def _fields_at(cls, location: tuple[int | str, ...]) -> list[str]:
        """Return the fields of the section in which `location` ends. No section nests deeper than one other."""
        if len(location) == 1:
            return list(cls.model_fields)
        annotation: Any = cls.model_fields[str(location[0])].annotation
        inner = next(each for each in annotation.__args__ if isinstance(each, type) and issubclass(each, Section))
        return list(inner.model_fields)
