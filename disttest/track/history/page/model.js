// The data, unpacked: `labels`, and `rows` with one test each, under the reference's spelling.
const NOBODY = "(no owner)";
const DAY = 86400;
const labels = data.labels;
const candidates = labels.filter((label) => label.trend);
const [BROKEN, FLAKY, SKIPPED, PASSING, GONE] = data.states.keys();
const STATE_COLOURS = ["failed", "flaky", "skipped", "passed", "absent"];

const tests = data.scopes.flatMap(([start, end, area, names]) =>
  names.map((name) => ({ id: (name ? start + name : start.slice(0, -2)) + end, area })));

for (const [at, label] of labels.entries()) {
  label.at = at;
  label.results = [];
  const [standings, details, strips, seconds] = label.cells;
  let cell = 0;
  for (const [first, last] of label.tests) {
    for (let test = first; test <= last; test++, cell++) {
      const [state, outcome, since, lastGood, firstBad, lastRun] = label.standings[standings[cell]];
      label.results[test] = {
        label, test, state, outcome, since, lastGood, firstBad, lastRun,
        detail: label.details[details[cell]],
        strip: label.strips[strips[cell]],
        seconds: label.seconds[seconds[cell]],
      };
    }
  }
  for (const [test, status, since, account] of label.trend?.gaps ?? []) {
    const detail = label.trend.accounts[account];
    const result = (label.results[test] ??= { label, test, detail, strip: "" });
    result.gap = { status, since: label.trend.points[since].night, never: detail.never_applies };
  }
  for (const [kind, changed] of Object.entries(label.changes)) {
    for (const test of changed) if (label.results[test]) (label.results[test].changes ??= []).push(kind);
  }
  label.spellings = new Map(label.trend?.spellings);
  label.respelled = new Set(label.spellings.values());
}

function resultOn(label, test) {
  if (label.spellings.has(test)) return label.results[label.spellings.get(test)];
  return label.respelled.has(test) ? undefined : label.results[test];
}

// The worst first, and among equals the newest.
function weight(result) {
  if (!result) return 0;
  const rank = result.state <= FLAKY ? 5 - result.state : result.detail.slower ? 3 : result.gap ? 2 : result.state === PASSING ? 0 : 1;
  return rank && rank * 1e10 + (result.label.nights[result.since]?.time ?? 0);
}

const rows = tests
  .map(({ id, area }, test) => {
    const results = labels.map((label) => resultOn(label, test));
    return { id, area, results, weight: Math.max(...results.map(weight)) };
  })
  .filter((row) => row.results.some(Boolean))
  .sort((a, b) => b.weight - a.weight);

const ownerOf = (result) => result.detail.owner ?? NOBODY;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const short = (commit) => (/^\w{40,}$/.test(commit) ? commit.slice(0, 10) : commit);
const isOrdinary = (point) => point.complete && !point.dip;
const parityOf = (share) => (share?.[1] ? (100 * share[0]) / share[1] : null);

// Never rounded up to 100, or down to 0.
function percentage(value) {
  if (value === null) return "–";
  return `${(value > 0 && value < 100 ? Math.min(Math.max(value, 0.1), 99.9) : value).toFixed(1)}%`;
}

function difference(now, before) {
  if (now === null || before === null) return "";
  const change = now - before;
  if (Math.abs(change) < 0.005) return "no change";
  return `${change > 0 ? "▲ +" : "▼ −"}${Math.abs(change).toFixed(Math.abs(change) < 0.1 ? 2 : 1)}`;
}

// The last ordinary point that is at least so much older than the last.
function pointBefore(label, days) {
  const day = (point) => Math.floor(label.nights[point.night].time / DAY);
  const points = label.trend.points;
  return points.findLast((point) => isOrdinary(point) && day(points.at(-1)) - day(point) >= days);
}

function nightText(night) {
  return [night.date, night.commit && short(night.commit), night.dirty && "with edits"].filter(Boolean).join(" ");
}
