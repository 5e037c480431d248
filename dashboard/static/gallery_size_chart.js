// Rank-1 and DIR against the gallery size, with a handle that selects a row of Python's table, and the load per day.
// Requires drawing.js and handle.js.

const SIZE_MARGINS = { left: 44, right: 28, top: 30, bottom: 196 };
const SIZE_RATE_LABELS = { tpir: "Found (DIR)", fnir: "Not found (FNIR)", fpir: "False alarms (FPIR)", rank1: "Right first (rank-1)" };
const SIZE_CURVE_COLORS = { rank1: "#2f8fd0", tpir: "#009e73" };

class GallerySizeChart {
  constructor(host) {
    host.classList.add("rl-live", "rl-size");
    this.figure = addElement(host, "div");
    const header = addElement(this.figure, "div", { class: "rl-chart-head" });
    addElement(header, "strong", {}, "Your gallery size");
    addElement(header, "span", { class: "rl-note" }, "Drag the handle.");
    addDownloadButtons(header, (format) =>
      runAtPrintWidth(this.figure, () => this.draw(), () => downloadChart(this.svg, "gallery-size", [{ text: this.data.caption }], format)));
    this.svg = addElement(this.figure, "svg", { "font-size": 12.5, "font-family": "sans-serif", "aria-label": "Rates by gallery size" });
    this.note = addElement(this.figure, "p", { class: "rl-note" });
    this.drawInputs(addElement(this.figure, "div", { class: "rl-size-inputs" }));
    this.drawPanel(addElement(host, "div", { class: "rl-size-panel" }));
    this.handle = new Handle({
      name: "Gallery size",
      getRange: () => [0, this.data.rows.length - 1],
      formatStep: (step) => formatCount(this.data.rows[step].size),
      onMove: (step) => this.selectSize(this.data.rows[step].size),
      onRelease: () => this.send("gallery_size", this.size),
    });
    new ResizeObserver(() => this.data && this.figure.clientWidth !== this.width && this.draw()).observe(this.figure);
  }

  update(data) {
    if (this.handle.isActive) return; // new data would map its step to a different size
    this.data = data;
    this.note.textContent = data.note;
    this.handle.syncStep(data.rows.findIndex((row) => row.size === (data.size ?? data.testedRow.size)));
    this.inputs.size.max = data.rows.at(-1).size;
    const values = { queries: data.queriesPerDay, strangers: Math.round(100 * data.nonMatedFraction) };
    for (const [name, value] of Object.entries(values)) if (document.activeElement !== this.inputs[name]) this.inputs[name].value = value;
    this.selectSize(data.size);
    this.draw();
  }

  drawInputs(parent) {
    const addInput = (label, min, max, onChange) => {
      const input = addElement(addElement(parent, "label", {}, label), "input", { type: "number", min, max, step: 1, required: "" });
      input.onchange = () => input.reportValidity() && onChange(input.valueAsNumber);
      return input;
    };
    this.inputs = {
      size: addInput("Identities", 1, 1, (size) => this.send("gallery_size", size)),
      queries: addInput("Queries per day", 1, 1e9, (count) => this.send("queries_per_day", count)),
      strangers: addInput("Strangers, %", 0, 100, (percent) => this.send("non_mated_rate", percent / 100)),
    };
    this.inputs.queries.oninput = this.inputs.strangers.oninput = () => this.updatePanel();
    this.resetButton = addElement(parent, "button", { type: "button" }, "Back to the tested gallery");
    this.resetButton.onclick = () => this.send("gallery_size", null);
  }

  drawPanel(panel) {
    this.title = addElement(panel, "strong");
    this.threshold = addElement(panel, "p", { class: "rl-note" });
    const table = addElement(panel, "table", { class: "rl-table" });
    const labels = { ...SIZE_RATE_LABELS, dailyFalseAlarms: "False alarms a day", dailyReviews: "Reviews a day" };
    this.cells = {};
    for (const [name, label] of Object.entries(labels)) {
      const row = addElement(table, "tr", { "data-rate": name });
      addElement(row, "td", {}, label);
      this.cells[name] = [addElement(addElement(row, "td"), "b"), addElement(addElement(row, "td"), "small")];
    }
    addElement(panel, "p", { class: "rl-note" }, "Ranges are 95% intervals.");
  }

  // A size of null selects the gallery as it was tested.
  selectSize(size) {
    this.size = size;
    this.inputs.size.value = size ?? this.data.testedRow.size;
    this.resetButton.disabled = size === null;
    this.updatePanel();
  }

  updatePanel() {
    const row = this.size === null ? this.data.testedRow : this.data.rows[this.handle.step];
    const title = `${formatCount(row.size)} ${row.size === 1 ? "identity" : "identities"}${row.isExtrapolated ? ", extrapolated" : ""}`;
    this.title.textContent = row.title ?? title;
    this.threshold.textContent = `${row.title ? "As tested" : "No distractors"}. Accept at ${row.threshold}.`;
    const setCell = (name, values, format) => {
      const [value, ...bounds] = values.map(format);
      this.cells[name][0].textContent = value;
      this.cells[name][1].textContent = bounds.join("–");
    };
    for (const name of Object.keys(SIZE_RATE_LABELS)) setCell(name, row[name], (rate) => formatPercent(rate, 1));
    const { queries, strangers } = this.inputs;
    const queryCount = queries.validity.valid && strangers.validity.valid ? queries.valueAsNumber : NaN;
    const nonMatedCount = (queryCount * strangers.valueAsNumber) / 100;
    const formatDaily = (count) => (Number.isNaN(count) ? "" : count < 10 ? count.toFixed(1) : formatCount(Math.round(count)));
    setCell("dailyFalseAlarms", row.fpir.map((rate) => rate * nonMatedCount), formatDaily);
    setCell("dailyReviews", [row.reviewed[0] * (queryCount - nonMatedCount) + row.reviewed[1] * nonMatedCount], formatDaily);
  }

  draw() {
    this.width = this.figure.clientWidth;
    if (this.width) preserveFocus(this.figure, () => this.drawCurves());
  }

  drawCurves() {
    const { svg, data: { rows, testedRow, foundLabel } } = this;
    const { left, top, bottom } = SIZE_MARGINS;
    const [right, maxSize] = [this.width - SIZE_MARGINS.right, rows.at(-1).size];
    const scaleX = (size) => left + ((right - left) * Math.log(size)) / Math.log(Math.max(maxSize, 2));
    const scaleY = (rate) => bottom - (bottom - top) * rate;
    svg.replaceChildren();
    svg.setAttribute("viewBox", `0 0 ${this.width} ${bottom + 56}`);
    if (maxSize > testedRow.size) {
      const x = scaleX(testedRow.size);
      addElement(svg, "rect", { x, y: top, width: right - x, height: bottom - top, fill: "#808080", "fill-opacity": 0.14 });
      addLabel(svg, right - 4, top + 14, "extrapolated", { "text-anchor": "end" });
    }
    for (const rate of [0, 0.25, 0.5, 0.75, 1]) {
      addElement(svg, "line", { x1: left, x2: right, y1: scaleY(rate), y2: scaleY(rate), ...GRID_STROKE });
      addLabel(svg, left - 6, scaleY(rate) + 4, formatPercent(rate), { "text-anchor": "end" });
    }
    for (let power = 1; power <= maxSize; power *= 10)
      for (const size of this.width > 500 ? [power, 3 * power] : [power])
        if (size <= maxSize) addLabel(svg, scaleX(size), bottom + 15, formatCount(size), CENTERED);
    addLabel(svg, (left + right) / 2, bottom + 32, "Identities in the gallery, without distractors", CENTERED);
    Object.entries(SIZE_CURVE_COLORS).forEach(([name, color], index) => {
      const getPoints = (subset, column) => subset.map((row) => `${scaleX(row.size)},${scaleY(row[name][column])}`);
      const stroke = { fill: "none", stroke: color, "stroke-width": 2 };
      addElement(svg, "polygon", { points: [...getPoints(rows, 1), ...getPoints(rows, 2).reverse()].join(" "), fill: color, "fill-opacity": 0.2 });
      addElement(svg, "polyline", { points: getPoints(rows.filter((row) => !row.isExtrapolated), 0).join(" "), ...stroke });
      addElement(svg, "polyline", { points: getPoints(rows.filter((row) => row.size >= testedRow.size), 0).join(" "), ...stroke, "stroke-dasharray": "5 4" });
      const x = left + 80 * index;
      addElement(svg, "line", { x1: x, x2: x + 16, y1: bottom + 46, y2: bottom + 46, ...stroke });
      addLabel(svg, x + 21, bottom + 50, index ? foundLabel : "Rank-1");
    });
    const [x, y] = [scaleX(testedRow.size), scaleY(testedRow.tpir[0])];
    addElement(svg, "circle", { cx: x, cy: y, r: 6, fill: SIZE_CURVE_COLORS.tpir, stroke: "currentColor" });
    addLabel(svg, x - 10, y < top + 20 ? y + 18 : y - 12, `as tested: ${formatPercent(testedRow.tpir[0], 1)}`, { "text-anchor": "end", "font-weight": 600 });
    this.handle.draw(svg, { scaleX: (step) => scaleX(rows[step].size), bottom, width: 20 + 7.5 * formatCount(maxSize).length });
  }
}

function render(host, data, send) {
  host.chart ??= new GallerySizeChart(host);
  host.chart.send = send; // each render has its own
  host.chart.update(data);
}
