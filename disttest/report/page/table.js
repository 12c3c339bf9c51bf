// The table of tests. All rows are filtered and counted, but only a page of them is drawn at a time.
// A row with a mark for each recent run takes longer to draw.
const PAGE = sides[0].runs.length ? 50 : 100;
const body = byId("table").tBodies[0];
// For each key that can be opened, a function that draws its details.
const openers = new Map(Object.entries(data.openers).map(([key, blocks]) => [key, () => drawBlocks(blocks)]));
let hits = [];
let drawnRows = 0;

function setUpTable() {
  const heading = (side) => element("th", {}, side.label, side.is_reference && " (reference)");
  byId("table").tHead.rows[0].append(...sides.map(heading));

  const used = [...new Set(candidates.flatMap((side) => side.cells))].map((at) => cells[at]);
  const words = new Set(used.flatMap((cell) => [cell.status, ...cell.tags]));
  const options = [...data.offeredLists, ...[...words].sort()].map((word) => new Option(word, word));
  fill(byId("show"), new Option("all tests", "all"), new Option(data.problems), options);
  const anySide = new Option(candidates.length < sides.length ? "any candidate" : "any platform", "");
  fill(byId("side"), anySide, candidates.map((side) => new Option(side.label, side.label)));
  byId("side").hidden = candidates.length < 2;

  const letters = Object.entries(data.letters)
    .filter(([letter]) => cells.some((cell) => cell.recent?.includes(letter)))
    .map(([, status]) => element("span", {}, coloured(status), status));
  fill(byId("letters"), letters.length && ["Recent runs, the newest on the right:", letters]);
}

function filterTable(view) {
  const found = findHits(view);
  hits = found.hits;
  drawnRows = 0;
  fill(body);
  fill(byId("found"), `${number(hits.length)} of ${counted(rows.length, "test")}`);
  fill(byId("facets"), data.filters.map((facet) => drawFacet(facet, hits, view)));

  const drawChosen = (facet) => viewButton(`not ${facet}`, { [facet]: null },
    { class: "tag", title: "Remove this filter" }, `${facet}: ${view.get(facet) || "none"} ×`);
  fill(byId("chosen"), data.filters.filter((facet) => view.has(facet)).map(drawChosen));

  const noFilters = Object.fromEntries(["side", ...data.filters].map((name) => [name, null]));
  const unfilter = viewButton("unfilter", { ...noFilters, show: "all" }, {}, "Remove the filters");
  const hint = `The filters hide ${counted(found.hidden, "test")} that the search finds. `;
  fill(byId("hint"), found.hidden ? [hint, unfilter] : !hits.length && "No test fits these filters.");
}

function drawRowsUpTo(count) {
  const wanted = Math.min(count, hits.length);
  if (wanted < drawnRows) {
    fill(body);
    drawnRows = 0;
  }
  for (; drawnRows < wanted; drawnRows++) body.append(drawRow(hits[drawnRows]));
  byId("more").hidden = wanted === hits.length;
}

function drawRow({ row, fitting: [worst] }) {
  // The test's own name stands out from its file and classes. Its parameters may hold `::` too.
  const [, place, name] = row.id.match(/^((?:[^[]*::)?)(.*)$/s);
  const steps = place.split(/(?<=::|\/)/).map((step) => [step, element("wbr", {})]);
  const id = element("code", { class: "id" }, element("span", {}, steps), name);
  const canOpen = sides.some((side) => hasDetails(cellOf(row, side)));
  if (canOpen) openers.set(row.id, () => drawTestDetails(row));

  // A reason stands for all errors that are alike, so a message of one line is more exact.
  const own = worst.message.includes("\n") ? worst.reason || worst.message : worst.message;
  const message = own || sides.map((side) => cellOf(row, side).message).find(Boolean);
  const drawTag = (tag) =>
    element("span", { class: data.urgentTags.includes(tag) ? "tag urgent" : "tag" }, tag);
  const fields = [...worst.fields]
    .filter(([field, text]) => data.filters.includes(field) || text.match(WEB_ADDRESS)?.[0] === text)
    .map(([field, text]) => element("span", {}, `${field} `, element("b", {}, withLinks(text))));
  return element("tr", { tabindex: -1 },
    element("td", {},
      canOpen ? element("button", { class: "opener", "data-key": row.id }, id) : id,
      message && element("div", { class: "message" }, withLinks(message)),
      element("p", { class: "tags note" }, worst.tags.map(drawTag), fields)),
    sides.map((side) => drawCell(cellOf(row, side), side)));
}

function drawCell({ status, remark, recent }, side) {
  const drawMark = (letter, at) => {
    const kind = data.letters[letter];
    return element("span", { "data-kind": kind, title: `${side.runs[at]}: ${kind}` });
  };
  // On a narrow page the style sheet shows the label here, in place of the table's head.
  return element("td", { "data-label": sides.length > 1 && side.label },
    element("span", { class: "status" }, coloured(status), status),
    recent && element("div", { class: "strip" }, [...recent].map(drawMark)),
    remark && element("div", { class: "remark" }, remark));
}

// Opens what has one of these keys, and closes the rest. The style sheet folds whatever has no details.
function showOpen(keys) {
  for (const button of document.querySelectorAll("[data-key]")) {
    const isOpen = keys.includes(button.dataset.key);
    const wasOpen = button.ariaExpanded === "true";
    button.ariaExpanded = String(isOpen);
    const line = button.closest("tr");
    if (!line || isOpen === wasOpen) continue;
    if (isOpen) {
      const details = element("td", { colspan: line.cells.length }, openers.get(button.dataset.key)());
      line.after(element("tr", { class: `details ${line.className}` }, details));
    } else {
      line.nextSibling.remove();
    }
  }
}
