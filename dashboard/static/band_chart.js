// Ambiguity histograms with two draggable thresholds, and the resulting per-band CMC curves and table.
// run.table[t][r] counts the queries with ambiguity at most t / 100 and a true match within rank r + 1.
// Its last column counts all ranks. Requires drawing.js and handle.js.

const STEP_COUNT = 100;
const STEPS_PER_BAR = 2;
const ROW_HEIGHT = 54;
const RANK_TICKS = [1, 2, 5, 10, 20, 50, 100];
const DASHES = { solid: "none", dash: "7 4", dot: "2 3", dashdot: "7 3 2 3" };
const BAND_OPACITIES = [0.04, 0.1, 0.19];
const formatStep = (step) => (step / STEP_COUNT).toFixed(2);
const getStroke = (run) => ({ stroke: run.color, "stroke-width": 2.2, "stroke-dasharray": DASHES[run.dash], fill: "none" });

// Counts the queries in steps `from` to `to` inclusive, and their cumulative matches by rank.
function countQueries(run, from, to) {
  const matchCounts = run.table[to].map((count, rank) => count - (from > 0 ? run.table[from - 1][rank] : 0));
  return { count: matchCounts.pop(), matchCounts };
}

// Makes a row of bars a single tab stop, navigated with the arrow keys.
function enableArrowNavigation(group) {
  for (const bar of [...group.children].slice(1)) bar.setAttribute("tabindex", -1);
  group.onkeydown = ({ key, target }) => ({ ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling })[key]?.focus();
}

class BandChart {
  constructor(host) {
    this.host = host;
    host.classList.add("rl-live");
    this.handles = ["Low", "High"].map((name, index) =>
      new Handle({
        name: `${name} threshold`,
        getRange: () => (index ? [this.thresholds[0], STEP_COUNT] : [0, this.thresholds[1]]),
        formatStep,
        onMove: () => this.updateBands(),
        onRelease: () => this.onThresholds?.(this.thresholds),
      }));
    new ResizeObserver(() => host.clientWidth !== this.width && this.draw()).observe(host);
  }

  // onThresholds([low, high]) fires on release; onSelect({run, within}) on a click on a band or a bar.
  update(data, { onThresholds, onSelect } = {}) {
    Object.assign(this, { data, onThresholds, onSelect });
    this.handles.forEach((handle, index) => handle.syncStep(data.thresholds[index]));
    this.draw();
  }

  get thresholds() {
    return this.handles.map((handle) => handle.step);
  }

  get ranges() {
    const [low, high] = this.thresholds;
    return [[0, low], [low + 1, high], [high + 1, STEP_COUNT]];
  }

  scaleX(step) {
    return 16 + ((this.width - 32) * step) / STEP_COUNT;
  }

  draw() {
    this.width = this.host.clientWidth;
    if (this.width) preserveFocus(this.host, () => this.drawAll());
  }

  drawAll() {
    this.host.replaceChildren();
    this.histograms = this.addChart("How ambiguous the searches are", "Drag the two handles.", "ambiguity-histograms");
    this.curves = this.addChart("How often the right person is found, band by band", "", "split-cmc");
    this.table = addElement(addElement(this.host, "div", { class: "rl-scroll" }), "table", { class: "rl-table rl-bands" });
    this.drawHistograms();
    this.updateBands();
  }

  addChart(title, hint, name) {
    const header = addElement(this.host, "div", { class: "rl-chart-head" });
    addElement(header, "strong", {}, title);
    addElement(header, "span", { class: "rl-note" }, hint + (hint && this.onSelect ? " Click a bar or a band to list its searches." : ""));
    const svg = addElement(this.host, "svg", { class: name, "font-size": 12.5, "font-family": "sans-serif", "aria-label": title });
    addDownloadButtons(header, (format) =>
      runAtPrintWidth(this.host, () => this.draw(), () => this.downloadFigure(this.host.querySelector(`svg.${name}`), name, format)));
    return svg;
  }

  resetSvg(svg, height) {
    svg.replaceChildren();
    svg.setAttribute("viewBox", `0 0 ${this.width} ${height}`);
  }

  makeSelectable(node, row, within, description) {
    if (this.onSelect) makeButton(node, `${this.data.runs[row].name}, ${description}`, () => this.onSelect({ run: row, within }));
  }

  drawHistograms() {
    const { runs, bands, selection } = this.data;
    const svg = this.histograms;
    const [top, bottom] = [44, 48 + ROW_HEIGHT * runs.length];
    this.resetSvg(svg, bottom + 36);
    this.backgrounds = bands.map((band, index) =>
      addElement(svg, "rect", { y: top - 18, height: bottom - top + 18, fill: "#808080", "fill-opacity": BAND_OPACITIES[index] * 1.4 }));
    this.bandLabels = bands.map((band) => addLabel(svg, 0, top - 5, band, { ...CENTERED, "font-weight": 600, "pointer-events": "none" }));
    this.rowBands = runs.map((run, row) =>
      bands.map((band) => {
        const isSelected = selection?.run === row && selection.within === band;
        const box = { y: top + 4 + ROW_HEIGHT * row, height: ROW_HEIGHT, "data-within": `${row}-${band}` };
        const area = addElement(svg, "rect", { class: "rl-band", ...box, fill: run.color, "fill-opacity": isSelected ? 0.18 : 0 });
        this.makeSelectable(area, row, band, `${band} ambiguity`);
        return area;
      }));

    const bars = runs.map((run) =>
      Array.from({ length: STEP_COUNT / STEPS_PER_BAR }, (_, bar) => {
        const steps = [bar ? bar * STEPS_PER_BAR + 1 : 0, (bar + 1) * STEPS_PER_BAR];
        const { count } = countQueries(run, ...steps);
        return { steps, count, fraction: count / run.table[STEP_COUNT].at(-1) };
      }));
    const maxFraction = Math.max(...bars.flat().map((bar) => bar.fraction));
    runs.forEach((run, row) => {
      const baseline = top + 4 + ROW_HEIGHT * (row + 1);
      addElement(svg, "line", { x1: this.scaleX(0), x2: this.scaleX(STEP_COUNT), y1: baseline, y2: baseline, ...GRID_STROKE });
      const group = addElement(svg, "g");
      for (const { steps, count, fraction } of bars[row].filter((bar) => bar.count)) {
        const bar = addElement(group, "g", { class: "rl-bar", "data-count": count });
        const box = { x: this.scaleX(steps[1] - STEPS_PER_BAR) + 0.5, width: this.scaleX(STEPS_PER_BAR) - this.scaleX(0) - 1 };
        const height = Math.max(1.5, ((ROW_HEIGHT - 17) * fraction) / maxFraction);
        const isSelected = selection?.run === row && selection.within === steps.join("-");
        addElement(bar, "rect", { ...box, y: baseline - height - 8, height: height + 8, fill: "none", "pointer-events": "all" });
        addElement(bar, "rect", { ...box, y: baseline - height, height, fill: isSelected ? "currentColor" : run.color });
        const description = `${formatStep(steps[1] - STEPS_PER_BAR)} to ${formatStep(steps[1])}: ${formatCount(count)} searches (${formatPercent(fraction, 1)})`;
        addElement(bar, "title", {}, description);
        this.makeSelectable(bar, row, steps.join("-"), description);
      }
      if (this.onSelect) enableArrowNavigation(group);
      addLabel(svg, this.scaleX(0) + 5, baseline - ROW_HEIGHT + 14, run.name, { "pointer-events": "none" });
    });
    for (let step = 0; step <= STEP_COUNT; step += 10) addLabel(svg, this.scaleX(step), bottom + 15, (step / STEP_COUNT).toFixed(1), CENTERED);
    addLabel(svg, this.width / 2, bottom + 32, `${this.data.axisTitle} (0 is clear, 1 is all alike)`, CENTERED);
    this.handles.forEach((handle, index) => handle.draw(svg, { scaleX: (step) => this.scaleX(step), bottom, align: index ? 1 : -1, width: 40 }));
  }

  // Updates everything that depends on the thresholds.
  updateBands() {
    const edges = [0, ...this.thresholds, STEP_COUNT].map((step) => this.scaleX(step));
    this.backgrounds.forEach((background, band) => {
      const width = edges[band + 1] - edges[band];
      for (const area of [background, ...this.rowBands.map((row) => row[band])]) setAttributes(area, { x: edges[band], width });
      setAttributes(this.bandLabels[band], { x: edges[band] + width / 2, opacity: width > 48 ? 1 : 0 });
    });
    const hasIntervals = this.thresholds.every((step, index) => step === this.data.thresholds[index]);
    const cells = this.data.runs.map((run) =>
      this.ranges.map((range, band) => {
        const cell = { ...countQueries(run, ...range), ...(hasIntervals ? run.intervals[band] : {}) };
        return { ...cell, isSmallSample: (cell.identityCount ?? cell.count) < this.data.minIdentityCount };
      }));
    this.drawCurves(cells);
    this.drawTable(cells);
  }

  formatBandTitle(band) {
    const [low, high] = this.thresholds.map(formatStep);
    return [`Low: up to ${low}`, `Medium: ${low} to ${high}`, `High: above ${high}`][band];
  }

  drawCurves(cells) {
    const svg = this.curves;
    const columns = this.width < 560 ? 1 : 3;
    const [width, height, left] = [(this.width - 44) / columns, 205, 44];
    this.resetSvg(svg, (3 / columns) * height);
    this.data.bands.forEach((name, band) => {
      const panel = addElement(svg, "g", { transform: `translate(${left + (band % columns) * width} ${Math.floor(band / columns) * height})` });
      const scaleRank = (rank) => ((width - 26) * Math.log10(rank)) / 2;
      const scaleRate = (fraction) => 24 + (height - 62) * (1 - fraction);
      const formatPoints = (rates) => rates.map((fraction, rank) => `${scaleRank(rank + 1).toFixed(1)},${scaleRate(fraction).toFixed(1)}`);
      addLabel(panel, 0, 14, this.formatBandTitle(band), { "font-weight": 600 });
      addElement(panel, "rect", { y: scaleRate(1), width: scaleRank(100), height: scaleRate(0) - scaleRate(1), fill: "#808080", "fill-opacity": BAND_OPACITIES[band] });
      for (const fraction of [0, 0.25, 0.5, 0.75, 1]) {
        addElement(panel, "line", { x2: scaleRank(100), y1: scaleRate(fraction), y2: scaleRate(fraction), ...GRID_STROKE });
        if (band % columns === 0) addLabel(panel, -6, scaleRate(fraction) + 4, formatPercent(fraction), { "text-anchor": "end" });
      }
      for (const rank of RANK_TICKS) addLabel(panel, scaleRank(rank), scaleRate(0) + 15, rank, CENTERED);
      addLabel(panel, scaleRank(10), scaleRate(0) + 31, "Answers looked at (rank)", CENTERED);
      this.data.runs.forEach((run, row) => {
        const { count, matchCounts, lower, upper, isSmallSample } = cells[row][band];
        if (!count) return;
        const area = lower && !isSmallSample && [...formatPoints(upper), ...formatPoints(lower).reverse()].join(" ");
        if (area) addElement(panel, "polygon", { points: area, fill: run.color, "fill-opacity": 0.12, "pointer-events": "none" });
        const stroke = { ...getStroke(run), ...(isSmallSample && { "stroke-width": 1 }) };
        const line = addElement(panel, "polyline", { points: formatPoints(matchCounts.map((matchCount) => matchCount / count)).join(" "), ...stroke });
        line.dataset.curve = `${row}-${name}`;
        addElement(line, "title", {}, `${run.name}, ${formatCount(count)} searches\n` + RANK_TICKS.map((rank) => `rank ${rank}: ${formatPercent(matchCounts[rank - 1] / count, 1)}`).join("\n"));
      });
      const bandCells = cells.map((row) => row[band]);
      const warning = bandCells.every((cell) => !cell.count) ? "No searches in this band" : bandCells.some((cell) => cell.count && cell.isSmallSample) ? "Thin lines: too few to rely on" : "";
      addLabel(panel, scaleRank(100) - 6, scaleRate(0) - 7, warning, { "text-anchor": "end", "font-style": "italic" });
    });
  }

  drawTable(cells) {
    this.table.replaceChildren();
    const header = addElement(this.table, "thead");
    const [bandRow, columnRow] = [addElement(header, "tr"), addElement(header, "tr")];
    addElement(bandRow, "th", { rowspan: 2 }, "Algorithm");
    this.data.bands.forEach((_, band) => {
      addElement(bandRow, "th", { colspan: 2 }, this.formatBandTitle(band));
      addElement(columnRow, "th", {}, "Searches");
      addElement(columnRow, "th", {}, "Right first (95% interval)");
    });
    const body = addElement(this.table, "tbody");
    this.data.runs.forEach((run, row) => {
      const tableRow = addElement(body, "tr");
      const nameCell = addElement(tableRow, "td");
      addElement(nameCell, "i", { class: "rl-dot", style: `background:${run.color}` });
      nameCell.append(run.name);
      cells[row].forEach(({ count, matchCounts, lower, upper, isSmallSample }, band) => {
        const countCell = addElement(tableRow, "td", { "data-band": this.data.bands[band] });
        addElement(countCell, "b", {}, formatCount(count));
        addElement(countCell, "small", {}, ` ${formatPercent(count / run.table[STEP_COUNT].at(-1))}`);
        this.makeSelectable(countCell, row, this.data.bands[band], `${formatCount(count)} searches with ${this.data.bands[band]} ambiguity`);
        const rateCell = addElement(tableRow, "td", {}, count ? formatPercent(matchCounts[0] / count, 1) : "empty");
        if (count) addElement(rateCell, "small", {}, (lower ? ` ${formatPercent(lower[0])}–${formatPercent(upper[0])}` : "") + (isSmallSample ? " too few" : ""));
      });
    });
  }

  downloadFigure(svg, name, format) {
    const legend = svg === this.curves ? this.data.runs.map((run) => ({ text: run.name, stroke: getStroke(run) })) : [];
    const thresholds = `Thresholds: ${this.thresholds.map(formatStep).join(" and ")}.`;
    downloadChart(svg, name, [...legend, ...[thresholds, ...this.data.captions].map((text) => ({ text }))], format);
  }
}
