"""Typed page state that is parsed from and written to the URL's query parameters.

A session parses its link once, and every rerun writes the fields that differ from their defaults back to the URL.
The URL holds the state of all pages, so a reload or a new session of the same tab restores each of them.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_origin

import streamlit as st


@dataclass(frozen=True)
class UrlParam:
    key: str
    default: Any
    bounds: tuple[float, float]
    parse: Callable[[str], Any] | None
    format: Callable[[Any], str]
    per_dataset: bool


def url_field(
    key: str,
    *,
    default: Any,
    bounds: tuple[float, float] = (0, 1e9),
    parse: Callable[[str], Any] | None = None,
    format: Callable[[Any], str] = str,
    per_dataset: bool = False,
) -> Any:
    """Declare a field of type str, int, float, bool or StrEnum, a list of one, or either with `| None`.

    bounds: the inclusive range of a number.
    parse, format: convert a value of any other type. `parse` raises ValueError for invalid text.
    per_dataset: the field is reset to `default` when another dataset is selected.
    """
    param = UrlParam(key, default, bounds, parse, format, per_dataset)
    return field(default_factory=lambda: copy(default), metadata={"param": param})


@dataclass_transform(field_specifiers=(url_field,))
class UrlState:
    """A subclass is a dataclass of `url_field`s, with one mutable instance per session. See `get`."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclass(cls)
        keys = [item.metadata["param"].key for other in UrlState.__subclasses__() for item in fields(other)]
        if duplicates := {key for key in keys if keys.count(key) > 1}:
            raise TypeError(f"{cls.__name__} reuses the URL keys {sorted(duplicates)}.")

    @classmethod
    def get(cls) -> Self:
        states = _get_session().states
        if cls not in states:
            states[cls] = cls(**dict(_parse_link(cls)))
        return states[cls]

    def get_param(self, name: str) -> UrlParam:
        return self.__dataclass_fields__[name].metadata["param"]

    def update(self, **values: Any) -> None:
        for name, value in values.items():
            self.get_param(name)  # raises KeyError for an undeclared field
            setattr(self, name, value)

    def reset(self, *names: str) -> None:
        self.update(**{name: copy(self.get_param(name).default) for name in names})

    def reject(self, *names: str) -> None:
        """Reset fields whose values do not apply to the workspace, and report those that the link supplied."""
        for key in (self.get_param(name).key for name in names):
            _report_rejected(key, get_link_values(key))
        self.reset(*names)

    def resolve_choice[T](self, name: str, options: Collection[T], default: T | None = None) -> T:
        """Replace a value outside `options` by `default`, else by the field's default, else by the first option."""
        if getattr(self, name) not in options:
            self.reject(name)
            candidates: list[Any] = [default, getattr(self, name), *options]
            setattr(self, name, next(value for value in candidates if value is not None and value in options))
        return getattr(self, name)

    def resolve_choices(self, name: str, options: Collection[str]) -> list[str] | None:
        """Drop a list's values outside `options`. A list that loses all its values is reset."""
        if values := getattr(self, name):
            key = self.get_param(name).key
            _report_rejected(key, [value for value in get_link_values(key) if value not in options])
            setattr(self, name, [value for value in dict.fromkeys(values) if value in options])
            if not getattr(self, name):
                self.reset(name)
        return getattr(self, name)


@dataclass
class _Session:
    link: dict[str, list[str]]  # emptied when the linked page has been rendered
    states: dict[type, Any] = field(default_factory=dict)
    rejected: dict[tuple[str, str], None] = field(default_factory=dict)


def _get_session() -> _Session:
    if "url_session" not in st.session_state:
        st.session_state.url_session = _Session({key: st.query_params.get_all(key) for key in st.query_params})
    return st.session_state.url_session


def _iterate_params() -> Iterator[tuple[UrlState, str, UrlParam]]:
    for state_class in UrlState.__subclasses__():
        state = state_class.get()
        yield from ((state, item.name, item.metadata["param"]) for item in fields(state))


def _parse_link(state_class: type[UrlState]) -> Iterator[tuple[str, Any]]:
    for item in fields(state_class):
        param, value_type = item.metadata["param"], item.type
        if not (texts := get_link_values(param.key)):
            continue
        if type(None) in get_args(value_type):
            value_type = get_args(value_type)[0]
        try:
            if get_origin(value_type) is list:
                yield item.name, [_parse_value(text, get_args(value_type)[0], param) for text in texts if text]
            else:
                yield item.name, _parse_value(texts[0], value_type, param)
        except ValueError:
            _report_rejected(param.key, texts)


def _parse_value(text: str, value_type: Any, param: UrlParam) -> Any:
    if param.parse:
        return param.parse(text)
    if value_type is bool:
        return bool(("false", "true").index(text.lower()))
    if value_type not in (int, float):
        return value_type(text)
    if not param.bounds[0] <= (number := float(text)) <= param.bounds[1]:
        raise ValueError(f"{param.key}={text} is outside {param.bounds}.")
    return round(number) if value_type is int else number


def _report_rejected(key: str, texts: Iterable[str]) -> None:
    _get_session().rejected |= {(key, text): None for text in texts}


def get_link_values(key: str) -> list[str]:
    """Return the link's unparsed values of `key`, or nothing after the session's first complete rerun."""
    return _get_session().link.get(key, [])


def reset_dataset_fields() -> None:
    for state, name, param in _iterate_params():
        if param.per_dataset:
            state.reset(name)


def build_query_params() -> dict[str, list[str]]:
    """An empty list is written as one empty value."""
    return {
        param.key: [param.format(item) for item in (value if isinstance(value, list) else [value])] or [""]
        for state, name, param in _iterate_params()
        if (value := getattr(state, name)) != param.default and value is not None
    }


def pop_link_notices() -> list[str]:
    """Call at the end of a rerun. It discards the link, so a value that becomes invalid later is not reported."""
    session = _get_session()
    for state_class in UrlState.__subclasses__():
        state_class.get()
    text = ", ".join(f"{key} “{value[:80]}”" for key, value in list(session.rejected)[:8])
    session.link, session.rejected = {}, {}
    return [f"The link asks for what is not here: {text}. The page shows its usual choice instead."] if text else []
