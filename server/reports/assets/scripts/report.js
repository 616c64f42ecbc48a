// The whole report. Drawing it again keeps what the reader has chosen or unfolded.

const PARTS = [
  ...[drawHeading, drawNotices, drawTiles, drawShares, drawFlags, drawIntervals],
  ...[drawCurve, drawGains, drawByRound, drawByClass, drawClient, drawFooter],
];

const darkScheme = matchMedia("screen and (prefers-color-scheme: dark)");

function drawReport(report) {
  showIf("#report", true);
  for (const draw of PARTS) draw(report);
  darkScheme.onchange = () => drawReport(report); // a canvas keeps the colours that it was drawn in
}
