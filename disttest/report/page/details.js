// What a row opens to: for each side its message, people, rerun command, job, attempts and ranks.
// `shown` is the message that the row itself has in full.
function drawDetails([, , own, details = []], cells, shown) {
  const sides = own.map((cell, column) => drawSide(data.columns[column], cells[cell], details[column], shown));
  return element("tr", { className: "details" }, element("td", { colSpan: own.length + 1 }, ...sides));
}

function drawSide(name, cell, details, shown) {
  if (!cell.message && !details) return null;
  const facts = Object.entries({
    owner: cell.owner, assignee: cell.assignee, category: cell.category, "skiplist entry": cell.entry,
    "skipped at": cell.place, issue: cell.issue && link(cell.issue), job: details?.job && link(details.job),
  }).filter(([, value]) => value);
  const attempts = details?.attempts ?? [];
  const isRepeated = cell.message === shown || attempts.some((attempt) => attempt.text.includes(cell.message));
  return element("div", { className: "side" },
    data.columns.length > 1 && element("h3", {}, coloured(cell.status), `${name}: ${[cell.status, ...cell.tags].join(", ")}`),
    cell.message && !isRepeated && element("p", { className: "said" }, ...withLinks(cell.message)),
    cell.note && element("p", { className: "said" }, element("b", {}, "Note: "), ...withLinks(cell.note)),
    facts.length && element("dl", { className: "facts" }, ...facts.map(([label, value]) =>
      element("div", {}, element("dt", {}, label), element("dd", {}, value)))),
    ...(details?.warnings ?? []).map((warning) => element("p", { className: "warning" }, warning)),
    details?.rerun && drawCommand(details.rerun),
    ...drawAttempts(attempts));
}

function drawCommand(command) {
  const code = element("code", {}, command);
  const copy = element("button", {}, "Copy");
  copy.addEventListener("click", () => {
    // Where the browser withholds the clipboard, the text is at least selected.
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).then(() => (copy.textContent = "Copied"), () => {});
  });
  return element("div", { className: "command" }, element("span", { className: "note" }, "rerun"), code, copy);
}

function drawAttempts(attempts) {
  const first = attempts.findIndex((attempt) => attempt.status !== "passed");
  return attempts.map(({ title, status, text, ranks }, at) =>
    folded([coloured(status), title], at === first, text && element("pre", {}, text), ...ranks.map(drawRank)));
}

function drawRank([name, status, log, output], at, ranks) {
  const title = [status ? `${name}: ${status}` : name, log && element("code", { className: "note" }, log)];
  return folded(title, ranks.length <= 2, output && element("pre", {}, output));
}

function folded(title, open, ...contents) {
  if (!contents.some(Boolean)) return element("p", { className: "unfolded" }, ...title);
  return element("details", { open }, element("summary", {}, ...title), ...contents);
}
