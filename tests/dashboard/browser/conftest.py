import pytest

from tests.browser import launch_chromium, serve_dashboard


@pytest.fixture(scope="session")
def browser():
    with launch_chromium() as instance:
        if instance is None:
            pytest.skip("no Chromium: install it, or run `playwright install chromium`")
        yield instance


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error or a non-local request."""
    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context:
        page, errors = context.new_page(), []
        local_prefixes = ("http://127.0.0.", "file:", "data:", "blob:")
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith(local_prefixes) or errors.append(request.url))
        yield page
    assert errors == []


@pytest.fixture(scope="session")
def dashboard_url(browser, shared_workspace):
    with serve_dashboard(shared_workspace) as url:
        yield url
