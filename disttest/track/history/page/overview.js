// Everything above the table of tests. Each count is a button that shows its tests there.
const ROWS = 8;

const count = (value, choice) =>
  value ? element("button", { className: "jump", onclick: () => showTests(choice) }, number(value)) : element("span", { className: "note" }, "–");
const countOn = (label, wanted) => label.results.reduce((sum, result) => sum + (wanted(result) ? 1 : 0), 0);
const cell = (...children) => element("td", { className: "count" }, ...children);
const headings = (first, ...names) =>
  element("tr", {}, element("th", {}, first), ...names.map((name) => element("th", { className: "count" }, name)));

// The first few, and a button for the rest.
function fill(parent, items, draw, noun, before = []) {
  const rest = items.slice(ROWS);
  parent.replaceChildren(...before, ...items.slice(0, ROWS).map(draw));
  parent.closest("section").querySelector(".rest")?.remove();
  if (!rest.length) return;
  const button = element("button", { className: "rest" }, `Show ${counted(rest.length, `more ${noun}`)}`);
  button.onclick = () => {
    parent.append(...rest.map(draw));
    button.remove();
  };
  parent.closest("section").append(button);
}

function choices(parent, options) {
  const buttons = options.map(([text, choose]) => element("button", {
    onclick: (event) => {
      for (const button of buttons) button.ariaPressed = String(button === event.target);
      choose();
    },
  }, text));
  parent.append(...buttons);
  return buttons;
}

function drawBar(counts) {
  const shown = counts.filter(([, size]) => size);
  const parts = shown.map(([kind, size]) => {
    const part = coloured(kind, element("span", {}));
    part.style.flexGrow = size;
    return part;
  });
  const words = shown.map(([kind, size, word]) => element("span", {}, coloured(kind), element("b", {}, number(size)), ` ${word ?? kind}`));
  return [element("div", { className: "bar" }, ...parts), element("p", { className: "legend" }, ...words)];
}

function parityCard(label) {
  const last = label.trend.points.at(-1);
  const parity = parityOf(last.share);
  const changes = [[data.week, "in a week"], [30, "in 30 days"]].map(([days, text]) => [pointBefore(label, days), text]);
  const first = label.trend.points[0];
  if (first !== last && !changes[1][0]) changes[1] = [first, `since ${label.nights[first.night].date}`];
  const never = last.share[1] - last.applicable[1];
  return element("section", { className: "card" },
    element("div", { className: "head" }, element("h2", {}, swatch(label), label.name), element("span", { className: "note" }, nightText(label.nights[last.night]))),
    element("p", {}, element("strong", { className: "figure" }, percentage(parity)), ` of the ${counted(last.share[1], "test")} that pass on ${data.reference}`),
    element("p", { className: "changes" }, ...changes.filter(([point]) => point).map(([point, text]) =>
      element("span", {}, element("b", {}, difference(parity, parityOf(point.share))), element("span", { className: "note" }, ` ${text}`)))),
    ...drawBar([["match", last.share[0]], ["failed", last.failed], ["skipped", last.skipped], ["missing", last.missing]]),
    never && element("p", { className: "note" }, element("b", {}, percentage(parityOf(last.applicable))), ` without the ${counted(never, "test")} that will never apply.`),
    last.listed !== null && element("p", { className: "note" }, `Skiplists hold ${counted(last.listed, "test")}`, last.entries ? `, in ${number(last.entries)} ${last.entries === 1 ? "entry" : "entries"}.` : "."),
    !last.complete && element("p", { className: "note" }, "This run, or the reference's, is incomplete."));
}

function healthCard(label) {
  const sizes = data.states.map((_, state) => countOn(label, (result) => result.state === state));
  const executed = sizes[BROKEN] + sizes[FLAKY] + sizes[PASSING];
  return element("section", { className: "card" },
    element("div", { className: "head" }, element("h2", {}, swatch(label), label.name), element("span", { className: "note" }, nightText(label.nights.at(-1)))),
    element("p", {}, element("strong", { className: "figure" }, percentage(parityOf([sizes[PASSING], executed]))), ` of the ${counted(executed, "executed test")} pass steadily`),
    ...drawBar([PASSING, BROKEN, FLAKY, SKIPPED].map((state) => [STATE_COLOURS[state], sizes[state], data.states[state]])));
}

function drawPlatforms() {
  const line = (name, show, size) => element("tr", {}, element("td", {}, ...name), ...labels.map((label) => cell(count(size(label), { show, side: label.at }))));
  const now = (show, kind) => line([kind ? coloured(kind) : element("i", {}), show], show, (label) => countOn(label, SHOWN[show][1]));
  const week = Object.entries(data.kinds).filter(([kind]) => labels.some((label) => label.changes[kind].length));
  const names = labels.map((label) => element("span", { title: label.machine }, label.name));
  document.querySelector("#platforms table").append(
    headings("now", ...names),
    ...[PASSING, BROKEN, FLAKY, SKIPPED, GONE].map((state) => now(data.states[state], STATE_COLOURS[state])),
    now("slower"));
  if (!week.length) return byId("week").append(element("p", { className: "note" }, "Nothing changed."));
  document.querySelector("#week table").append(
    headings("tests", ...labels.map((label) => label.name)),
    ...week.map(([kind, title]) => line([title.toLowerCase()], `week-${kind}`, (label) => label.changes[kind].length)));
}

// Without a reference there are no gaps, so what is broken, flaky or slower takes their place.
const sides = candidates.length ? candidates : labels;
const trouble = candidates.length ? "gaps" : "attention";

function tally(keyOf) {
  const groups = new Map();
  for (const [at, label] of sides.entries()) {
    label.results.forEach((result) => {
      if (!SHOWN[trouble][1](result)) return;
      if (!groups.has(keyOf(result))) groups.set(keyOf(result), { results: [], sizes: sides.map(() => 0) });
      groups.get(keyOf(result)).results.push(result);
      groups.get(keyOf(result)).sizes[at]++;
    });
  }
  return [...groups].sort(([, a], [, b]) => b.results.length - a.results.length);
}

function drawOwners() {
  const owners = tally(ownerOf);
  const kindOf = ({ gap, state }) => (gap ? (gap.never ? "uncounted" : gap.status) : STATE_COLOURS[state]);
  const draw = ([owner, { results, sizes }]) => {
    const kinds = ["failed", "flaky", "skipped", "missing", "passed", "uncounted"];
    const [bar] = drawBar(kinds.map((kind) => [kind, results.filter((result) => kindOf(result) === kind).length]));
    bar.style.width = `${(100 * results.length) / owners[0][1].results.length}%`;
    return element("tr", {}, element("td", {}, owner), element("td", { className: "share" }, bar),
      ...sizes.map((size, at) => cell(count(size, { show: trouble, side: sides[at].at, owner }))));
  };
  document.querySelector("#owners h2").append(candidates.length ? "Gaps by owner" : "Needs attention, by owner");
  fill(document.querySelector("#owners table"), owners, draw, "owner", owners.length ? [headings("owner", "", ...sides.map((label) => label.name))] : []);
  const hint = !owners.length ? "There are none." : owners.every(([owner]) => owner === NOBODY) && "Owners come from skiplist entries, the files' headers and CODEOWNERS.";
  if (hint) byId("owners").append(element("p", { className: "note" }, hint));
}

function chooseArea(area) {
  view.area = area;
  drawChart();
  byId("trend").scrollIntoView({ block: "nearest" });
}

function drawAreas() {
  const table = document.querySelector("#areas table");
  if (!candidates.length) {
    const areas = tally((result) => tests[result.test].area);
    const draw = ([area, { sizes }]) => element("tr", {}, element("td", {}, area), ...sizes.map((size, at) => cell(count(size, { show: trouble, side: at, area }))));
    byId("areas").hidden = !areas.length;
    return fill(table, areas, draw, "area", [headings("broken, flaky or slower in", ...labels.map((label) => label.name))]);
  }
  const shares = (area) => candidates.map((label) => label.trend.points.at(-1).areas[area] ?? [0, 0]);
  const gaps = (area) => shares(area).reduce((sum, [match, total]) => sum + total - match, 0);
  const areas = [...new Set(candidates.flatMap((label) => Object.keys(label.trend.points.at(-1).areas)))].sort((a, b) => gaps(b) - gaps(a));
  const draw = (area) => element("tr", {},
    element("td", {}, element("button", { className: "jump", title: "Show in the chart", onclick: () => chooseArea(area) }, area)),
    cell(number(Math.max(...shares(area).map(([, total]) => total)))),
    ...shares(area).flatMap((share, at) => {
      const label = candidates[at];
      const before = pointBefore(label, 30) ?? label.trend.points[0];
      return [
        cell(sparkline(label, area)),
        cell(element("b", {}, percentage(parityOf(share)))),
        element("td", { className: "count note" }, difference(parityOf(share), parityOf(before.areas[area]))),
        cell(count(share[1] - share[0], { show: "gaps", side: label.at, area })),
      ];
    }));
  const names = candidates.flatMap((label) => [label.name, "parity", pointBefore(label, 30) ? "in 30 days" : "change", "gaps"]);
  fill(table, areas, draw, "area", [headings("area", "tests", ...names)]);
}

function drawBreakage({ label, ...breakage }) {
  const members = breakage.tests.slice(0, breakage.broken || undefined);
  const owners = new Set(members.map((test) => label.results[test]?.detail.owner).filter(Boolean));
  const ending = breakage.broken ? "" : breakage.mended < 0 ? ", then skipped or removed" : `, fixed ${label.nights[breakage.mended].date}`;
  const start = `${breakage.last_good < 0 ? "new and failing" : "broke"} ${nightText(label.nights[breakage.first_bad])}${ending}`;
  const item = element("details", {}, element("summary", {},
    element("b", { className: "count" }, counted(members.length, "test")),
    element("span", { className: "tag" }, label.name),
    element("code", { className: "error" }, breakage.error || "failed, with no message"),
    element("span", { className: "note" }, [...owners].slice(0, 2).concat(start).join(" · "))));
  item.addEventListener("toggle", () => {
    const names = members.slice(0, 20).map((test) => element("li", {}, idOf(tests[test].id)));
    if (members.length > names.length) names.push(element("li", { className: "note" }, `and ${number(members.length - names.length)} more`));
    item.append(element("div", { className: "story" },
      element("ul", {}, ...names), drawRange(label, breakage.last_good, breakage.first_bad), drawEvidence(label, breakage)));
  }, { once: true });
  return item;
}

function drawBreakages() {
  const began = ({ label, first_bad }) => label.nights[first_bad].time;
  const all = labels.flatMap((label) => label.breakages.map((each) => ({ label, ...each }))).sort((a, b) => began(b) - began(a));
  const list = document.querySelector("#breakages .list");
  const tab = (text, items, none) => [`${text} (${number(items.length)})`, () =>
    fill(list, items, drawBreakage, "breakage", items.length ? [] : [element("p", { className: "note" }, none)])];
  choices(document.querySelector("#breakages .choices"), [
    tab("Broken now", all.filter((each) => each.broken), "Nothing is broken."),
    tab("Earlier", all.filter((each) => !each.broken), "Nothing broke earlier."),
  ])[0].click();
  if (labels.some((label) => label.more_breakages)) {
    list.after(element("p", { className: "note" }, "Only the newest breakages are listed here. The table below has every broken test."));
  }
}

function setUpChart() {
  const times = sides.flatMap((label) => [label.nights[0].time, label.nights.at(-1).time]);
  const periods = [30, 90].filter((days) => Math.max(...times) - Math.min(...times) > days * DAY);
  const buttons = choices(byId("ranges"), [...periods, Infinity].map((days) => [days < Infinity ? `${days} days` : "All", () => {
    view.days = days;
    drawChart();
  }]));
  byId("ranges").hidden = !periods.length;
  buttons.at(-1).click();
  addEventListener("resize", drawChart);
}

byId("cards").append(...(candidates.length ? candidates.map(parityCard) : labels.map(healthCard)));
setUpChart();
drawPlatforms();
drawOwners();
drawAreas();
drawBreakages();
setUpTests();
