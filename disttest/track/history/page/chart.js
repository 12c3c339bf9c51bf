// The trend: a line for each label, and below it what the skips amount to.
const view = { days: Infinity, area: "" };

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

const seriesColour = (label) => `var(--series-${label.at % 4})`;
const path = (points, x, y) => points.map((point, at) => `${at ? "L" : "M"}${x(point).toFixed(1)} ${y(point).toFixed(1)}`).join("");
const knowsSkiplists = candidates.some((label) => label.trend.points.some((point) => point.listed !== null));
const lowerTitle = !candidates.length ? "Failing tests" : knowsSkiplists ? "Tests on skiplists" : "Gaps that are skips";

function seriesOf(label) {
  if (!label.trend) {
    return label.passing.map(([share, dip], at) =>
      ({ night: label.nights[at], share, value: parityOf(share), other: null, lower: share[1] - share[0], complete: true, dip }));
  }
  return label.trend.points.map((point) => {
    const share = view.area ? point.areas[view.area] : point.share;
    const marked = !view.area && point.applicable[1] !== point.share[1];
    return {
      night: label.nights[point.night], share, value: parityOf(share), complete: point.complete, dip: point.dip,
      other: marked ? parityOf(point.applicable) : null,
      lower: knowsSkiplists ? point.listed : point.skipped,
    };
  });
}

// Round values that enclose a range.
function ticks(low, high, count) {
  const rough = (high - low || 1) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const values = [];
  for (let at = Math.floor(low / step); at <= Math.ceil(high / step); at++) values.push(Number((at * step).toFixed(6)));
  return values.length > 1 ? values : [values[0] - step, values[0]];
}

function drawChart() {
  const shown = candidates.length ? candidates : labels;
  const all = shown.map((label) => ({ label, points: seriesOf(label).filter((point) => point.value !== null) }));
  const end = Math.max(...all.flatMap(({ points }) => points.map((point) => point.night.time)));
  for (const line of all) line.points = line.points.filter((point) => end - point.night.time <= view.days * DAY);
  const lines = all.filter((line) => line.points.length);
  const points = lines.flatMap((line) => line.points);
  const subject = candidates.length ? `Parity with ${data.reference}` : "Share of the executed tests that pass";
  byId("trend-title").replaceChildren(view.area ? `${subject}: ${view.area} ` : subject);
  if (view.area) byId("trend-title").append(element("button", { className: "tag", onclick: () => chooseArea("") }, "all areas"));
  if (!points.length) return byId("chart").replaceChildren(element("p", { className: "note" }, "No test has passed yet."));

  const width = Math.max(byId("chart").clientWidth, 280);
  const narrow = width < 600;
  const longest = Math.min(16, Math.max(...lines.map((line) => line.label.name.length)));
  const [left, right, top, bottom] = [48, width - (narrow ? 12 : 72 + 8.5 * longest), 10, narrow ? 190 : 260];
  const [lowerTop, lowerBottom] = view.area ? [bottom, bottom] : [bottom + 44, bottom + 104];
  const start = Math.min(...points.map((point) => point.night.time));
  const xAt = (time) => (end === start ? (left + right) / 2 : left + ((time - start) / (end - start)) * (right - left));
  const x = (point) => xAt(point.night.time);
  // A lost shard or a dead machine must not flatten the trend, so those are dots off the line.
  const whole = points.some(isOrdinary) ? points.filter(isOrdinary) : points;
  const values = whole.flatMap((point) => [point.value, point.other ?? point.value]);
  const levels = ticks(Math.max(0, Math.min(...values, 99.5) - 0.05), Math.min(100, Math.max(...values) + 0.05), 5);
  const y = (value) => bottom - Math.min(1, Math.max(0, (value - levels[0]) / (levels.at(-1) - levels[0]))) * (bottom - top);
  const most = Math.max(1, ticks(0, Math.max(1, ...whole.map((point) => point.lower ?? 0)), 4).at(-1));
  const yLower = (value) => lowerBottom - (value / most) * (lowerBottom - lowerTop);

  const chart = svg("svg", { width, height: lowerBottom + 26, role: "img", "aria-label": subject });
  const rule = (at, text) => chart.append(
    svg("line", { x1: left, x2: right, y1: at, y2: at, class: "grid" }),
    svg("text", { x: left - 8, y: at + 4, "text-anchor": "end" }, text));
  for (const level of levels) rule(y(level), `${level}%`);
  if (!view.area) {
    for (const level of [0, most]) rule(yLower(level), number(level));
    chart.append(svg("text", { x: left, y: lowerTop - 9, class: "subtitle" }, lowerTitle));
  }
  for (const [time, text] of dateTicks(start, end, narrow ? 3 : 8)) {
    chart.append(svg("text", { x: xAt(time), y: lowerBottom + 19, "text-anchor": "middle" }, text));
  }

  let free = top + 4;
  for (const { label, points } of [...lines].sort((a, b) => b.points.at(-1).value - a.points.at(-1).value)) {
    const group = svg("g", { class: "series" });
    group.style.color = seriesColour(label);
    const complete = points.filter(isOrdinary);
    const line = (chosen, height, kind) => group.append(svg("path", { d: path(chosen, x, height), class: kind }));
    line(complete.filter((point) => point.other !== null), (point) => y(point.other), "other");
    line(complete, (point) => y(point.value), "main");
    if (!view.area) line(complete.filter((point) => point.lower !== null), (point) => yLower(point.lower), "lower");
    for (const point of points) {
      if (isOrdinary(point) && points.length > 20 && point !== points.at(-1)) continue;
      group.append(svg("circle", { cx: x(point), cy: y(point.value), r: 3.5, class: isOrdinary(point) ? "" : "hollow" }));
    }
    const at = Math.max(free, y(points.at(-1).value) + 4);
    free = at + 17;
    if (!narrow) group.append(svg("text", { x: right + 10, y: at }, `${label.name.slice(0, 16)} ${percentage(points.at(-1).value)}`));
    chart.append(group);
  }

  const cursor = svg("line", { y1: top, y2: lowerBottom, class: "cursor", visibility: "hidden" });
  const tip = element("div", { className: "tip", hidden: true });
  chart.append(cursor);
  chart.addEventListener("pointermove", (event) => {
    const place = event.clientX - chart.getBoundingClientRect().left;
    const nearest = (among, to) => among.reduce((best, point) => (Math.abs(x(point) - to) < Math.abs(x(best) - to) ? point : best));
    const chosen = nearest(points, place);
    const near = lines.map(({ label, points }) => [label, nearest(points, x(chosen))]);
    tip.replaceChildren(...near.filter(([, point]) => Math.abs(point.night.time - chosen.night.time) < DAY / 2).map(tipFor));
    tip.hidden = false;
    tip.style.left = `${Math.max(0, x(chosen) > width / 2 ? x(chosen) - tip.offsetWidth - 12 : x(chosen) + 12)}px`;
    for (const [name, value] of [["x1", x(chosen)], ["x2", x(chosen)], ["visibility", "visible"]]) cursor.setAttribute(name, value);
  });
  chart.addEventListener("pointerleave", () => {
    tip.hidden = true;
    cursor.setAttribute("visibility", "hidden");
  });
  byId("chart").replaceChildren(chart, tip);
  byId("chart-note").textContent = [
    points.some((point) => point.other !== null) && "A dashed line leaves out the tests that will never apply.",
    !points.every(isOrdinary) && "A hollow dot is a run that is incomplete or far below its neighbours; on the bottom line it is off the scale.",
  ].filter(Boolean).join(" ");
}

function dateTicks(start, end, count) {
  const format = (time, options) => new Date(time * 1000).toLocaleString("en", { timeZone: "UTC", ...options });
  if (end - start < 2 * DAY) {
    const options = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    const inset = (end - start) / 10;
    return [...new Set([start + inset, end - inset])].map((time) => [time, format(time, options)]);
  }
  const step = DAY * Math.ceil((end - start) / DAY / count);
  const found = [];
  for (let time = end - step / 2; time >= start; time -= step) {
    const day = Math.round((time - start) / DAY) * DAY + start;
    found.push([day, format(day, { month: "short", day: "numeric" })]);
  }
  return found;
}

function swatch(label) {
  const mark = element("i", { className: "series" });
  mark.style.background = seriesColour(label);
  return mark;
}

function tipFor([label, point]) {
  const facts = [
    `${number(point.share[0])} of ${number(point.share[1])}`,
    point.other !== null && `${percentage(point.other)} of those that apply`,
    !view.area && point.lower !== null && `${lowerTitle.toLowerCase()}: ${number(point.lower)}`,
    !point.complete && "incomplete",
  ];
  return element("div", {},
    element("div", {}, swatch(label), element("b", {}, `${label.name} ${percentage(point.value)}`), ` on ${nightText(point.night)}`),
    element("div", { className: "note" }, facts.filter(Boolean).join(" · ")));
}

function sparkline(label, area) {
  const values = label.trend.points.filter(isOrdinary).map((point) => parityOf(point.areas[area])).filter((value) => value !== null);
  const middle = (Math.min(...values) + Math.max(...values)) / 2;
  // A small wobble must not look like a great change.
  const span = Math.max(Math.max(...values) - Math.min(...values), 10);
  const d = path([...values.entries()], ([at]) => 1 + (118 * at) / Math.max(1, values.length - 1), ([, value]) => 12 - (20 * (value - middle)) / span);
  const line = svg("svg", { width: 120, height: 24, class: "spark", "aria-hidden": true }, svg("path", { d }));
  line.style.color = seriesColour(label);
  return line;
}
