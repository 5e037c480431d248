from streamlit.testing.v1 import AppTest


def run_state_script():
    import streamlit as st

    from dashboard.ui import layout  # noqa: F401, declares the state of every page
    from dashboard.ui.state import url

    st.session_state.output = url.build_query_params(), url.pop_link_notices()


def parse_link(**query_params):
    app = AppTest.from_function(run_state_script, default_timeout=60)
    app.query_params.update(query_params)
    return app.run().session_state.output


def test_link_round_trips():
    link = {"runs": ["a&b", "é=1"], "m": ["3"], "low": ["0.35"], "sweep": ["True"], "false_alarms": ["4.53%"]}
    link |= {"accept": ["-1.2345678901234e-07"], "decider": ["x"], "tuned": ["y"]}
    assert parse_link(**link) == (link, [])
    assert parse_link(runs="", stripes="6", false_alarms="0.01", sweep="false") == ({"runs": [""]}, [])


def test_invalid_values_are_reported_and_dropped():
    link = {"m": "0", "low": "nan", "sweep": "perhaps", "false_alarms": "99.9999%", "accept": "inf", "reviewed": "x"}
    query_params, (notice,) = parse_link(**link)
    assert query_params == {}
    assert [key for key, value in link.items() if f"{key} “{value}”" not in notice] == []


def test_each_widget_has_its_value_as_its_default(shared_workspace, monkeypatch):
    """A browser that mounts a widget after an interrupted rerun sends its default as input."""
    monkeypatch.setenv("REIDLENS_WORKSPACE", str(shared_workspace))
    app = AppTest.from_string("from dashboard.ui.layout import show_app; show_app()", default_timeout=60)
    app.query_params.update(m="7", stripes="3", runs="plain", measure="texture")
    sidebar = app.run().sidebar
    assert [list(slider.proto.default) for slider in sidebar.slider] == [[7], [3]]
    (runs,), measure = sidebar.multiselect, sidebar.selectbox(key="measure")
    assert [runs.options[index] for index in runs.proto.default] == ["plain"]
    assert measure.options[measure.proto.default] == "texture"
