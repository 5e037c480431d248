// Makes each Plotly chart's toolbar button export a print-ready SVG or PDF, captioned with layout.meta. Requires drawing.js.

const PRINT_MARKERS = ["circle", "square", "triangle-up", "diamond", "x", "triangle-down", "star", "cross"];
const PRINT_PATTERNS = ["", "/", ".", "x", "\\", "-", "+", "|"];

// Splits Plotly's HTML text into lines of at most `pixels`, never inside a tag or an entity.
function wrapText(pixels, html) {
  const [character, maxLength] = ["(?:<[^>]*>|&\\w+;|[^<&])", Math.max(4, Math.floor(pixels / 6.6))];
  const line = new RegExp(`(?! )(?:${character}{1,${maxLength}}(?= |$)|${character}{1,${maxLength}})`, "gu");
  return html.split("<br>").flatMap((paragraph) => paragraph.match(line) ?? []);
}

// Gives each series a distinct dash and marker, or fill pattern. Returns the legend's height.
function applyMonochromeStyles(data) {
  const getSeriesKey = (trace) => trace.legendgroup ?? trace.name;
  const series = [...new Set(data.filter((trace) => trace.name && trace.showlegend !== false).map(getSeriesKey))];
  let height = 0;
  for (const trace of data) {
    const index = series.indexOf(getSeriesKey(trace));
    if (index < 0 || !trace.name || trace.fill) continue;
    const selectStyle = (styles) => styles[index % styles.length];
    const nameLines = wrapText(PRINT_WIDTH - 70, trace.name);
    trace.name = nameLines.join("<br>");
    if (trace.showlegend !== false) height += 4 + 16 * nameLines.length;
    if (trace.type === "bar") trace.marker = { ...trace.marker, pattern: { shape: selectStyle(PRINT_PATTERNS), fillmode: "overlay" } };
    if (trace.type !== "scatter") continue;
    const dash = index ? selectStyle(PRINT_DASHES).split(" ").map((length) => `${length}px`).join() : "solid";
    trace.line = { ...trace.line, width: 1.8, dash };
    trace.marker = { ...trace.marker, symbol: selectStyle(PRINT_MARKERS) };
  }
  return height;
}

function buildPrintFigure(chart) {
  const { data, layout } = JSON.parse(JSON.stringify({ data: chart.data, layout: { ...chart.layout, template: {} } }));
  const grid = layout.grid ?? { rows: 1, columns: 1 };
  const getAxisKeys = (axis) => Object.keys(layout).filter((key) => key.startsWith(`${axis}axis`));
  if (grid.rows === 1 && grid.columns > 1) {
    for (const key of getAxisKeys("y")) layout[key] = layout.yaxis;
    Object.assign(grid, { rows: grid.columns, columns: 1, ygap: 0.4 });
  }
  const panelHeight = grid.rows > 1 ? (grid.columns > 1 ? 130 : 220) : Math.max(240, layout.height - 100);
  const panelWidth = (PRINT_WIDTH - 70) / grid.columns;
  const wrapLabel = (label, pixels) => label.text && (label.text = wrapText(pixels, label.text).join("<br>")).split("<br>").length;
  for (const [axis, pixels] of [["x", panelWidth], ["y", panelHeight - 30]])
    for (const key of getAxisKeys(axis)) {
      layout[key] = { ...layout[key], title: { ...layout[key].title, font: { size: 12.5 } }, showline: true, linecolor: "#000", gridcolor: "#ddd" };
      wrapLabel(layout[key].title, pixels);
    }
  for (const trace of data) if (typeof trace.y?.[0] === "string") trace.y = trace.y.map((text) => wrapText(130, text).join("<br>"));
  const top = 10 + 16 * Math.max(0, ...(layout.annotations ?? []).map((annotation) => wrapLabel(annotation, panelWidth) || 0));
  const legendHeight = applyMonochromeStyles(data) * (layout.showlegend !== false);
  const legendPosition = { xref: "container", x: 0, yref: "container", y: 0, yanchor: "bottom", maxheight: 1 };
  const oneEntryPerLine = { orientation: "h", entrywidth: 1, entrywidthmode: "fraction", traceorder: "normal" };
  Object.assign(layout, {
    width: PRINT_WIDTH,
    height: top + grid.rows * panelHeight + legendHeight,
    margin: { l: 4, r: 14, t: top, b: 4 },
    font: { family: PRINT_FONT, size: 12.5, color: "#000" },
    showlegend: legendHeight > 0,
    legend: { ...legendPosition, ...oneEntryPerLine, itemwidth: 40 },
  });
  return { data, layout };
}

async function exportPrintFigure(chart, format) {
  const figure = buildPrintFigure(chart);
  const { width, height } = figure.layout;
  const text = await window.Plotly.toImage(figure, { format: "svg", width, height, imageDataOnly: true });
  const svg = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
  const subject = (chart.closest("article") ?? document).querySelector(".rl-kicker")?.firstChild?.textContent;
  const captions = [subject, ...(chart.layout.meta ?? [])].filter(Boolean);
  downloadChart(svg, chart._context.toImageButtonOptions.filename, captions.map((text) => ({ text })), format);
}

// Streamlit cannot pass a click handler to Plotly, so intercept the built-in button's click in the capture phase.
export default function installPrintExport() {
  if (window.isPrintExportInstalled) return;
  window.isPrintExportInstalled = true;
  const interceptClick = (event) => {
    const chart = event.target.closest?.(".modebar-btn")?.closest(".js-plotly-plot");
    if (!chart) return;
    event.stopPropagation();
    exportPrintFigure(chart, "svg");
  };
  document.addEventListener("click", interceptClick, true);
  const addPdfButtons = () => {
    for (const group of document.querySelectorAll(".modebar-group:has(.modebar-btn):not(:has(.rl-pdf))")) {
      const style = "border: 0; background: none; color: grey; font: 600 12px/22px sans-serif; cursor: pointer";
      const button = addElement(group, "button", { type: "button", class: "rl-pdf", title: "Download as a figure for print", style }, "PDF");
      button.onclick = () => exportPrintFigure(group.closest(".js-plotly-plot"), "pdf");
    }
  };
  addPdfButtons();
  new MutationObserver(addPdfButtons).observe(document.body, { childList: true, subtree: true }); // Plotly rebuilds its toolbar
}
