// Who gets what, and the flags that bear on it.

const FOLDED_FINDINGS = 4;
const BASES = {
  midpoint: "It follows the midpoint of its interval, less what the model knew at the start.",
  gain: "It follows its gain, which is its part of the model's progress.",
};

function ranked({ clients }) {
  return clients.toSorted((a, b) => b.share - a.share || b.midpoint - a.midpoint);
}

const flagBadge = (flag) => badge(FLAGS[flag].label);
const clientButton = (report, { name }) => nameButton(name, () => openClient(report, name));

function shareBar(share, largest) {
  const track = withPart(element("span", { className: "track wide-only" }), share / largest);
  return element("div", { className: "share" }, element("b", {}, percent(share)), track);
}

function shareColumns(report) {
  const some = (key) => report.clients.some((client) => client[key] !== null);
  const largest = Math.max(...report.clients.map((client) => client.share));
  const detail = (title, cell) => ({ title, cell, className: "figure wide-only" });
  return [
    { title: "Client", cell: (client) => clientButton(report, client) },
    { title: "Share", cell: (client) => shareBar(client.share, largest), className: "roomy" },
    some("amount") && { title: "Amount", cell: ({ amount }) => money(amount), className: "figure" },
    report.clients.some(({ flags }) => flags.length) && {
      title: "Flags",
      cell: ({ flags }) => element("div", { className: "badges" }, flags.map(flagBadge)),
    },
    detail("IntFedSV interval", ({ lower, upper }) => span(lower, upper)),
    detail("Midpoint", ({ midpoint, error }) => within(midpoint, error)),
    some("gain") && detail("Gain", (client) => within(client.gain, client.gain_error)),
    some("epsilon") && detail("Privacy ε", ({ epsilon }) => epsilon !== null && money(epsilon)),
  ].filter(Boolean);
}

function drawShares(report) {
  if (!showIf("#shares", hasValues(report))) return;
  const from = report.shares_from;
  const fromZero = from === "midpoint" && report.initial_utility === null;
  find("#basis").textContent = fromZero ? "It follows the midpoint of its interval." : BASES[from];
  const clients = folded("#shares", ranked(report), "clients", () => drawShares(report));
  fillTable(find("#shares table"), shareColumns(report), clients);
}

function findingsOf({ name, evidence, note }) {
  const item = (...children) => element("li", {}, element("b", {}, name), " ", children);
  const flagged = evidence.map(({ flag, rounds, sentence }) => {
    const when = rounds.length
      ? `${rounds.length > 1 ? "Rounds" : "Round"} ${ranges(rounds)}. `
      : "";
    const effect = paragraph("muted", when, FLAGS[flag].effect);
    return item(flagBadge(flag), paragraph("", sentence), effect);
  });
  return note ? [...flagged, item(paragraph("", note))] : flagged;
}

function drawFlags(report) {
  const all = report.clients.flatMap(findingsOf);
  const started = hasValues(report) || report.rounds.length > 0;
  if (!showIf("#flags", started && all.length)) return;
  const shown = folded("#flags", all, "findings", () => drawFlags(report), FOLDED_FINDINGS);
  fill(find("#flags ul"), shown);
}
