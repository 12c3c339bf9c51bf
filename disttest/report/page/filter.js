// Which rows fit the view, and the filters by reason, owner and so on, each with its counts.
const FACET_ROWS = 7;
const FACET_LIMIT = 200;

const sides = data.sides.map((side) => ({ ...side, lists: new Map(Object.entries(side.lists)) }));
const candidates = sides.filter((side) => !side.is_reference);
const cells = data.cells.map((given) => {
  const cell = { tags: [], details: [], reason: "", message: given.reason ?? "", ...given };
  cell.fields = new Map(data.blocks[given.fields]?.[1]);
  cell.words = ["all", cell.status, ...cell.tags];
  cell.text = [cell.message, cell.reason, ...cell.fields.values()].join("\n").toLowerCase();
  return cell;
});
const rows = [];
for (const [start, names, end, fields] of data.groups) {
  for (const name of names) {
    rows.push({ id: (start && name ? `${start}::${name}` : start + name) + end, fields, at: rows.length });
  }
}
const cellOf = (row, side) => cells[side.cells[row.at]];

function valueOf(facet, row, cell) {
  return facet === "reason" ? cell.reason : (cell.fields.get(facet) ?? row.fields[facet] ?? "");
}

// A hit is a row with those of its cells that fit the view, the worst first.
// `hidden` counts the rows that the search finds and another filter rules out.
function findHits(view) {
  const words = view.get("search").toLowerCase().split(/\s+/).filter(Boolean);
  const show = view.get("show");
  const chosenSides = candidates.filter((side) => ["", side.label].includes(view.get("side")));
  const listed = chosenSides.map((side) => new Set(side.lists.get(show)));
  const facets = data.filters.filter((facet) => view.has(facet)).map((facet) => [facet, view.get(facet)]);
  const isShown = (cell) => (show === data.problems ? cell.is_problem : cell.words.includes(show));
  const mentions = (row, word) =>
    row.id.toLowerCase().includes(word) || sides.some((side) => cellOf(row, side).text.includes(word));

  const found = rows.filter((row) => words.every((word) => mentions(row, word)));
  const hits = [];
  for (const row of found) {
    const fitting = chosenSides
      .map((side) => cellOf(row, side))
      .filter((cell, at) => isShown(cell) || listed[at].has(row.at))
      .filter((cell) => facets.every(([facet, value]) => valueOf(facet, row, cell) === value));
    if (fitting.length) hits.push({ row, fitting: fitting.sort((a, b) => a.rank - b.rank) });
  }
  hits.sort((a, b) => a.fitting[0].rank - b.fitting[0].rank);
  return { hits, hidden: words.length ? found.length - hits.length : 0 };
}

// The values of a facet among the hits, the commonest first, and last the tests that have none.
function countValues(facet, hits) {
  const groups = new Map();
  for (const { row, fitting } of hits) {
    for (const cell of fitting) {
      const value = valueOf(facet, row, cell);
      if (!groups.has(value)) groups.set(value, { value, total: 0, statuses: new Map() });
      const group = groups.get(value);
      if (group.lastRow === row) continue;
      group.lastRow = row;
      group.total += 1;
      group.statuses.set(cell.status, (group.statuses.get(cell.status) ?? 0) + 1);
    }
  }
  return [...groups.values()].sort((a, b) => !a.value - !b.value || b.total - a.total);
}

function drawFacet(facet, hits, view) {
  const groups = countValues(facet, hits);
  if (!groups[0]?.value) return null;
  const widest = groups.reduce((most, group) => Math.max(most, group.total), 0);
  const choices = groups.slice(0, FACET_LIMIT).map(({ value, total, statuses }, at) => {
    const isChosen = view.get(facet) === value;
    const parts = [...statuses].map(([status, count]) =>
      element("span", { "data-kind": status, style: `flex-grow: ${count}` }));
    const attributes = { class: at < FACET_ROWS ? "choice" : "choice rest", "aria-pressed": `${isChosen}` };
    return viewButton(`${facet}=${value}`, { [facet]: isChosen ? null : value }, attributes,
      element("span", { class: "label" }, value || `no ${facet}`),
      element("b", {}, number(total)),
      element("span", { class: "bar", style: `width: ${(100 * total) / widest}%` }, parts));
  });
  const [folded, leftOut] = [choices.slice(FACET_ROWS).length, groups.length - choices.length];
  return element("div", { class: "facet", "data-facet": facet },
    element("h3", {}, `By ${facet}`),
    choices,
    leftOut && element("p", { class: "note rest" }, `A search finds the other ${number(leftOut)}.`),
    folded && element("button", { class: "unfold", "data-key": `by ${facet}` }, `${number(folded)} more`));
}
