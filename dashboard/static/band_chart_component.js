// Connects band_chart.js to Streamlit.
function render(host, data, send) {
  host.chart ??= new BandChart(host);
  host.chart.update(data, {
    onThresholds: (steps) => send("thresholds", steps),
    onSelect: (selection) => {
      host.isScrollPending = true;
      send("selection", selection);
    },
  });
  if (host.isScrollPending && data.selection) {
    host.isScrollPending = false;
    setTimeout(() => document.querySelector(".st-key-selection")?.scrollIntoView({ behavior: "smooth", block: "nearest" }), 250);
  }
}
