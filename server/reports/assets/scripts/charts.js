// Chart.js in the page's colours, in two shapes: a row for each client, and figures along an axis.

const ROW_HEIGHT = 32;
const TALLEST_CHART = 12000; // browsers refuse to paint a much larger canvas

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const signColour = (value) => colour(value < 0 ? "negative" : "accent");
const zeroLine = () => ({ color: ({ tick }) => colour(tick?.value === 0 ? "neutral" : "line") });
const axisTitle = (text) => ({ display: true, text });

function series(type, label, data, fillColour, rest = {}) {
  const colours = { backgroundColor: fillColour, borderColor: fillColour };
  const shape =
    type === "bar" ? { pointStyle: "rectRounded", borderRadius: 3 } : { borderWidth: 2 };
  return { type, label, data, ...colours, ...shape, ...rest };
}

const bars = (label, data, fillColour, thickness) =>
  series("bar", label, data, fillColour, {
    maxBarThickness: thickness,
    grouped: false,
    borderSkipped: false,
  });
const dots = (label, data, fillColour, rest) =>
  series("line", label, data, fillColour, { showLine: false, pointRadius: 4, ...rest });
const errorBars = (label, pairs) => {
  const spans = pairs.map(([value, error]) => (error ? [value - error, value + error] : null));
  const inLegend = { pointStyle: "line", borderWidth: 1 };
  return spans.some(Boolean) && { ...bars(label, spans, colour("ink"), 2), ...inLegend };
};

function tooltipLine({ dataset, raw }) {
  return `${dataset.label}: ${Array.isArray(raw) ? span(...raw) : decimal(raw)}`;
}

// Datasets that are false are left out. The first is drawn on top.
function drawChart(section, labels, datasets, { axis, scales, title }) {
  const canvas = find(`${section} canvas`);
  const shown = datasets.filter(Boolean);
  Chart.getChart(canvas)?.destroy();
  Chart.defaults.color = colour("muted");
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  new Chart(canvas, {
    type: "bar",
    data: { labels, datasets: shown },
    options: {
      locale: "en",
      animation: false,
      maintainAspectRatio: false,
      indexAxis: axis,
      interaction: { mode: "index", axis, intersect: false },
      scales,
      plugins: {
        legend: {
          display: shown.length > 1,
          position: "bottom",
          labels: { usePointStyle: true, boxHeight: 8 },
        },
        tooltip: {
          filter: ({ raw }) => raw !== null,
          callbacks: { label: tooltipLine, title: ([item]) => item && title(item.label) },
        },
      },
    },
  });
}

function drawRows(section, names, datasets) {
  const box = find(`${section} .chart`);
  box.style.height = `${Math.min(names.length * ROW_HEIGHT, TALLEST_CHART) + 76}px`;
  const callback = (index) => shortened(names[index], box.clientWidth < 420 ? 17 : 24);
  const scales = {
    x: { grid: zeroLine(), border: { display: false }, ticks: { maxRotation: 0 } },
    y: {
      grid: { display: false },
      border: { display: false },
      ticks: { callback, color: colour("ink") },
    },
  };
  drawChart(section, names, datasets, { axis: "y", scales, title: (name) => name });
}

function drawAlong(section, { across, up }, labels, datasets) {
  const hasBars = datasets.some((dataset) => dataset.type === "bar");
  const ticks = { maxRotation: 0, autoSkipPadding: 12 };
  const scales = {
    x: { title: axisTitle(across), grid: { display: false }, offset: hasBars, ticks },
    y: { title: axisTitle(up), grid: zeroLine(), border: { display: false }, beginAtZero: hasBars },
  };
  const title = (label) => `${across} ${label}`;
  drawChart(section, labels.map(String), datasets, { axis: "x", scales, title });
}
