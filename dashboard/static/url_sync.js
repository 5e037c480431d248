// Writes the page state to the URL, with one history entry per page. By default Streamlit adds an entry for every
// change of the query string, and clears the query string on navigation.
const pushState = History.prototype.pushState;
history.pushState = (state, title, url) => {
  const { pathname, search } = new URL(url, location);
  if (pathname !== location.pathname) pushState.call(history, state, title, pathname + (search || location.search));
  else if (search) history.replaceState(state, title, url);
};

export default function ({ data }) {
  history.replaceState(history.state, "", `${location.pathname}?${data.query}`);
}
