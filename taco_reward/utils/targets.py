# SPDX-License-Identifier: Apache-2.0
"""Builds what a config names in `_target_`: a dialect, a tool, a credit rule or a reward term."""

import inspect
import sys
from collections.abc import Mapping
from functools import cache, partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from taco_reward.errors import ConfigError


def build(spec: Mapping[str, Any] | str, protocol: type, key: str, **offered: Any) -> Any:
    """`spec` is a `_target_` with its arguments, or the target alone: `package.module.Name` or `file.py:Name`.

    A class is called with the arguments, and with each of `offered` that its signature names. So is a function, unless
    `protocol` is a callable's: then the function is the result, with the arguments bound.
    """
    arguments = {"_target_": spec} if isinstance(spec, str) else dict(spec)
    name = str(arguments.pop("_target_", None))
    try:
        target = find(name)
        arguments = {n: value for n, value in offered.items() if n in inspect.signature(target).parameters} | arguments
    except Exception as error:  # importing runs the user's code
        raise ConfigError(
            f"{key}._target_={name} cannot be loaded: {error.__cause__ or error!r}. "
            "Name a class or function as package.module.Name, or as path/to/file.py:Name."
        ) from error
    is_bound = "__call__" in vars(protocol) and not inspect.isclass(target)
    try:
        inspect.signature(target).bind_partial(**arguments)
        built = partial(target, **arguments) if is_bound else target(**arguments)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{key}: {name} cannot be built: {error}") from error
    for each in built if isinstance(built, list) else [built]:
        _check(each, protocol, f"{key}: {name} is not a {protocol.__name__}.")
    return built


def find(name: str) -> Any:
    file, _, attribute = name.rpartition(":")
    return getattr(_load(Path(file).expanduser().resolve()), attribute) if file else get_object(name)


@cache
def _load(file: Path) -> Any:
    spec: Any = spec_from_file_location(f"_target_{len(sys.modules)}_{file.stem}", file)
    module = sys.modules[spec.name] = module_from_spec(spec)  # a dataclass looks its module up there
    spec.loader.exec_module(module)
    return module


def _check(built: Any, protocol: type, complaint: str) -> None:
    if missing := [name for name in inspect.get_annotations(protocol) if not hasattr(built, name)]:
        raise ConfigError(f"{complaint} Give it the attribute {' and '.join(missing)}.")
    for name, wanted in vars(protocol).items():
        if inspect.isfunction(wanted) and (name == "__call__" or not name.startswith("_")):
            method = built if name == "__call__" and isinstance(built, partial) else getattr(built, name, None)
            parameters, is_async = list(inspect.signature(wanted).parameters)[1:], inspect.iscoroutinefunction(wanted)
            try:
                inspect.signature(method).bind(*parameters)  # type: ignore[arg-type]
                if is_async != inspect.iscoroutinefunction(method):
                    raise TypeError(f"it must {'' if is_async else 'not '}be async")
            except TypeError as error:
                shape = f"{'async ' * is_async}def {name}({', '.join(parameters)})"
                raise ConfigError(f"{complaint} It needs `{shape}`: {error if method else 'it has none'}.") from None
