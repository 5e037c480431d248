// DOM and SVG helpers shared by the charts. User input is assigned only to textContent or attributes, never parsed as HTML.

const formatCount = new Intl.NumberFormat("en").format;
const formatPercent = (fraction, digits = 0) => `${(100 * fraction).toFixed(digits)}%`;
const CENTERED = { "text-anchor": "middle" };
const GRID_STROKE = { stroke: "currentColor", "stroke-opacity": 0.15 };

function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
}

function addElement(parent, tag, attributes = {}, text) {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  setAttributes(node, attributes);
  if (text !== undefined) node.textContent = text;
  return parent.appendChild(node);
}

const addLabel = (parent, x, y, text, attributes) => addElement(parent, "text", { x, y, fill: "currentColor", ...attributes }, text);

// Gives an element the role and the keyboard behavior of a button.
function makeButton(node, name, onPress) {
  node.classList.add("rl-pick");
  setAttributes(node, { role: "button", tabindex: 0, "aria-label": name });
  node.onclick = onPress;
  node.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onPress();
  };
}

// Calls `draw`, which replaces the children of `host`, and restores the focus to the element with the same aria-label.
function preserveFocus(host, draw) {
  const name = host.contains(document.activeElement) && document.activeElement.getAttribute("aria-label");
  draw();
  if (name) host.querySelector(`[aria-label="${CSS.escape(name)}"]`)?.focus({ preventScroll: true });
}

function downloadFile(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// At this width, a 12.5 px font prints at 8 pt in an 86 mm journal column.
const PRINT_WIDTH = 380;
const PRINT_FONT = "Helvetica, Arial, sans-serif";
const PRINT_DASHES = ["none", "7 3", "2 2", "8 3 2 3", "14 4", "8 2 2 2 2 2", "2 6", "4 4"];

// Redraws the host's charts at PRINT_WIDTH, calls `save`, and restores the layout.
function runAtPrintWidth(host, draw, save) {
  host.style.width = `${PRINT_WIDTH}px`;
  draw();
  save();
  host.style.width = "";
  draw();
}

// Adds one button per file format. Each calls `save` with "svg" or "pdf".
function addDownloadButtons(header, save) {
  for (const format of ["svg", "pdf"])
    addElement(header, "button", { type: "button", title: "Download as a figure for print" }, format.toUpperCase()).onclick = () => save(format);
}

// Downloads a chart in black on white, with `captions` ({text, stroke}) below it.
// A caption with a stroke is a legend entry, and the curves of its color get a distinct dash pattern.
async function downloadChart(svg, name, captions, format) {
  const copy = svg.cloneNode(true);
  const { width, height } = svg.viewBox.baseVal;
  const maxLineLength = Math.floor((width - 56) / 6.6);
  const linePattern = new RegExp(`\\S.{0,${maxLineLength}}(?=\\s|$)|\\S{1,${maxLineLength}}`, "gu");
  let bottom = height + 4;
  captions.forEach(({ text, stroke }, index) => {
    if (stroke) {
      addElement(copy, "polyline", { points: `8,${bottom + 13} 42,${bottom + 13}`, ...stroke });
      for (const curve of copy.querySelectorAll(`:is(polyline, path)[stroke="${stroke.stroke}"]`))
        curve.setAttribute("stroke-dasharray", PRINT_DASHES[index % PRINT_DASHES.length]);
    }
    for (const line of text.match(linePattern) ?? []) addLabel(copy, stroke ? 48 : 8, (bottom += 17), line);
  });
  copy.prepend(addElement(copy, "rect", { width, height: bottom + 10, fill: "#fff" }));
  const size = { viewBox: `0 0 ${width} ${bottom + 10}`, width: "86mm", height: `${((86 * (bottom + 10)) / width).toFixed(2)}mm` };
  const font = { color: "#000", "font-size": 12.5, "font-family": PRINT_FONT };
  setAttributes(copy, { ...size, ...font });
  const [content, type] =
    format === "pdf" ? [await window.convertSvgToPdf(copy), "application/pdf"] : [new XMLSerializer().serializeToString(copy), "image/svg+xml"];
  downloadFile(`${name}.${format}`, content, type);
}
