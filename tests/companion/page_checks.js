// What test_site.py asks of an open page. Each check returns a list of faults.
const all = (selector) => [...document.querySelectorAll(selector)];
const named = (node) => `${node.tagName} ${(node.textContent || node.parentElement.textContent).trim().slice(0, 40)}`;

async function content() {
  await window.MathJax?.startup?.promise;
  const prose = document.body.cloneNode(true);
  prose.querySelectorAll("pre, code, .math, script, style").forEach((node) => node.remove());
  return [
    ...all(".math").filter((node) => !node.querySelector("svg")).map(() => "unrendered formula"),
    ...all(".math [data-mjx-error], .math g[fill=red]").map(() => "broken formula"),
    ...(prose.textContent.match(/\$[^$]+\$|:::|```/g) ?? []).map((text) => "raw " + text),
    ...all("article img")
      .filter((image) => !image.naturalWidth || !image.alt.includes(" "))
      .map((image) => "missing image or alt text: " + image.src.slice(0, 200)),
  ];
}

const BOXES = "article :is(table, pre, img, mjx-container > svg, .claim, .admonition, code, select, input)";
const sticksOut = (node, edge) =>
  node.checkVisibility() && node.getBoundingClientRect().right > edge + 1;

// What is wider than the article, or than a box that clips it, must lie in one that scrolls.
function cutOff(node, box = node.parentElement) {
  const { overflowX } = getComputedStyle(box);
  const out = sticksOut(node, box.getBoundingClientRect().right);
  if (box.matches("article")) return out;
  if (/auto|scroll/.test(overflowX)) return cutOff(box);
  return (out && overflowX !== "visible") || cutOff(node, box.parentElement);
}

// On a desktop, no code scrolls, and a cell holds ruff's 92 columns without wrapping.
function findCodeErrors() {
  const context = document.createElement("canvas").getContext("2d");
  const blocks = all("article pre").filter((node) => innerWidth >= 1280 && node.checkVisibility());
  return blocks.flatMap((node) => {
    const { fontSize, fontFamily, paddingLeft } = getComputedStyle(node);
    context.font = `${fontSize} ${fontFamily}`;
    const columnCount = (node.clientWidth - 2 * parseFloat(paddingLeft)) / context.measureText("0").width;
    const isNarrow = node.closest(".cell_input") && columnCount < 92;
    return isNarrow || node.scrollWidth > node.clientWidth + 1 ? ["code does not fit: " + named(node)] : [];
  });
}

// In a table scrolled to its end, the first column is visible, opaque and leaves room for the others.
function findTableErrors() {
  return all("article table").flatMap((table) => {
    const container = table.closest(".text_html, .pst-scrollable-table-container");
    const cell = table.querySelector("tbody tr > *");
    if (!cell || !container || container.scrollWidth <= container.clientWidth) return [];
    container.scrollLeft = container.scrollWidth;
    const { left, width } = cell.getBoundingClientRect();
    // The column is offset by 1 px to cover the border; the second pixel is for rounding.
    const isVisible = left >= container.getBoundingClientRect().left - 2;
    container.scrollLeft = 0;
    const isOpaque = getComputedStyle(cell).backgroundColor.startsWith("rgb(");
    const isNarrow = width < 0.6 * container.clientWidth;
    return isVisible && isOpaque && isNarrow ? [] : ["first column is not fixed: " + named(table)];
  });
}

// Figures are 8 inches wide, with 10-point text.
function findFigureErrors() {
  return all(".cell_output img:not(.sliders *)")
    .filter((image) => image.checkVisibility() && (image.width / 8) * (10 / 72) < 10)
    .map((image) => "figure text below 10 px: " + image.alt.slice(0, 40));
}

function layout() {
  return [
    ...(document.documentElement.scrollWidth > innerWidth ? ["wider than the window"] : []),
    ...all(BOXES).filter((node) => cutOff(node)).map((node) => "cut off: " + named(node)),
    ...findCodeErrors(),
    ...findTableErrors(),
    ...findFigureErrors(),
  ];
}

// Paper does not scroll.
function paper() {
  const edge = document.body.getBoundingClientRect().right;
  return [
    ...all(BOXES).filter((node) => sticksOut(node, edge)),
    ...all("article pre").filter((node) => node.scrollWidth > node.clientWidth + 1),
  ].map((node) => "cut off: " + named(node));
}

// WCAG's least ratio for text, 4.5, between each piece of text and what lies behind it.
function contrast() {
  for (const change of document.getAnimations()) if (change.transitionProperty) change.finish();
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const grounds = new Map();
  function ground(node) {
    if (!node) return [255, 255, 255];
    if (!grounds.has(node)) {
      const [r, g, b, alpha = 1] = channels(getComputedStyle(node).backgroundColor);
      const below = ground(node.parentElement);
      grounds.set(node, [r, g, b].map((value, i) => alpha * value + (1 - alpha) * below[i]));
    }
    return grounds.get(node);
  }
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const light = (rgb) =>
    [0.2126, 0.7152, 0.0722].reduce((sum, weight, i) => sum + weight * linear(rgb[i] / 255), 0.05);
  const faults = new Map();
  for (const node of all("article *:not(mjx-container *, .headerlink)")) {
    const text = [...node.childNodes].find((child) => child.nodeType === 3 && child.data.trim());
    if (!text || !node.checkVisibility()) continue;
    const colour = getComputedStyle(node).color;
    const ratio = light(channels(colour)) / light(ground(node));
    const pair = `${colour} on ${ground(node)}`;
    if (ratio < 4.5 && ratio > 1 / 4.5) faults.set(pair, `too faint: ${text.data}, ${pair}`);
  }
  return [...faults.values()];
}
