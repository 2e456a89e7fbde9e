"""Typed settings from YAML files. A key that is not known is an error, never ignored."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from speechgrade.core.errors import DataError, did_you_mean

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        known, values = cls.model_fields, {} if values == "" else values  # YAML's way to write an empty section.
        if isinstance(values, dict) and (unknown := [key for key in values if key not in known]):
            raise ValueError(" ".join(f"'{key}' is not a setting.{did_you_mean(str(key), known)}" for key in unknown))
        return values

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_yaml(path), path)

    @classmethod
    def parse(cls, values: object, source: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = [
                "  "
                + ": ".join(
                    filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")])
                )
                for fault in error.errors()
            ]
            raise DataError("\n".join([f"{source} has faults:", *lines])) from None


def read_yaml(path: Path) -> Any:
    try:
        # The base loader leaves every value as text, so that a label `no` or a task `007` stays what it is.
        return YAML(typ="base").load(path.read_bytes())
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    except YAMLError as error:
        raise DataError(f"{path} is not valid YAML: {error}") from None
