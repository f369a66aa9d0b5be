// The live chart, made from the differences between one reading of the counters and the next.

import { $, count, html, show, sum, svg } from "./dom.js";

const OUTCOMES = ["allowed", "delayed", "queued", "rejected", "banned", "unavailable", "invalid"];
const SECONDS_SHOWN = 60;
const SECONDS_AVERAGED = 5;
const [WIDTH, HEIGHT] = [600, 100];

let previous = null;
/** Oldest first: the second, and the rate of each outcome during it. */
let samples = [];

export function noteTraffic(requests) {
  const now = performance.now() / 1000;
  if (previous && Math.round(now) === Math.round(previous.at)) return;
  const elapsed = now - previous?.at;
  const rates = OUTCOMES.map((outcome) => (requests[outcome] - previous?.requests[outcome]) / elapsed);
  // A counter falls when the gateway restarts, and a hidden tab takes no readings. Both leave a gap.
  if (elapsed < SECONDS_AVERAGED && rates.every((rate) => rate >= 0)) {
    for (let second = Math.round(previous.at) + 1; second <= Math.round(now); second++) samples.push({ second, rates });
  }
  previous = { at: now, requests };
  samples = samples.filter(({ second }) => age(second) < SECONDS_SHOWN);
}

const age = (second) => Math.round(previous.at) - second;

/** Requests a second of late, with any of these outcomes. */
export function recentRate(outcomes = OUTCOMES) {
  const recent = samples.filter(({ second }) => age(second) < SECONDS_AVERAGED);
  const rates = recent.flatMap(({ rates }) => outcomes.map((outcome) => rates[OUTCOMES.indexOf(outcome)]));
  return sum(rates) / (recent.length || 1);
}

export const rate = (number) => (number > 0 && number < 10 ? number.toFixed(1) : count(number));

/** A top for the scale that is round, and has a round half. */
function ceiling(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 10)));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= peak);
}

function column({ second, rates }, top) {
  const step = WIDTH / SECONDS_SHOWN;
  const blocks = [];
  const words = [];
  let y = HEIGHT;
  OUTCOMES.forEach((outcome, index) => {
    if (rates[index] === 0) return;
    const height = (HEIGHT * rates[index]) / top;
    y -= height;
    blocks.push(svg("rect", { class: outcome, x: WIDTH - (age(second) + 0.9) * step, y, width: 0.8 * step, height }));
    words.push(`${rate(rates[index])} ${outcome}`);
  });
  return svg("g", {}, svg("title", {}, words.join("\n")), blocks);
}

export function showTraffic() {
  const top = ceiling(Math.max(0, ...samples.map(({ rates }) => sum(rates))));
  const rules = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x1: 0, x2: WIDTH, y1: y, y2: y }));
  show($("#chart"), rules, samples.map((sample) => column(sample, top)));
  show($("#scale"), [top, top / 2, 0].map((value) => html("span", {}, count(value))));
  const entry = (outcome) => html("li", { class: outcome }, outcome, html("b", {}, rate(recentRate([outcome]))));
  show($("#legend"), OUTCOMES.map(entry));
}
