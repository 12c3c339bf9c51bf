// The trend: a line for each label, and below it a count. Places are in percent, so it fits any width.
const DAY = 86400;
const DATE = new Intl.DateTimeFormat("en", { timeZone: "UTC", month: "short", day: "numeric" });
const [, countTitle, givenLines] = data.chart ?? [];
const lines = (givenLines ?? []).map(([label, points], at) => ({
  label,
  colour: `color: var(--line-${at % 6})`,
  points: points.map(([time, run, isOrdinary, share, count, dashed, areas]) => ({
    time, run, isOrdinary, share, count, dashed,
    percentage: share[1] ? (100 * share[0]) / share[1] : null,
    areas: new Map(Object.entries(areas)),
  })),
}));
const newest = Math.max(...lines.flatMap((line) => line.points.map((point) => point.time)));

// Never rounded up to 100, or down to 0.
const percent = (value) => `${(value % 100 ? Math.min(Math.max(value, 0.1), 99.9) : value).toFixed(1)}%`;

function setUpChart() {
  const points = lines.flatMap((line) => line.points);
  const areas = new Set(points.flatMap((point) => [...point.areas.keys()]));
  const periods = [30, 90].filter((days) => points.some((point) => newest - point.time > days * DAY));
  byId("plot").append(...[...areas].sort().map((area) => new Option(area, area)));
  byId("plot").hidden = areas.size < 2;
  byId("days").append(...periods.map((days) => new Option(`last ${days} days`, days)));
  byId("days").hidden = !periods.length;
  document.querySelectorAll(".sparkline").forEach(drawSparkline);
}

// The lines as they are for one area, or for "", which stands for all.
function linesOf(area, days = Infinity) {
  const inArea = (point) => ({ ...point, percentage: point.areas.get(area) ?? null, dashed: null });
  const isShown = (point) => point.percentage !== null && newest - point.time <= days * DAY;
  return lines
    .map((line) => ({ ...line, points: (area ? line.points.map(inArea) : line.points).filter(isShown) }))
    .filter((line) => line.points.length);
}

function drawChart(view) {
  const area = view.get("plot");
  const shown = linesOf(area, Number(view.get("days")) || Infinity);
  const points = shown.flatMap((line) => line.points);
  drawReadout(shown, newest, area);
  byId("dashed").hidden = points.every((point) => point.dashed === null);
  byId("hollow").hidden = points.every((point) => point.isOrdinary);
  if (!points.length) return fill(byId("chart"), "There is nothing to draw.");

  const start = Math.min(...points.map((point) => point.time));
  const x = (time) => (newest === start ? 50 : (100 * (time - start)) / (newest - start));
  const ordinary = points.filter((point) => point.isOrdinary);
  const scaled = ordinary.length ? ordinary : points;
  const values = scaled.flatMap((point) => [point.percentage, point.dashed ?? point.percentage]);
  const levels = roundLevels(Math.min(...values, 99.5), Math.max(...values, 0.5), 4);
  const most = roundLevels(0, Math.max(4, ...scaled.map((point) => point.count)), 4).at(-1);
  const cursor = element("div", { class: "cursor", hidden: true });
  const plots = element("div", {},
    drawPlot(shown, ["dashed", "percentage"], x, levels, "%"),
    !area && [element("h3", {}, countTitle), drawPlot(shown, ["count"], x, [0, most], "")],
    drawDates(start, x),
    cursor);
  plots.addEventListener("pointermove", (event) => {
    const box = plots.getBoundingClientRect();
    const { time } = nearest(points, start + ((event.clientX - box.left) / box.width) * (newest - start));
    cursor.hidden = false;
    cursor.style.left = `${x(time)}%`;
    drawReadout(shown, time, area);
  });
  plots.addEventListener("pointerleave", () => {
    cursor.hidden = true;
    drawReadout(shown, newest, area);
  });
  fill(byId("chart"), plots);
}

function drawPlot(shown, keys, x, levels, unit) {
  const share = (value) => (value - levels[0]) / (levels.at(-1) - levels[0]);
  const y = (value) => 100 - 100 * Math.min(Math.max(share(value), 0), 1);
  const drawLevel = (level) => [
    svg("line", { x2: "100%", y1: `${y(level)}%`, y2: `${y(level)}%` }),
    svg("text", { x: -8, y: `${y(level)}%` }, number(level) + unit),
  ];
  const drawDot = ({ time, percentage, isOrdinary }) =>
    svg("circle", { cx: `${x(time)}%`, cy: `${y(percentage)}%`, r: 3.5, class: !isOrdinary && "hollow" });
  const drawLine = ({ colour, points }) => {
    const hasDot = (point) => !point.isOrdinary || points.length <= 20 || point === points.at(-1);
    return svg("g", { style: colour },
      keys.map((key) => drawPath(points, key, x, y)),
      keys.includes("percentage") && points.filter(hasDot).map(drawDot));
  };
  return svg("svg", { class: `plot ${keys.at(-1)}`, "aria-hidden": true },
    levels.map(drawLevel), shown.map(drawLine));
}

function drawPath(points, key, x, y) {
  const known = points.filter((point) => point.isOrdinary && point[key] !== null);
  const corners = known.map((point) => `${x(point.time)},${y(point[key])}`).join(" ");
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    svg("polyline", { points: corners, class: key }));
}

// About `count` round values that enclose a range.
function roundLevels(low, high, count) {
  const rough = (high - low || 1) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const last = Math.ceil(high / step);
  const first = Math.min(Math.floor(low / step), last - 1);
  return Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
}

function drawDates(start, x) {
  const step = DAY * Math.max(1, Math.ceil((newest - start) / DAY / 4));
  const dates = [];
  for (let time = newest; time >= start; time -= step) {
    dates.push(svg("text", { x: `${x(time)}%`, y: 20 }, DATE.format(time * 1000)));
  }
  return svg("svg", { class: "dates", "aria-hidden": true }, dates);
}

function nearest(points, time) {
  const distance = (point) => Math.abs(point.time - time);
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

// The legend, with each line's whole label and its figures at this time.
function drawReadout(shown, time, area) {
  fill(byId("readout"), shown.map(({ label, colour, points }) => {
    const { percentage, run, share, count } = nearest(points, time);
    const counts = [share.map(number).join(" of "), count !== null && `${countTitle}: ${number(count)}`];
    const said = area ? [`in ${area} on ${run}`] : [`on ${run}`, ...counts.filter(Boolean)];
    return element("p", {},
      element("i", { style: colour }),
      element("b", {}, `${label} ${percent(percentage)}`),
      element("span", { class: "note" }, ` ${said.join(" · ")}`));
  }));
}

function drawSparkline(cell) {
  const line = linesOf(cell.dataset.area).find((each) => each.label === cell.dataset.line);
  if (!line) return;
  const values = line.points.filter((point) => point.isOrdinary).map((point) => point.percentage);
  const [start, low, high] = [line.points[0].time, Math.min(...values), Math.max(...values)];
  const x = (time) => (100 * (time - start)) / (newest - start || 1);
  // The scale spans at least ten points, so that a small wobble does not look like a great change.
  const y = (value) => 50 - (100 * (value - (low + high) / 2)) / Math.max(high - low, 10);
  fill(cell, svg("svg", { style: line.colour }, drawPath(line.points, "percentage", x, y)));
}
