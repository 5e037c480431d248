// Connects threshold_chart.js to Streamlit.
function render(host, data, send) {
  host.chart ??= new ThresholdChart(host);
  host.chart.update(data, {
    onThresholds: (risks) => send("thresholds", risks),
    onNonMatedFraction: (fraction) => send("non_mated_rate", fraction),
  });
}
