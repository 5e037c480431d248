// Toggles the `data-key` checkboxes of escaped HTML at once. Streamlit keeps only a component's last message, so each
// message repeats every change that the server has not yet acknowledged.
function render(host, { html, checked }, send) {
  if (host.html !== html) preserveFocus(host, () => (host.innerHTML = host.html = html));
  for (const box of host.querySelectorAll("[data-key]")) box.ariaChecked = checked.includes(box.dataset.key);
  const changes = {};
  host.ariaBusy = false;
  host.onclick = (event) => {
    const box = event.target.closest("[data-key]");
    if (!box) return;
    box.ariaChecked = changes[box.dataset.key] = box.ariaChecked !== "true";
    host.ariaBusy = true;
    send("toggled", { ...changes });
  };
}
