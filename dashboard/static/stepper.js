// Navigates a list of queries by button, thumbnail or arrow key. The index is tracked in the browser, so that no
// input is lost during a server rerun. The templates have escaped `html`.
function render(host, { html, index, count, pageSize }, send) {
  if (host.html !== html) preserveFocus(host, () => (host.innerHTML = host.html = html));
  const list = host.querySelector(".rl-thumbnails");
  list.scrollLeft = (list.querySelector("[aria-current=true]")?.offsetLeft ?? 0) - list.clientWidth / 2;
  const setIndex = (requested) => {
    const clamped = Math.min(count - 1, Math.max(0, requested));
    if (clamped !== index) send("index", (index = clamped));
  };
  host.onclick = ({ target }) => {
    const { pick, step, paged } = target.closest("button")?.dataset ?? {};
    if (pick) setIndex(Number(pick));
    if (step) setIndex(index + Number(step) * (paged ? pageSize : 1));
  };
  document.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const isReserved = event.altKey || event.ctrlKey || event.metaKey || event.target.closest("input:not([aria-expanded=false]), textarea, [role=slider], [role=dialog]");
    if (step && !isReserved && host.isConnected) setIndex(index + step * (event.shiftKey ? pageSize : 1));
  };
}
