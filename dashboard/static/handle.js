// A slider handle on a chart, moved in integer steps by mouse, touch or keyboard. Requires drawing.js.
// Its state is independent of its DOM nodes, so a chart may be redrawn during a drag.

const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };
const KEY_DEBOUNCE_MS = 200;

class Handle {
  // getRange() returns the minimum and maximum step, and formatStep(step) the grip's label.
  // onMove(step) fires at each step; onRelease(step) on pointer release, or KEY_DEBOUNCE_MS after the last key press.
  constructor({ name, getRange, formatStep, onMove, onRelease }) {
    Object.assign(this, { name, getRange, formatStep, onMove, onRelease });
  }

  // Sets the step from the server's data, unless the user is moving the handle.
  syncStep(step) {
    if (!this.isActive) this.step = step;
  }

  // Draws a grip at `top`, and a click-through line down to `bottom`. scaleX(step) is in SVG units.
  // align: -1 puts the grip left of the line, 1 right of it, and 0 centers it.
  draw(svg, { scaleX, top = 0, bottom, align = 0, width = 44 }) {
    const node = addElement(svg, "g", { class: "rl-handle", role: "slider", tabindex: 0, "aria-label": this.name });
    const left = ((align - 1) * width) / 2 - align;
    addElement(node, "line", { y1: top + 10, y2: bottom, stroke: "currentColor", "stroke-width": 2, "pointer-events": "none" });
    addElement(node, "rect", { x: left, y: top - 10, width, height: 42, fill: "none", "pointer-events": "all" }); // touch target
    addElement(node, "rect", { class: "rl-grip", x: left, y: top + 1, width, height: 22, rx: 4, fill: "#39424e", stroke: "currentColor" });
    addElement(node, "text", { x: left + width / 2, y: top + 16.5, fill: "#fff", "font-weight": 600, ...CENTERED });
    node.onpointerdown = (event) => this.startDrag(event);
    node.onkeydown = (event) => this.handleKey(event);
    // Browsers ignore `touch-action` inside an SVG, and would scroll the page.
    node.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
    Object.assign(this, { node, scaleX });
    this.updatePosition();
  }

  updatePosition() {
    const [min, max] = this.getRange();
    const state = { valuenow: this.step, valuemin: min, valuemax: max, valuetext: this.formatStep(this.step) };
    for (const [name, value] of Object.entries(state)) this.node.setAttribute(`aria-${name}`, value);
    this.node.setAttribute("transform", `translate(${this.scaleX(this.step)})`);
    this.node.lastChild.textContent = state.valuetext;
  }

  moveTo(step) {
    const [min, max] = this.getRange();
    const clamped = Math.min(max, Math.max(min, step));
    if (clamped === this.step) return;
    this.step = clamped;
    this.updatePosition();
    this.onMove(clamped);
  }

  activate() {
    clearTimeout(this.debounceTimer);
    this.isActive = true;
  }

  release() {
    this.isActive = false;
    this.onRelease?.(this.step);
  }

  startDrag(downEvent) {
    downEvent.preventDefault();
    this.activate();
    this.node.focus({ preventScroll: true });
    const [start, scale] = [this.scaleX(this.step), this.node.getScreenCTM().a];
    const controller = new AbortController();
    const listen = (type, listener) =>
      window.addEventListener(type, (event) => event.pointerId === downEvent.pointerId && listener(event), { signal: controller.signal });
    listen("pointermove", (event) => this.moveTo(this.findNearestStep(start + (event.clientX - downEvent.clientX) / scale)));
    for (const type of ["pointerup", "pointercancel"]) {
      listen(type, () => {
        controller.abort();
        this.release();
      });
    }
  }

  findNearestStep(x) {
    const [min, max] = this.getRange();
    let nearest = this.step;
    for (let step = min; step <= max; step++) if (Math.abs(this.scaleX(step) - x) < Math.abs(this.scaleX(nearest) - x)) nearest = step;
    return nearest;
  }

  handleKey(event) {
    if (!(event.key in KEY_STEPS)) return;
    event.preventDefault();
    this.activate();
    this.moveTo(this.step + KEY_STEPS[event.key]);
    this.debounceTimer = setTimeout(() => this.release(), KEY_DEBOUNCE_MS);
  }
}
