// What a row opens to. There is a function here for each kind of block in details.py.
const BLOCKS = {
  Notice: (text) => element("p", { class: "warning" }, text),
  Printout: (text) => element("pre", {}, text),
  FactList: drawFacts,
  ShellCommand: drawCommand,
  Fold: drawFold,
};

function drawBlocks(numbers) {
  return numbers.map((at) => data.blocks[at]).map(([kind, ...parts]) => BLOCKS[kind](...parts));
}

function drawFacts(pairs) {
  const drawFact = ([name, text]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, withLinks(text)));
  return element("dl", { class: "facts" }, pairs.map(drawFact));
}

function drawCommand(title, text) {
  const code = element("code", {}, text);
  const copy = element("button", {}, "Copy");
  copy.addEventListener("click", () => {
    // Where the browser withholds the clipboard, the text is at least selected.
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(text).then(() => fill(copy, "Copied"), () => {});
  });
  return text && element("div", { class: "command" }, element("span", { class: "note" }, title), code, copy);
}

function drawFold(title, status, open, blocks) {
  const head = [status && coloured(status), title];
  if (!blocks.length) return element("p", { class: "empty-fold" }, head);
  return element("details", { open }, element("summary", {}, head), drawBlocks(blocks));
}

// One test on all the sides that have something to say of it, the worst first.
function drawTestDetails(row) {
  const told = sides.filter((side) => hasDetails(cellOf(row, side)));
  told.sort((a, b) => cellOf(row, a).rank - cellOf(row, b).rank);
  return told.map((side) => {
    const { status, tags, message, fields, details } = cellOf(row, side);
    const seconds = side.seconds[row.at];
    const title = `${side.label}: ${[status, ...tags].join(", ")}`;
    const blocks = drawBlocks(details);
    const isRepeated = blocks.some((block) => block.textContent?.includes(message));
    return element("div", { class: "side" },
      sides.length > 1 && element("h3", {}, coloured(status), title),
      message && !isRepeated && element("p", { class: "said" }, withLinks(message)),
      drawFacts(seconds ? [...fields, ["took", `${seconds} s`]] : [...fields]),
      blocks);
  });
}

const hasDetails = (cell) => cell.message || cell.fields.size || cell.details.length;
