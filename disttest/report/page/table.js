// Filters and counts every row, but draws one page of them.
const PAGE = 200;
const FACET_ROWS = 7;
const ORDER = ["failed", "xpassed", "not run", "missing", "flaky", "skipped", "xfailed"];
const FIRST_TAGS = data.problems === "gaps" ? ["regressed", "changed"] : ["new"];
const LAST_TAGS = ["hardware", "explained", "never applies", "tolerated", "already broken", "known flaky"];
const [search, show, side] = ["search", "show", "side"].map(byId);
const body = byId("table").tBodies[0];
const cells = data.cells.map((given) => {
  const cell = { tags: [], message: "", ...given };
  const has = (tags) => cell.tags.some((tag) => tags.includes(tag));
  const place = ORDER.includes(cell.status) ? ORDER.indexOf(cell.status) : ORDER.length;
  cell.order = 3 * place + (has(FIRST_TAGS) ? 0 : has(LAST_TAGS) ? 2 : 1);
  const texts = [cell.message, cell.issue, cell.owner, cell.assignee, cell.category, cell.note];
  cell.text = texts.join("\n").toLowerCase();
  return cell;
});
const ids = data.rows.map((row) => row[1].toLowerCase());
// In a comparison the last column is the reference, where `failed` and `skipped` are no gaps.
const candidates = data.columns.length > 1 ? data.columns.slice(0, -1) : data.columns;
const hasOwners = cells.some((cell) => cell.owner);
const FACETS = {
  reason: (cell) => cell.reason,
  owner: (cell) => cell.owner ?? (hasOwners && data.problems === "gaps" && cell.is_problem ? "no owner" : ""),
  assignee: (cell) => cell.assignee,
  category: (cell) => cell.category,
  file: (cell, row) => data.files[row[0]],
};
const chosen = new Map();
const unfolded = new Set();
let matching = [];
let drawn = 0;

// A hit is a row with those of its cells that fit the filters, the worst first.
function findHits() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = show.value;
  const columns = side.value === "" ? [...candidates.keys()] : [Number(side.value)];
  const fits = cells.map((cell) =>
    wanted === "" || (wanted === data.problems ? cell.is_problem : [cell.status, ...cell.tags].includes(wanted)));
  const mentions = words.map((word) => cells.map((cell) => cell.text.includes(word)));
  const facets = [...chosen];
  const hits = [];
  data.rows.forEach((row, at) => {
    const own = row[2];
    if (!words.every((word, n) => ids[at].includes(word) || own.some((cell) => mentions[n][cell]))) return;
    const isWhole = cells[own.at(-1)].tags.includes(wanted);
    const fitting = columns.filter((column) => isWhole || fits[own[column]]).map((column) => cells[own[column]])
      .filter((cell) => facets.every(([facet, value]) => FACETS[facet](cell, row) === value));
    if (fitting.length) hits.push({ row, fitting: fitting.sort((a, b) => a.order - b.order) });
  });
  return hits.sort((a, b) => a.fitting[0].order - b.fitting[0].order);
}

function filter() {
  matching = findHits();
  body.replaceChildren();
  drawn = 0;
  byId("found").value = `${number(matching.length)} of ${number(data.rows.length)} tests`;
  byId("nothing").hidden = matching.length > 0;
  byId("chosen").replaceChildren(...[...chosen].map(([facet, value]) =>
    button({ className: "tag", title: "Remove this filter" }, () => choose(facet, value), `${facet}: ${value}`)));
  drawMore();
  drawFacets();
}

function choose(facet, value) {
  if (chosen.get(facet) === value) chosen.delete(facet);
  else chosen.set(facet, value);
  filter();
  if (byId("tests").getBoundingClientRect().top < 0) byId("tests").scrollIntoView();
}

function button(properties, onClick, ...children) {
  const node = element("button", { type: "button", ...properties }, ...children);
  node.addEventListener("click", onClick);
  return node;
}

function drawMore() {
  body.append(...matching.slice(drawn, drawn + PAGE).map(drawRow));
  drawn += PAGE;
  byId("more").hidden = drawn >= matching.length;
}

function drawRow({ row, fitting: [worst] }) {
  const [, id, own, details] = row;
  const cut = id.split("[")[0].lastIndexOf("::") + 2;
  const [place, last] = cut > 1 ? [id.slice(0, cut), id.slice(cut)] : ["", id];
  const name = element("code", { className: "id" }, element("span", {}, place), element("wbr", {}), last);
  const toggle = () => {
    const opening = opener.ariaExpanded === "false";
    opener.ariaExpanded = String(opening);
    if (opening) line.after(drawDetails(row, cells, details && worst.message.length < 100 && ownWords(worst)));
    else line.nextSibling.remove();
  };
  const opens = details || own.some((cell) => cells[cell].message);
  const opener = opens && button({ className: "opener", ariaExpanded: "false" }, toggle, name);
  const said = worst.reason || worst.message || cells[own.at(-1)].message;
  const tags = [...new Set([...worst.tags, ...cells[own.at(-1)].tags])];
  const about = [
    ...tags.map((tag) => element("span", { className: FIRST_TAGS.includes(tag) ? "tag loud" : "tag" }, tag)),
    ...["owner", "assignee"].filter((role) => worst[role])
      .map((role) => element("span", {}, `${role} `, element("b", {}, worst[role]))),
    ...(worst.issue ? [element("span", {}, link(worst.issue))] : []),
  ];
  const line = element("tr", {},
    element("td", {}, opener || name,
      said && element("div", { className: "message" }, ...withLinks(ownWords(worst) || said)),
      about.length && element("div", { className: "about" }, ...about)),
    ...own.map((cell) => element("td", { className: "status" }, coloured(cells[cell].status), cells[cell].status)));
  return line;
}

// A reason stands for all errors that are alike, so a message of one line is more exact.
function ownWords(cell) {
  return cell.message.includes("\n") ? "" : cell.message;
}

function drawFacets() {
  const facets = Object.keys(FACETS).map(drawFacet).filter(Boolean);
  byId("facets").replaceChildren(...facets);
  byId("facets").hidden = !facets.length;
}

function groupsOf(facet) {
  const groups = new Map();
  for (const { row, fitting } of matching) {
    const seen = [];
    for (const cell of fitting) {
      const value = FACETS[facet](cell, row);
      if (!value || seen.includes(value)) continue;
      seen.push(value);
      if (!groups.has(value)) groups.set(value, { value, total: 0, counts: new Map(), first: cell });
      const group = groups.get(value);
      group.total += 1;
      group.counts.set(cell.status, (group.counts.get(cell.status) ?? 0) + 1);
    }
  }
  const failsFirst = (group) => (facet === "reason" && group.first.status === "failed" ? 0 : 1);
  return [...groups.values()].sort((a, b) => failsFirst(a) - failsFirst(b) || b.total - a.total);
}

function drawFacet(facet) {
  const groups = groupsOf(facet);
  if (!groups.length) return null;
  const widest = groups.reduce((most, group) => Math.max(most, group.total), 0);
  const shown = groups.slice(0, unfolded.has(facet) ? PAGE : FACET_ROWS);
  const rest = groups.length - shown.length;
  const unfold = () => (unfolded.add(facet), drawFacets());
  const more = unfolded.has(facet)
    ? element("p", { className: "note" }, `and ${number(rest)} more, which a search finds`)
    : button({ className: "unfold" }, unfold, `${number(rest)} more`);
  return element("div", { className: `facet ${facet}s` },
    element("h3", {}, `By ${facet}`), ...shown.map((group) => drawGroup(facet, group, widest)), rest && more);
}

function drawGroup(facet, { value, total, counts, first }, widest) {
  const bar = element("span", { className: "bar" }, ...[...counts].map(([status, count]) => {
    const part = coloured(status, element("span", { title: `${number(count)} ${status}` }));
    part.style.flexGrow = count;
    return part;
  }));
  bar.style.width = `${(100 * total) / widest}%`;
  const pressed = String(chosen.get(facet) === value);
  return element("div", { className: "group" },
    button({ title: value, ariaPressed: pressed }, () => choose(facet, value),
      element("span", { className: "label" }, element("bdi", {}, value)), element("b", {}, number(total)), bar),
    facet === "reason" && first.issue && element("small", {}, link(first.issue)));
}

function setUp() {
  byId("table").tHead.rows[0].append(...["test", ...data.columns].map((name) => element("th", {}, name)));
  const kinds = new Set(cells.flatMap((cell) => cell.tags));
  for (const [, , own] of data.rows) {
    for (const column of candidates.keys()) kinds.add(cells[own[column]].status);
  }
  show.append(new Option("all tests", ""), new Option(`all ${data.problems}`, data.problems));
  for (const kind of [...kinds].sort()) show.append(new Option(kind));
  show.value = cells.some((cell) => cell.is_problem) ? data.problems : "";
  side.append(new Option("any candidate", ""), ...candidates.map((name, at) => new Option(name, at)));
  side.hidden = candidates.length < 2;

  byId("filters").addEventListener("input", filter);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("more").addEventListener("click", drawMore);
  for (const count of document.querySelectorAll("button[data-show]")) {
    count.addEventListener("click", () => {
      search.value = "";
      chosen.clear();
      side.value = count.dataset.side;
      show.value = count.dataset.show;
      filter();
      if (byId("tests").getBoundingClientRect().top > innerHeight - 200) byId("tests").scrollIntoView();
    });
  }
  filter();
}

setUp();
