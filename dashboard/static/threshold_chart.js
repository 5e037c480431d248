// Risk histograms of correct, incorrect and non-mated probes with two draggable thresholds, and the outcomes per 1,000 queries.
// histogram.cumulativeCounts[step] counts the probes whose risk is at most data.risks[step]. Requires drawing.js and handle.js.

class ThresholdChart {
  constructor(host) {
    host.classList.add("rl-live", "rl-operating-point");
    this.figure = addElement(host, "div");
    const header = addElement(this.figure, "div", { class: "rl-chart-head" });
    addElement(header, "strong", {}, "Where to cut");
    addElement(header, "span", { class: "rl-note" }, "Drag the two handles.");
    addDownloadButtons(header, (format) =>
      runAtPrintWidth(this.figure, () => this.draw(), () => downloadChart(this.svg, "decisions", [{ text: this.data.caption }], format)));
    this.svg = addElement(this.figure, "svg", { "font-size": 12.5, "font-family": "sans-serif", "aria-label": "Where to cut" });
    this.drawPanel(addElement(host, "div", { class: "rl-operating-point-panel" }));
    this.handles = ["Accept", "Reject"].map((name, index) =>
      new Handle({
        name: `${name} threshold`,
        getRange: () => (index ? [this.steps[0], this.data.risks.length - 1] : [0, this.steps[1]]),
        formatStep: (step) => this.data.labels[step],
        onMove: () => this.updateOutcomes(),
        onRelease: () => this.onThresholds?.(this.steps.map((step) => this.data.risks[step])),
      }));
    new ResizeObserver(() => this.data && this.figure.clientWidth !== this.width && this.draw()).observe(this.figure);
  }

  // onThresholds([acceptRisk, rejectRisk]) and onNonMatedFraction(fraction) fire when the control is released.
  update(data, { onThresholds, onNonMatedFraction } = {}) {
    if (this.handles.some((handle) => handle.isActive)) return; // new data would map its step to a different risk
    Object.assign(this, { data, onThresholds, onNonMatedFraction });
    this.handles.forEach((handle, index) => handle.syncStep(data.steps[index]));
    if (!this.nonMatedSlider.matches(":active")) this.nonMatedSlider.value = Math.round(100 * data.nonMatedFraction);
    this.drawOutcomes();
    this.draw();
  }

  get steps() {
    return this.handles.map((handle) => handle.step);
  }

  scaleX(risk) {
    const [min, max] = [this.data.risks[0], this.data.risks.at(-1)];
    return this.gripWidth + ((this.width - 2 * this.gripWidth) * (risk - min)) / (max - min);
  }

  drawPanel(panel) {
    addElement(panel, "strong", {}, "Of 1,000 searches");
    const field = addElement(panel, "label");
    this.nonMatedLabel = addElement(field, "span");
    this.nonMatedSlider = addElement(field, "input", { type: "range", min: 0, max: 100, "aria-label": "Share of strangers" });
    this.nonMatedSlider.oninput = () => this.updateOutcomes();
    this.nonMatedSlider.onchange = () => this.onNonMatedFraction?.(this.nonMatedSlider.value / 100);
    this.stackedBar = addElement(panel, "div", { class: "rl-operating-point-strip" });
    this.table = addElement(panel, "table", { class: "rl-table" });
    this.rateSummary = addElement(panel, "p", { class: "rl-note" });
  }

  drawOutcomes() {
    this.stackedBar.replaceChildren();
    this.table.replaceChildren();
    this.outcomeNodes = this.data.outcomes.map(({ key, title, description, color }) => {
      const row = addElement(this.table, "tr", { "data-outcome": key });
      const [labelCell, valueCell] = [addElement(row, "td"), addElement(row, "td")];
      addElement(labelCell, "i", { class: "rl-dot", style: `background:${color}` });
      labelCell.append(title);
      addElement(labelCell, "small", {}, description);
      const segment = addElement(this.stackedBar, "i", { style: `background:${color}` });
      return { segment, count: addElement(valueCell, "b") };
    });
  }

  draw() {
    this.width = this.figure.clientWidth;
    if (!this.width) return;
    preserveFocus(this.figure, () => this.drawHistograms());
    this.updateOutcomes();
  }

  drawHistograms() {
    const { svg, data: { histograms, risks, ticks, decisions } } = this;
    const [top, height] = [46, 92];
    const bottom = top + height * histograms.length;
    this.gripWidth = 14 + 7.5 * Math.max(...[...this.steps, 1, risks.length - 2].map((step) => this.handles[0].formatStep(step).length));
    svg.replaceChildren();
    svg.setAttribute("viewBox", `0 0 ${this.width} ${bottom + 38}`);
    this.regions = decisions.map((name, decision) => ({
      background: addElement(svg, "rect", { y: top - 20, height: bottom - top + 20, fill: "#808080", "fill-opacity": [0.04, 0.14, 0.26][decision] }),
      label: addLabel(svg, 0, top - 6, name, { ...CENTERED, "font-weight": 600 }),
    }));
    const [left, right] = [this.scaleX(risks[0]), this.scaleX(risks.at(-1))];
    histograms.forEach(({ title, color, total, bins }, row) => {
      const [baseline, width, maxCount] = [top + height * (row + 1), (right - left) / bins.length, Math.max(...bins)];
      addElement(svg, "line", { x1: left, x2: right, y1: baseline, y2: baseline, ...GRID_STROKE });
      bins.forEach((count, index) => {
        if (!count) return;
        const barHeight = Math.max(1.5, ((height - 26) * count) / maxCount);
        const bar = addElement(svg, "rect", { x: left + width * index + 0.5, width: width - 1, y: baseline - barHeight, height: barHeight, fill: color });
        addElement(bar, "title", {}, `${formatCount(count)} searches`);
      });
      addLabel(svg, (left + right) / 2, baseline - height + 18, `${title} (${formatCount(total)})`, CENTERED);
    });
    const tickStride = Math.ceil((ticks.length * (10 + 7 * Math.max(...ticks.map(([, text]) => text.length)))) / (right - left));
    ticks.forEach(([risk, text], index) => index % tickStride || addLabel(svg, this.scaleX(risk), bottom + 15, text, CENTERED));
    addLabel(svg, this.width / 2, bottom + 33, this.data.axisTitle, CENTERED);
    const scaleX = (step) => this.scaleX(risks[step]);
    this.handles.forEach((handle, index) => handle.draw(svg, { scaleX, bottom, align: index ? 1 : -1, width: this.gripWidth }));
  }

  // Updates everything that depends on the thresholds or the non-mated fraction.
  updateOutcomes() {
    const { histograms, risks, outcomes } = this.data;
    const [accept, reject] = this.steps;
    const edges = [0, accept, reject, risks.length - 1].map((step) => this.scaleX(risks[step]));
    this.regions.forEach(({ background, label }, decision) => {
      const width = edges[decision + 1] - edges[decision];
      setAttributes(background, { x: edges[decision], width });
      setAttributes(label, { x: edges[decision] + width / 2, opacity: width > 44 ? 1 : 0 });
    });

    // counts[probe kind][decision]
    const counts = histograms.map(({ cumulativeCounts: below, total }) => [below[accept], below[reject] - below[accept], total - below[reject]]);
    const nonMatedFraction = this.nonMatedSlider.value / 100;
    const [matedCount, nonMatedCount] = [histograms[0].total + histograms[1].total, histograms[2].total];
    const weights = [(1 - nonMatedFraction) / matedCount, (1 - nonMatedFraction) / matedCount, nonMatedFraction / nonMatedCount];
    this.nonMatedLabel.textContent = `if ${this.nonMatedSlider.value}% are for strangers`;
    outcomes.forEach(({ terms }, index) => {
      const rate = terms.reduce((sum, [decision, kind]) => sum + counts[kind][decision] * weights[kind], 0);
      const { segment, count } = this.outcomeNodes[index];
      segment.style.flex = 1000 * rate;
      count.textContent = formatCount(Math.round(1000 * rate));
    });
    const [fpir, tpir] = accept === this.data.steps[0] ? this.data.rates : [counts[2][0] / nonMatedCount, counts[0][0] / matedCount];
    this.rateSummary.textContent =
      `This accepts ${formatPercent(fpir, 1)} of strangers and finds ${formatPercent(tpir, 1)} of known people.`;
    this.handles.forEach(({ node, step }) => (node.dataset.risk = risks[step]));
  }
}
