"""The package's own objects from plain data. Unlike the config parser, this imports nothing that it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_args, get_type_hints

from lit_crdp.data import DATA_MODULES
from lit_crdp.defenses import DEFENSES
from lit_crdp.errors import UserError, suggestion

CLASSES: dict[str, Sequence[type]] = {"data": DATA_MODULES, "model": DEFENSES}
Made = TypeVar("Made")


def own_class(section: str, class_path: object) -> type[Any]:
    """The data module or defense with this name, which may begin with its place in the package."""
    package, _, name = str(class_path).rpartition(".")
    for option in CLASSES[section]:
        if option.__name__.lower() == name.lower() and package.split(".")[0] in ("", "lit_crdp"):
            return option
    names = [option.__name__ for option in CLASSES[section]]
    raise UserError(f"{section}.class_path must be one of {', '.join(names)}.{suggestion(name, names)}")


def construct(kind: type[Made], settings: Mapping[str, Any]) -> Made:
    """`kind(**settings)`, where the settings of a dataclass, such as the noise's, become that dataclass."""
    if not isinstance(settings, Mapping):
        raise UserError(f"The settings of {kind.__name__} must be a section, not {settings!r}.")
    hints = {name: hint for base in kind.__mro__[::-1] for name, hint in _parameters(base).items()}
    return kind(**{name: _value(_section_in(hints.get(name)), value) for name, value in settings.items()})


def _parameters(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind.__init__) if kind.__module__.startswith("lit_crdp") else {}


def _section_in(hint: Any) -> Any:
    return hint if is_dataclass(hint) else next(filter(None, map(_section_in, get_args(hint))), None)


def _value(section: type | None, value: Any) -> Any:
    if section is None or value is None:
        return value
    return (
        [construct(section, item) for item in value] if isinstance(value, list) else construct(section, value)
    )
