// The view lives in the address alone, as in `#show=failed&owner=ana&open=ID`. Every control changes the
// address, and the page is drawn from the address, so reloading, sharing and Back need nothing more.
const CHART_CONTROLS = data.chart ? ["plot", "days"] : [];
const TABLE_CONTROLS = ["search", "show", "side"];
const FILTERS = [...TABLE_CONTROLS, ...data.filters];
const FIRST_SHOWN = cells.some((cell) => cell.is_problem) ? data.problems : "all";
const address = () => new URLSearchParams(location.hash.slice(1));
let drawnView = new URLSearchParams();

function draw() {
  const view = address();
  for (const name of [...TABLE_CONTROLS, ...CHART_CONTROLS]) {
    if (!view.get(name)) view.set(name, name === "show" ? FIRST_SHOWN : "");
    setControl(byId(name), view.get(name));
  }
  const hasChanged = (name) => view.get(name) !== drawnView.get(name);
  const focused = document.activeElement;
  if (CHART_CONTROLS.some(hasChanged)) drawChart(view);
  if (FILTERS.some(hasChanged)) filterTable(view);
  drawRowsUpTo(Math.max(PAGE, parseInt(view.get("rows")) || 0));
  showOpen(view.getAll("open"));
  if (!focused.isConnected) (byId(focused.id) ?? byId("tests")).focus({ preventScroll: true });
  drawnView = view;
}

// A menu gains an option for whatever the address asks, so that it never disagrees with the table.
function setControl(control, value) {
  if (control.value !== value) control.value = value;
  if (control.selectedIndex === -1) {
    control.append(new Option(value, value, false, true));
    control.hidden = false;
  }
}

// Typing one search is one step for Back, however many keys it takes.
function go(view, isTyping = false) {
  if (isTyping && history.state?.isTyping) history.replaceState({ isTyping }, "", `#${view}`);
  else history.pushState({ isTyping }, "", `#${view}`);
  draw();
}

// A value of null removes its name from the address.
function changeView(changes) {
  const view = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) view.delete(name);
    else view.set(name, value);
  }
  const isFilter = FILTERS.some((name) => name in changes);
  if (isFilter) view.delete("rows");
  go(view, "search" in changes);
  if (isFilter) revealTests();
}

function toggle(key) {
  const view = address();
  const open = view.getAll("open");
  view.delete("open");
  for (const each of open.includes(key) ? open.filter((other) => other !== key) : [...open, key]) {
    view.append("open", each);
  }
  go(view);
}

// Scrolls to the first rows, unless they are in view, but never away from the keyboard's focus.
function revealTests() {
  const { top } = byId("tests").getBoundingClientRect();
  if (top < 0 || top > innerHeight - 240) byId("tests").scrollIntoView();
  document.querySelector(".choice:focus-visible")?.scrollIntoView({ block: "nearest" });
}

function onClick(event) {
  const opener = event.target.closest("[data-key]");
  if (opener) toggle(opener.dataset.key);
  const count = event.target.closest("a[href^='#']");
  if (count && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(count.hash.slice(1));
    byId("tests").focus({ preventScroll: true });
    revealTests();
  }
}

function showMore() {
  const last = body.lastChild;
  changeView({ rows: drawnRows + PAGE });
  last.nextSibling.focus();
}

// The slash key leads back to the filters from anywhere.
function onKey(event) {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("search").focus();
}

setUpTable();
if (data.chart) setUpChart();
for (const fact of document.querySelectorAll("dd")) fill(fact, withLinks(fact.textContent));
for (const name of [...TABLE_CONTROLS, ...CHART_CONTROLS]) {
  byId(name).addEventListener("input", (event) => changeView({ [name]: event.target.value || null }));
}
byId("more").addEventListener("click", showMore);
byId("skip").addEventListener("click", () => byId("search").focus());
addEventListener("click", onClick);
addEventListener("keydown", onKey);
addEventListener("popstate", draw);
draw();
// A shared address starts at what it was shared for. After a reload the browser restores the position.
const opened = document.querySelector(".opener[aria-expanded='true']");
if (opened) opened.scrollIntoView();
else if (FILTERS.some((name) => address().has(name))) revealTests();
