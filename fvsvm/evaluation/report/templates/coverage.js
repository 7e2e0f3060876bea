// Shows what a threshold on the probability would do, and puts it into the command.
function showThreshold({ target }) {
  if (!target.validity.valid) return;
  const threshold = Number(target.value);
  const row = data.thresholds[Math.round(threshold * (data.thresholds.length - 1))];
  const [answers, coverage, accuracy, low, high] = row;
  for (const input of all("#coverage input")) {
    if (input !== target) input.value = threshold;
  }
  $("#coverage var").textContent = threshold;
  $("#covered").replaceChildren(percent(coverage), make("small", {}, `${counted(answers)} given`));
  const interval = make("small", {}, low === null ? "" : range(low, high));
  $("#accurate").replaceChildren(accuracy === null ? "–" : percent(accuracy), interval);
}

$("#coverage").oninput = showThreshold;
showThreshold({ target: $("#threshold") });
