// What frames the figures: the heading, how far they can be relied on, and the terms behind them.

const isFinal = (report) => !report.pending_rounds.length && (report.run?.finished ?? true);

// A table of intervals has no rounds, and yet has values.
const hasValues = (report) => report.valued_rounds.length > 0 || report.threshold === null;

function drawHeading(report) {
  const { run, clients, rounds, estimate } = report;
  const name = run?.name ?? "Utility table";
  document.title = `${name} · IntFedSV`;
  find("#title").textContent = name;
  const length = rounds.length > 0 && counted(rounds.length, "round");
  const parts = [run?.task, counted(clients.length, "client"), length];
  find("#subtitle").textContent = parts.filter(Boolean).join(" · ");
  fill(
    find("#badges"),
    run?.finished && badge("Finished", "good"),
    run?.finished === false && badge(`Unfinished: round ${rounds.length} of ${run.planned_rounds}`),
    report.pending_rounds.length > 0 && badge("Incomplete"),
    hasValues(report) && (estimate ? badge(`Estimated: ${estimate.mode}`) : badge("Exact", "good")),
  );
  const caveat = [estimate && "estimated", !isFinal(report) && "so far"].filter(Boolean).join(" ");
  for (const mark of document.querySelectorAll(".caveat")) mark.textContent = caveat;
}

function drawNotices(report) {
  const waiting = !hasValues(report) && "No round has been valued yet, so there are no shares.";
  const notices = [waiting, report.estimate?.sentence, ...report.notes].filter(Boolean);
  fill(
    find("#notices"),
    notices.map((text) => paragraph("notice", text)),
  );
}

function scoreTile({ run, rounds, initial_utility: initial }) {
  if (run) {
    const direction = run.higher_is_better ? "" : "; lower is better";
    const remark = `from ${decimal(run.initial_score)} at the start${direction}`;
    return fact(capitalised(run.metric), decimal(run.final_score), remark);
  }
  const remark = initial !== null && `from ${decimal(initial)} at the start`;
  return rounds.length > 0 && fact("Utility", decimal(rounds.at(-1).end), remark);
}

function drawTiles(report) {
  const { clients, rounds, valued_rounds: valued, pending_rounds: pending, budget } = report;
  const flagged = clients.filter((client) => client.flags.length);
  const paid = clients.filter((client) => client.amount > 0);
  const which = pending.length
    ? `not yet evaluated: ${ranges(pending)}`
    : valued.length > 0 && `${valued.length > 1 ? "rounds" : "round"} ${ranges(valued)}`;
  const names = flagged.map((client) => client.name).join(", ") || "no conduct that needs a look";
  fill(
    find("#tiles"),
    scoreTile(report),
    rounds.length > 0 &&
      fact("Valued rounds", `${valued.length} of ${rounds.length}`, which && shortened(which, 60)),
    report.run &&
      fact("Flagged clients", `${flagged.length} of ${clients.length}`, shortened(names, 40)),
    budget !== null && fact("Budget", money(budget), `paid to ${counted(paid.length, "client")}`),
  );
}

function drawFooter({ run, discount, threshold, estimate }) {
  const sentences = [
    `Discount ${discount}: at 1 a client is valued by what it adds to the others, and at 0 all get the same.`,
    threshold !== null &&
      `Threshold ${threshold}: a round is valued if the model's utility moved by more than this.`,
    "A utility is a model's score on the validation data" +
      (run?.higher_is_better === false
        ? `: here, the part of the initial ${run.metric} removed.`
        : "."),
    estimate && `The estimates rest on ${counted(estimate.coalitions, "coalition")} a round.`,
    estimate?.utility_error &&
      `Their utilities are within ${estimate.utility_error.toPrecision(2)}.`,
  ];
  find("#terms-used").textContent = sentences.filter(Boolean).join(" ");
  if (!showIf("#digests", run)) return;
  fill(
    find("#digests dl"),
    fact("Chain head: the settings and all updates", run.chain_head),
    fact("Seal: those and the scores used", run.seal),
  );
}
