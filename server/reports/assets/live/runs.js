// The list of runs. The chosen one is in the address; with none chosen, the page follows the latest.

function chosenRun(runs) {
  return runs.find((run) => location.hash === `#run-${run.id}`) ?? runs.at(-1);
}

function runState({ finished, pruned }) {
  return finished ? badge(pruned ? "finished, pruned" : "finished", "good") : badge("unfinished");
}

const RUN_COLUMNS = [
  { title: "Run", cell: (run) => nameButton(run.name, () => (location.hash = `run-${run.id}`)) },
  { title: "Task", cell: (run) => run.task, className: "wide-only" },
  {
    title: "Started",
    cell: (run) => new Date(run.started_at).toLocaleString(),
    className: "wide-only",
  },
  { title: "Clients", cell: (run) => whole(run.clients), className: "figure wide-only" },
  { title: "Rounds", cell: (run) => `${run.rounds} of ${run.planned_rounds}`, className: "figure" },
  {
    title: "Score",
    cell: (run) => `${run.metric} ${decimal(run.score)}`,
    className: "figure wide-only",
  },
  { title: "State", cell: runState },
];

const drawRuns = whenChanged((runs, chosen) => {
  const any = showIf("#runs", chosen);
  showIf("#terms", any);
  showIf("#waiting", !any);
  find("#runs summary").textContent = `${counted(runs.length, "run")} in this ledger`;
  const latestFirst = runs.toReversed();
  const table = find("#runs table");
  fillTable(table, RUN_COLUMNS, latestFirst);
  latestFirst.forEach((run, i) => (table.tBodies[0].rows[i].ariaCurrent = run.id === chosen.id));
});
