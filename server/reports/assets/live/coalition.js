// The coalition look-up.

const chosenMembers = () =>
  [...document.querySelectorAll("#members :checked")].map((box) => box.value);

const drawMembers = whenChanged((names) => {
  const chosen = chosenMembers().filter((name) => names.includes(name));
  const box = (value, index) => {
    const checked = chosen.length ? chosen.includes(value) : index === 0;
    return element("label", {}, element("input", { type: "checkbox", value, checked }), " ", value);
  };
  fill(find("#members"), names.map(box));
});

function coalitionSentence({ clients, lower, upper }) {
  if (lower === null) return "This coalition has not been evaluated in the valued rounds.";
  const whose = clients.length ? "this coalition's utility" : "the utility with no update at all";
  return `Over the valued rounds, ${whose} ran from ${span(lower, upper)}.`;
}

const drawCoalition = whenChanged((coalition) => {
  const { rounds } = coalition;
  const line = (label, key, tone, rest) =>
    series(
      "line",
      label,
      rounds.map((round) => round[key]),
      colour(tone),
      { pointRadius: 0, ...rest },
    );
  find("#coalition .sum").textContent = coalitionSentence(coalition);
  drawAlong(
    "#coalition",
    { across: "Round", up: "Utility" },
    rounds.map((round) => round.number),
    [
      line("This coalition", "utility", "accent", { pointRadius: rounds.length > 40 ? 2 : 4 }),
      line("All clients", "full", "ink", { borderWidth: 1.5 }),
      line("Before the round", "start", "neutral", { borderWidth: 1.5, borderDash: [4, 4] }),
    ],
  );
});
