// Shares of traffic over time, as stacked areas.

import { element } from "./dom.mjs";

const SIZE = 1000;
const DAY_MS = 86_400_000;

// `series` has each arm's shares, one for each time. What they leave belongs to other arms.
export function chart(times, series) {
  const [first, span] = [times[0], times.at(-1) - times[0]];
  if (!span) return element("p", { class: "quiet" }, "This fills in as new decisions come.");
  const xs = times.map((time) => ((SIZE * (time - first)) / span).toFixed(1));
  const points = (tops) => tops.map((top, n) => `${xs[n]},${(SIZE * Math.max(1 - top, 0)).toFixed(1)}`);
  let below = times.map(() => 0);
  const areas = series.map((shares, index) => {
    const above = below.map((base, n) => base + shares[n]);
    const outline = [...points(above), ...points(below).reverse()];
    below = above;
    return element("path", { class: `arm-${index}`, d: `M${outline.join("L")}Z` });
  });
  const frame = { class: "arm--1", viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" };
  return element(
    "figure",
    {},
    element("div", { class: "levels" }, ["100%", "50%", "0%"].map(label)),
    element("svg", { ...frame, "aria-label": "Each arm's share of traffic over time" }, areas),
    element("div", { class: "times" }, [0, 0.5, 1].map((at) => label(moment(first + at * span, span)))),
  );
}

const label = (text) => element("span", {}, text);

function moment(time, span) {
  const date = span > DAY_MS / 2 ? { month: "short", day: "numeric" } : {};
  const seconds = span < 600_000 ? { second: "2-digit" } : {};
  return new Date(time).toLocaleString([], { ...date, hour: "numeric", minute: "2-digit", ...seconds });
}
