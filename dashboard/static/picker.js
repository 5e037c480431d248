// Renders HTML that the templates have escaped, and sends the `data-pick` index of a clicked element.
function render(host, html, send) {
  if (host.html !== html) preserveFocus(host, () => (host.innerHTML = host.html = html));
  host.onclick = (event) => {
    const element = event.target.closest("[data-pick]");
    if (element) send("pick", Number(element.dataset.pick));
  };
}
