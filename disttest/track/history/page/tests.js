// The table of tests. It filters every row, but draws one page of them.
const PAGE = 50;
const LETTERS = { ".": "passed", F: "failed", r: "flaky", s: "skipped", x: "xfailed", X: "xpassed", "?": "not run" };
const SHOWN = {
  attention: ["broken, flaky or slower", (result) => result.state <= FLAKY || result.detail.slower],
  all: ["all tests", () => true],
  ...(candidates.length ? { gaps: ["gaps", (result) => result.gap] } : {}),
  ...Object.fromEntries(data.states.map((name, state) => [name, [name, (result) => result.state === state]])),
  slower: ["slower", (result) => result.detail.slower],
  ...Object.fromEntries(Object.entries(data.kinds).map(([kind, title]) =>
    [`week-${kind}`, [`last week: ${title.toLowerCase()}`, (result) => result.changes?.includes(kind)]])),
};
const filters = Object.fromEntries(["search", "show", "side", "area", "owner"].map((name) => [name, byId(name)]));
let matching = [];
let drawn = 0;

function filter() {
  const words = filters.search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const [, wanted] = SHOWN[filters.show.value];
  const { side, area, owner } = Object.fromEntries(Object.entries(filters).map(([name, node]) => [name, node.value]));
  const fits = (result) => result && (side === "" || result.label.at === Number(side)) && wanted(result) && (!owner || ownerOf(result) === owner);
  const text = (detail) => (detail.text ??= Object.values(detail).filter((value) => typeof value === "string").join("\n").toLowerCase());
  const mentions = (row, word) =>
    (row.lower ??= row.id.toLowerCase()).includes(word) || row.results.some((result) => result && text(result.detail).includes(word));
  matching = rows.filter((row) => (!area || row.area === area) && row.results.some(fits) && words.every((word) => mentions(row, word)));
  byId("table").tBodies[0].replaceChildren();
  drawn = 0;
  byId("found").value = `${number(matching.length)} of ${counted(rows.length, "test")}`;
  drawMore();
}

function showTests(choice) {
  for (const [name, node] of Object.entries(filters)) node.value = choice[name] ?? (name === "show" ? "all" : "");
  filter();
  byId("tests").scrollIntoView();
}

function drawMore() {
  byId("table").tBodies[0].append(...matching.slice(drawn, drawn + PAGE).map(drawRow));
  drawn += PAGE;
  byId("more").hidden = drawn >= matching.length;
}

const idOf = (id) => element("code", { className: "id" }, ...id.split(/(?<=::|\/)|(?=[@[])/).flatMap((part) => [part, element("wbr", {})]));

function drawRow({ id, area, results }) {
  const opener = element("button", { className: "opener", ariaExpanded: "false" }, idOf(id));
  const owners = new Set(results.map((result) => result?.detail.owner).filter(Boolean));
  const about = element("div", { className: "note" }, [area, ...owners].join(" · "));
  const row = element("tr", {}, element("td", {}, opener, about), ...results.map(drawResult));
  opener.addEventListener("click", () => {
    const opening = opener.ariaExpanded === "false";
    opener.ariaExpanded = String(opening);
    if (!opening) return row.nextSibling.remove();
    const told = results.filter((result) => result?.state !== undefined).sort((a, b) => weight(b) - weight(a));
    if (weight(told[0])) told.length = told.filter(weight).length;
    row.after(element("tr", { className: "details" }, element("td", { colSpan: labels.length + 1 }, ...told.map(drawStory))));
  });
  return row;
}

function drawStrip({ strip, label }) {
  const marks = [...strip].map((letter, at) => {
    const night = label.nights[label.nights.length - strip.length + at];
    const mark = element("span", { title: `${nightText(night)}: ${LETTERS[letter] ?? "not in the run"}` });
    return LETTERS[letter] ? coloured(LETTERS[letter], mark) : mark;
  });
  return element("div", { className: "strip" }, ...marks);
}

function verdictOf({ state, since, outcome, lastGood, detail, label }) {
  const date = label.nights[since]?.date;
  if (state === undefined) return "never ran here";
  if (state === BROKEN) return lastGood < 0 ? `failing since its first run, ${date}` : `broken since ${date}`;
  if (state === FLAKY) return `flaky, fails ${Math.round((100 * detail.flakes) / detail.executions)}%`;
  if (state === GONE) return `${detail.renamed_to ? "renamed on" : "gone since"} ${date}`;
  if (state === SKIPPED) return date ? `${data.outcomes[outcome]} since ${date}` : "not run";
  return detail.slower ? `slower: ${detail.slower[0]} s → ${detail.slower[1]} s` : "passing";
}

function drawResult(result) {
  if (!result) return element("td", { className: "note" }, "–");
  const { detail } = result;
  const calm = result.state === PASSING && !detail.slower;
  const tags = [result.gap?.status === "missing" && "missing", detail.never_applies && "never applies", detail.category, detail.assignee].filter(Boolean);
  const why = detail.note ?? (result.state === GONE ? "" : detail.message);
  return element("td", {},
    drawStrip(result),
    element("div", { className: calm ? "note verdict" : "verdict" }, verdictOf(result), ...tags.flatMap((tag) => [" ", element("span", { className: "tag" }, tag)])),
    (why || detail.issue) && element("div", { className: "why note", title: why ?? "" }, ...(detail.issue ? [link(detail.issue), " "] : []), ...withLinks(why ?? "")));
}

function factList(facts) {
  const items = facts.filter(([, value]) => value).map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  return element("dl", { className: "facts" }, ...items);
}

// The two nights between which something changed, and how to list the commits between them.
function drawRange(label, good, bad, [before, after] = ["last good", "first bad"]) {
  const [from, to] = [label.nights[good], label.nights[bad]];
  const line = (name, night) => night && element("tr", {},
    element("th", {}, name), element("td", {}, night.date + (night.dirty ? ", with edits" : "")),
    ...[["tests", night.commit], ["torch", night.torch]].map(([what, commit]) =>
      element("td", {}, ...(commit ? [`${what} `, element("code", { title: commit }, short(commit))] : []))),
    element("td", {}, night.job && link(night.job, "job")));
  const logs = [["commit", "the tests"], ["torch", "torch"]]
    .filter(([key]) => from?.[key] !== to[key] && [from?.[key], to[key]].every((commit) => /^\w[\w./-]*$/.test(commit ?? "")))
    .map(([key, what]) => `git log ${short(from[key])}..${short(to[key])}  # in ${what}`);
  return element("div", {},
    element("table", { className: "range" }, line(before, from), line(after, to)),
    logs.length && element("pre", {}, logs.join("\n")));
}

function drawEvidence(label, { night, error, traceback, borrowed, rerun, job }) {
  const title = `${borrowed ? "Another test with this error" : "The failure"}, on ${nightText(label.nights[night])}`;
  return element("div", {},
    element("h4", {}, title, job && " · ", job && link(job, "job")),
    element("pre", { className: "traceback" }, label.tracebacks[traceback] ?? (error || "The report has no message.")),
    rerun && element("h4", {}, "To run it again"),
    rerun && element("pre", { className: "rerun" }, rerun));
}

function drawStory(result) {
  const { label, detail, test } = result;
  const [, , lastQuick, firstSlow] = detail.slower || [];
  return element("div", { className: "story" },
    element("h3", {}, coloured(STATE_COLOURS[result.state]), `${label.name}: ${verdictOf(result)}`),
    factList([
      ["last run", nightText(label.nights[result.lastRun])],
      ["took", `${result.seconds} s`],
      ["failed", detail.flakes && `${number(detail.flakes)} of ${counted(detail.executions, "run")}`],
      ["a gap since", result.gap && nightText(label.nights[result.gap.since])],
      ["was", detail.renamed_from && `${detail.renamed_from}, until ${nightText(label.nights[detail.renamed])}`],
      ["is now", detail.renamed_to],
      ["owner", detail.owner], ["assignee", detail.assignee], ["category", detail.category],
      ["issue", detail.issue && link(detail.issue)],
    ]),
    detail.note && element("p", {}, ...withLinks(detail.note)),
    result.state === SKIPPED && detail.message && element("p", {}, ...withLinks(detail.message)),
    result.firstBad >= 0 && drawRange(label, result.lastGood, result.firstBad),
    detail.slower && drawRange(label, lastQuick, firstSlow, ["last quick", "first slow"]),
    label.evidence[test] && drawEvidence(label, label.evidence[test]));
}

function setUpTests() {
  const options = (node, first, names) => {
    node.append(new Option(first, ""), ...[...names].sort().map((name) => new Option(name)));
    node.hidden = node.length < 3;
  };
  const happened = (key) => labels.some((label) => label.changes[key.slice("week-".length)].length);
  for (const [key, [text]] of Object.entries(SHOWN)) {
    if (!key.startsWith("week-") || happened(key)) filters.show.append(new Option(text, key));
  }
  filters.show.value = rows[0]?.weight >= 3e10 ? "attention" : "all";
  filters.side.append(new Option("any platform", ""), ...labels.map((label) => new Option(label.name, label.at)));
  filters.side.hidden = labels.length < 2;
  options(filters.area, "all areas", new Set(data.scopes.map((scope) => scope[2])));
  const accounts = labels.flatMap((label) => [...label.details, ...(label.trend?.accounts ?? [])]);
  options(filters.owner, "all owners", new Set(accounts.map((detail) => detail.owner ?? NOBODY)));
  byId("table").tHead.rows[0].append(...["test", ...labels.map((label) => label.name)].map((name) => element("th", {}, name)));
  byId("table").classList.toggle("alone", labels.length === 1);
  const used = Object.entries(LETTERS).filter(([letter]) => labels.some((label) => label.strips.some((strip) => strip.includes(letter))));
  byId("key").append(
    element("span", {}, "A mark for each recent run, the newest on the right:"),
    ...used.map(([, kind]) => element("span", {}, coloured(kind), kind === "flaky" ? "passed on a retry" : kind)),
    element("span", {}, element("i", { className: "empty" }), "not in the run"));
  byId("filters").addEventListener("input", filter);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("more").addEventListener("click", drawMore);
  filter();
}
