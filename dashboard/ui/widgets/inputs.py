"""Input widgets that are bound to a field of a `UrlState`. `on_change` is called after the field is updated."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import streamlit as st

from core.formatting.runs import format_run_name
from core.workspace.run import Run
from dashboard.ui.state.context import index_runs
from dashboard.ui.state.url import UrlState


def _bind_value(key: str, value: Any, on_change: Callable[[Any], object]) -> dict[str, Any]:
    """Return the arguments of a widget that displays `value` and passes the user's input to `on_change`.

    The widget's default must be `value` too: after an interrupted rerun, the browser may mount it with its default and
    send that as input.
    """
    if key not in st.session_state or st.session_state[key] != value:  # every write is sent to the browser
        st.session_state[key] = value

    def handle_change() -> None:
        if st.session_state[key] != value:  # Streamlit also calls this for a replaced widget that is still displayed
            on_change(st.session_state[key])

    return {"key": key, "on_change": handle_change}


def bind_option(key: str, options: Iterable[Any], value: Any, on_change: Callable[[Any], object]) -> dict[str, Any]:
    """`_bind_value` for a selectbox, with its options and default."""
    options = list(options)
    return _bind_value(key, value, on_change) | {
        "options": options,
        "index": None if value is None else options.index(value),
    }


def _bind_field(
    state: UrlState, name: str, value: Any, on_change: Callable[[], object] | None = None, **kwargs: Any
) -> dict[str, Any]:
    def set_field(new_value: Any) -> None:
        setattr(state, name, new_value)
        if on_change:
            on_change()

    return _bind_value(state.get_param(name).key, value, set_field) | kwargs


def select_value[T](
    label: str, options: Collection[T], state: UrlState, name: str, help: str, default: T | None = None, **kwargs: Any
) -> T:
    value = state.resolve_choice(name, options, default)
    st.selectbox(
        label, list(options), list(options).index(value), help=help, **_bind_field(state, name, value, **kwargs)
    )
    return value


def select_option[T](label: str, options: Mapping[str, T], state: UrlState, name: str, help: str, **kwargs: Any) -> T:
    """The field holds a key of `options`, and the key's value is returned."""
    return options[select_value(label, options, state, name, help, **kwargs)]


def select_run(
    label: str, runs: Iterable[Run], state: UrlState, name: str, help: str, default: Run | None = None, **kwargs: Any
) -> Run:
    options = index_runs(runs)
    kwargs["default"] = next((key for key, run in options.items() if run is default), None)
    kwargs["format_func"] = lambda key: format_run_name(options[key], key)
    return select_option(label, options, state, name, help, **kwargs)


def select_multiple(
    label: str,
    options: Collection[str],
    state: UrlState,
    name: str,
    help: str,
    default: Iterable[str] = (),
    **kwargs: Any,
) -> list[str]:
    """`default` is displayed while the field is None."""
    values = list(default) if (selected := state.resolve_choices(name, options)) is None else selected
    kwargs.setdefault("placeholder", "Choose at least one")
    st.multiselect(label, list(options), values, help=help, wrap=True, **_bind_field(state, name, values, **kwargs))
    return values


def show_slider(label: str, state: UrlState, name: str, help: str, **kwargs: Any) -> None:
    """The range is the field's `bounds`. A float is rounded to the slider's step of 0.01."""
    setattr(state, name, value := round(getattr(state, name), 2))
    minimum, maximum = map(type(value), state.get_param(name).bounds)
    step = 1 if isinstance(value, int) else 0.01
    st.slider(label, minimum, maximum, value, step, help=help, **_bind_field(state, name, value, **kwargs))


def show_toggle(label: str, state: UrlState, name: str, help: str, **kwargs: Any) -> None:
    st.toggle(label, getattr(state, name), help=help, **_bind_field(state, name, getattr(state, name), **kwargs))


def show_text_input(label: str, state: UrlState, name: str, help: str, **kwargs: Any) -> None:
    st.text_input(label, getattr(state, name), help=help, **_bind_field(state, name, getattr(state, name), **kwargs))


def show_pagination(item_count: int, page_size: int, state: UrlState, name: str) -> slice:
    """Return the slice of the items on the current page. The field is a page number that defaults to 1."""
    page_count = max(-(-item_count // page_size), 1)
    page = state.resolve_choice(name, range(1, page_count + 1))
    if page_count > 1:
        st.pagination(page_count, default=page, max_visible_pages=5, **_bind_field(state, name, page))
    return slice((page - 1) * page_size, page * page_size)
