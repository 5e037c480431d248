// Converts a chart's SVG to a one-page vector PDF. Text is set in Helvetica; other scripts become high-resolution masks.

const PDF_WIDTH_POINTS = (86 / 25.4) * 72;
const WIN_ANSI_CODES = { "–": 150, "−": 150, "—": 151, "‘": 145, "’": 146, "“": 147, "”": 148, "…": 133, "†": 134, "‡": 135, "•": 149 };
const MASK_SCALE = 16;
const GRADIENT_PIXELS = 64;
const formatOperands = (...values) => values.map((value) => +value.toFixed(4)).join(" ");
const formatMatrix = ({ a, b, c, d, e, f }) => `${formatOperands(a, b, c, d, e, f)} cm`;
const toHex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
const formatPolyline = (points) => points.map(({ x, y }, index) => `${formatOperands(x, y)} ${index ? "l" : "m"}`).join(" ");

// Returns a shape's outline as path operators. Straight segments are exact, and curves are sampled.
function traceShape(node) {
  if (node.tagName === "line")
    return formatPolyline([1, 2].map((end) => ({ x: node[`x${end}`].baseVal.value, y: node[`y${end}`].baseVal.value })));
  if (node.tagName === "rect") return `${formatOperands(...["x", "y", "width", "height"].map((key) => node[key].baseVal.value))} re`;
  if (node.points) return formatPolyline([...node.points]) + (node.tagName === "polygon" ? " h" : "");
  const data = node.getAttribute("d") ?? "";
  if (node.tagName !== "path" || /[acqst]/i.test(data)) {
    const length = node.getTotalLength();
    const count = Math.max(32, Math.ceil(length));
    const points = Array.from({ length: count + 1 }, (_, index) => node.getPointAtLength((length * index) / count));
    const isGap = (point, previous) => !previous || Math.hypot(point.x - previous.x, point.y - previous.y) > (1.5 * length) / count;
    return points.map((point, index) => `${formatOperands(point.x, point.y)} ${isGap(point, points[index - 1]) ? "m" : "l"}`).join(" ");
  }
  const operators = [];
  let [point, start] = [[0, 0], [0, 0]];
  for (const [, letter, text] of data.matchAll(/([mlhvz])([^mlhvz]*)/gi)) {
    const values = (text.match(/[-+]?(?:\d*\.\d+|\d+)(?:e[-+]?\d+)?/gi) ?? []).map(Number);
    const axes = { M: [0, 1], L: [0, 1], H: [0], V: [1] }[letter.toUpperCase()];
    if (!axes) {
      operators.push("h");
      point = [...start];
    }
    for (let isMove = /m/i.test(letter); axes && values.length; isMove = false) {
      for (const axis of axes) point[axis] = values.shift() + (letter >= "a" ? point[axis] : 0);
      if (isMove) start = [...point];
      operators.push(`${formatOperands(...point)} ${isMove ? "m" : "l"}`);
    }
  }
  return operators.join(" ");
}

// Returns the operators that draw `text` from the origin, `width` units wide, in the fill color.
function traceText(text, width, { fontSize, fontWeight, fontFamily }) {
  const size = parseFloat(fontSize);
  const codes = [...text].map((character) => WIN_ANSI_CODES[character] ?? (/[ -~\xa0-\xff]/.test(character) ? character.charCodeAt(0) : 0));
  if (codes.every(Boolean)) return `BT /${fontWeight >= 600 ? "Bold" : "Regular"} ${size} Tf 1 0 0 -1 0 0 Tm <${toHex(codes)}> Tj ET`;
  const [columns, rows] = [8 * Math.ceil(((width + 1) * MASK_SCALE) / 8), Math.ceil(1.5 * size * MASK_SCALE)];
  const context = new OffscreenCanvas(columns, rows).getContext("2d");
  context.font = `${fontWeight} ${size * MASK_SCALE}px ${fontFamily}`;
  context.fillText(text, 0, 1.1 * size * MASK_SCALE);
  const [pixels, mask] = [context.getImageData(0, 0, columns, rows).data, new Uint8Array((columns * rows) / 8)];
  for (let index = 0; index < columns * rows; index++) mask[index >> 3] |= (pixels[4 * index + 3] < 128) << (7 - (index & 7));
  const placement = formatOperands(columns / MASK_SCALE, 0, 0, -rows / MASK_SCALE, 0, rows / MASK_SCALE - 1.1 * size);
  return `${placement} cm BI /W ${columns} /H ${rows} /IM true /F /AHx ID ${toHex(mask)}> EI`;
}

// Returns the operators that fill `box` with an opaque raster of `columns` by `rows` pixels, which `draw` paints.
function traceRaster(box, columns, rows, draw) {
  const context = new OffscreenCanvas(columns, rows).getContext("2d");
  draw(context);
  const pixels = context.getImageData(0, 0, columns, rows).data.filter((_, index) => index % 4 < 3);
  const placement = formatOperands(box.width, 0, 0, -box.height, box.x, box.y + box.height);
  return `q ${placement} cm BI /W ${columns} /H ${rows} /CS /RGB /BPC 8 /F /AHx ID ${toHex(pixels)}> EI Q`;
}

// Fills `box` with a linear gradient whose coordinates are fractions of that box, as in a color bar.
function traceGradient(box, gradient) {
  return traceRaster(box, GRADIENT_PIXELS, GRADIENT_PIXELS, (context) => {
    context.fillStyle = context.createLinearGradient(...["x1", "y1", "x2", "y2"].map((key) => GRADIENT_PIXELS * gradient.getAttribute(key)));
    for (const stop of gradient.children) context.fillStyle.addColorStop(stop.offset.baseVal, stop.getAttribute("stop-color"));
    context.fillRect(0, 0, GRADIENT_PIXELS, GRADIENT_PIXELS);
  });
}

// Returns the operators for `node` and its descendants. `opacities` collects the percentages that they refer to.
function traceNode(node, opacities, inheritedOpacity = 1) {
  const style = getComputedStyle(node);
  if (style.display === "none" || node.matches("defs, clipPath, pattern, title, style")) return "";
  const findReference = (url) => node.ownerSVGElement?.querySelector(`#${CSS.escape(url.match(/#([^")]+)/)?.[1] ?? "none")}`);
  const traceChildren = (parent) => [...parent.children].map((child) => traceNode(child, opacities, opacity)).join("\n");
  const [opacity, operators] = [inheritedOpacity * style.opacity, []];
  const paint = (kind, content) => {
    const [red, green, blue, alpha = 1] = (/^rgb/.test(style[kind]) && style[kind].match(/[\d.]+/g)) || [0, 0, 0, 0];
    const percent = Math.round(100 * alpha * opacity * style[`${kind}Opacity`]);
    if (!percent || style.visibility === "hidden") return;
    opacities.add(percent);
    operators.push(`q /O${percent} gs ${formatOperands(red / 255, green / 255, blue / 255)} ${kind === "fill" ? "rg" : "RG"} ${content} Q`);
  };
  for (const { matrix } of node.ownerSVGElement ? (node.transform?.baseVal ?? []) : []) operators.push(formatMatrix(matrix));
  const clipShape = findReference(style.clipPath)?.firstElementChild;
  if (clipShape) operators.push(`${traceShape(clipShape)} W n`);
  if (node.tagName === "text") {
    for (const line of node.children.length ? node.children : [node]) {
      if (!line.getNumberOfChars?.()) continue;
      const { x, y } = line.getStartPositionOfChar(0);
      paint("fill", `1 0 0 1 ${formatOperands(x, y)} cm ${traceText(line.textContent, line.getComputedTextLength(), style)}`);
    }
  } else if (node.tagName === "image") {
    operators.push(traceRaster(node.getBBox(), node.decoded.width, node.decoded.height, (context) => context.drawImage(node.decoded, 0, 0)));
  } else if (node instanceof SVGGeometryElement) {
    const [outline, pattern] = [traceShape(node), findReference(style.fill)];
    if (!outline.trim()) return "";
    if (pattern instanceof SVGLinearGradientElement) operators.push(`q ${outline} W n ${traceGradient(node.getBBox(), pattern)} Q`);
    else if (pattern) {
      const [box, tile, width, height] = [node.getBBox(), traceChildren(pattern), pattern.width.baseVal.value, pattern.height.baseVal.value];
      operators.push(`q ${outline} W n`);
      for (let x = box.x; x < box.x + box.width; x += width)
        for (let y = box.y; y < box.y + box.height; y += height)
          operators.push(`q 1 0 0 1 ${formatOperands(x, y)} cm 0 0 ${formatOperands(width, height)} re W n ${tile} Q`);
      operators.push("Q");
    }
    paint("fill", `${outline} f`);
    const [lineWidth, dashes] = [parseFloat(style.strokeWidth), (style.strokeDasharray.match(/[\d.]+/g) ?? []).join(" ")];
    if (lineWidth) paint("stroke", `${lineWidth} w 1 j [${dashes}] 0 d ${outline} S`);
  } else operators.push(traceChildren(node));
  return `q ${operators.join("\n")} Q`;
}

// Returns the file's content, which is ASCII. The SVG is attached temporarily, because only the browser can resolve its styles.
window.convertSvgToPdf = async (svg) => {
  for (const node of svg.querySelectorAll("image")) await (node.decoded = Object.assign(new Image(), { src: node.href.baseVal })).decode();
  const host = addElement(document.body, "div", { style: "position: fixed; left: -10000px" });
  host.attachShadow({ mode: "open" }).append(svg);
  const [{ width, height }, opacities] = [svg.viewBox.baseVal, new Set()];
  const scale = PDF_WIDTH_POINTS / width;
  svg.style.cssText += `; width: ${width}px; height: ${height}px`;
  const content = `${formatOperands(scale, 0, 0, -scale, 0, scale * height)} cm\n${traceNode(svg, opacities)}`;
  host.remove();
  const formatFont = (name) => `<< /Type /Font /Subtype /Type1 /BaseFont /${name} /Encoding /WinAnsiEncoding >>`;
  const states = [...opacities].map((percent) => `/O${percent} << /ca ${percent / 100} /CA ${percent / 100} >>`).join(" ");
  const resources = `<< /Font << /Regular ${formatFont("Helvetica")} /Bold ${formatFont("Helvetica-Bold")} >> /ExtGState << ${states} >> >>`;
  const objects = [
    "<< /Type /Catalog /Pages 2 0 R >>",
    "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
    `<< /Type /Page /Parent 2 0 R /MediaBox [0 0 ${formatOperands(scale * width, scale * height)}] /Resources ${resources} /Contents 4 0 R >>`,
    `<< /Length ${content.length} >>\nstream\n${content}\nendstream`,
  ];
  let [body, offsets] = ["%PDF-1.4\n", "0000000000 65535 f \n"];
  objects.forEach((object, index) => {
    offsets += `${String(body.length).padStart(10, "0")} 00000 n \n`;
    body += `${index + 1} 0 obj\n${object}\nendobj\n`;
  });
  const size = objects.length + 1;
  return `${body}xref\n0 ${size}\n${offsets}trailer\n<< /Size ${size} /Root 1 0 R >>\nstartxref\n${body.length}\n%%EOF\n`;
};
