"""jsonargparse's errors, which run to dozens of lines, as one line that names the setting."""

import re
from collections.abc import Collection

from lit_crdp.errors import UserError, suggestion

_UNKNOWN = re.compile(
    r"(?:Group '(.*)' does not accept option|Option) '(.*)'|unrecognized arguments: --([^=]*)"
)
_SCAFFOLDING = (
    "Parser key",
    "Does not validate",
    "Subtypes:",
    "Errors:",
    "Problem with given",
    "Given value",
)
_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "list": "a list",
}


def unknown_setting(key: str, names: Collection[str]) -> UserError:
    *sections, last = key.split(".")
    misspelt = next((part for part in sections if part not in names), last)
    return UserError(f"There is no setting {key}.{suggestion(misspelt, set(names) - {misspelt})}")


def short_error(message: str, names: Collection[str]) -> UserError:
    """`names` are those of all settings, for suggestions."""
    path = list(dict.fromkeys(re.findall(r'Parser key "(.*)":', message)))
    if unknown := _UNKNOWN.search(message):
        return unknown_setting(".".join([*path, *filter(None, unknown.groups())]), names)
    if required := re.search(r"arguments are required: (.*)", message):
        return UserError(f"The settings lack {required[1]}. Start from a preset, as in --config mnist-quick.")
    key = ".".join(path)
    lines = (line.strip().removeprefix("- ") for line in message.splitlines())
    cause = next((line for line in lines if not line.startswith(_SCAFFOLDING) and "NoneType" not in line), "")
    if expected := re.match(r"Expected a <class '(\w+)'>", cause):
        given = re.search(r"(?:Got|Given) value: (?!Nested|Namespace|\{'class_path)(.{1,60})", message)
        wanted = _TYPES.get(expected[1], expected[1])
        return UserError(f"{key} must be {wanted}{f', not {given[1]}' if given else ''}.")
    if cause.startswith("Not a valid subclass"):
        return UserError(f"{key} takes a class_path, and that class's settings under init_args.")
    return UserError(f"{key}: {cause}" if key else cause)
