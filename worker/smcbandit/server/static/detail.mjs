// One campaign in full.

import { chart } from "./chart.mjs";
import { capitalised, counted, element, percent, tags, userText, verdict, whole } from "./dom.mjs";

const MEASURES = { clicks: "Value", conversions: "Conversions", value: "Value" };
const MEANINGS = {
  won: "The percentage is its estimated lead over the next best arm that is served.",
  ahead: "It is likely to be the best, but that is not certain.",
  close: "There has been plenty of traffic, and the leading arms still cannot be told apart.",
  early: "No arm stands out yet.",
};

export function detail(campaign) {
  const { row, troubles, remarks, times_ms, shares } = campaign;
  return [
    element("a", { class: "back", href: "#" }, "← All campaigns"),
    element("h1", {}, userText(row.id), tags(row)),
    troubles.map((text) => element("p", { class: "alert" }, capitalised(text))),
    verdict(row.verdict),
    element("p", { class: "quiet" }, meaning(row)),
    element("dl", {}, figures(campaign)),
    arms(campaign),
    element("p", { class: "quiet footnote" }, "Totals are for all time. Rates and chances are for now, and start afresh after a reset."),
    element("h2", {}, "Share of traffic over time"),
    chart(times_ms, shares.map(([, own]) => own)),
    times_ms.length > 1 && legend(campaign),
    remarks.length && element("h2", {}, "Notes"),
    element("ul", {}, remarks.map((text) => element("li", {}, capitalised(text)))),
  ];
}

function legend({ shares, arms }) {
  const names = shares.map(([id]) => userText(arms.find((arm) => arm.id === id).text ?? id));
  const keys = names.map((name, index) => element("span", { class: `arm-${index}` }, name));
  const others = arms.length > shares.length && element("span", { class: "arm--1" }, "The other arms");
  return element("p", { class: "legend quiet" }, keys, others);
}

function meaning({ verdict: [kind, , arm] }) {
  return kind === "close" && arm !== null ? "" : MEANINGS[kind];
}

function figures({ row, lift, lift_text, age_ms }) {
  const signed = (gain) => (gain < 0 ? "−" : "+") + percent(Math.abs(gain), 1);
  const hasLift = lift?.estimate != null && lift.high !== null;
  const range = hasLift ? `95% interval ${signed(lift.low)} to ${signed(lift.high)}` : lift_text;
  return [
    ["Impressions", whole(row.impressions), `as of ${ago(age_ms)}`],
    ["Clicks", whole(row.clicks), row.impressions && `${percent(row.clicks / row.impressions, 2)} overall`],
    ...(lift_text ? [["Lift over the holdout", hasLift ? signed(lift.estimate) : "–", range]] : []),
  ].map(([name, figure, note]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, figure), element("dd", { class: "quiet" }, note)),
  );
}

function ago(ms) {
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 1) return "just now";
  return minutes < 120 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} hours ago`;
}

function arms(campaign) {
  const measure = campaign.is_ctr ? "Click rate now" : `${MEASURES[campaign.goal]} per 1,000`;
  const headings = ["Arm", `${measure} (90% interval)`, "Chance best", "Traffic now"];
  const ends = campaign.arms.flatMap(({ interval }) => (interval ? interval.slice(1) : []));
  const scale = { low: Math.min(...ends), high: Math.max(...ends) };
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, headings.map((text) => element("th", {}, text)))),
    element("tbody", {}, campaign.arms.map((arm) => armRow(campaign, arm, scale, headings))),
  );
}

function armRow({ shares, is_ctr, goal, winner }, arm, scale, headings) {
  const colour = `arm-${shares.findIndex(([id]) => id === arm.id)}`;
  const isServed = arm.state === "active" || arm.state === "pinned";
  const totals = [
    counted(arm.impressions, "impression"),
    counted(arm.clicks, "click"),
    (goal === "conversions" || arm.conversions) && counted(arm.conversions, "conversion"),
    goal === "value" && `value ${whole(arm.value)}`,
  ];
  const cells = [
    arm.interval ? interval(arm.interval, scale, is_ctr) : "–",
    isServed ? chance(arm.chance) : "–",
    percent(arm.share, arm.share >= 0.01 && arm.share <= 0.99 ? 0 : 1),
  ];
  return element(
    "tr",
    { class: colour },
    element(
      "th",
      { scope: "row" },
      userText(arm.text ?? arm.id),
      arm.state !== "active" && element("span", { class: "tag" }, arm.id === winner ? "chosen" : arm.state),
      element("p", { class: "quiet" }, arm.text && [userText(arm.id), " · "], totals.filter(Boolean).join(" · ")),
    ),
    cells.map((cell, index) => element("td", { "data-heading": headings[index + 1] }, cell)),
  );
}

// Nothing that is learned from samples is certain.
const chance = (share) => (share > 0.99 ? ">99%" : share < 0.01 ? "<1%" : percent(share));

function interval([estimate, low, high], scale, isCtr) {
  const figure = (worth) =>
    isCtr ? percent(worth, 2) : (1000 * worth).toLocaleString("en", { maximumSignificantDigits: 3 });
  const x = (worth) => `${3 + (94 * (worth - scale.low)) / (scale.high - scale.low || 1)}%`;
  return [
    element("b", {}, figure(estimate)),
    element("span", { class: "quiet" }, ` ${figure(low)} to ${figure(high)}`),
    element(
      "svg",
      { "aria-hidden": "true" },
      element("line", { class: "track", x1: "1%", x2: "99%", y1: 7, y2: 7 }),
      element("line", { x1: x(low), x2: x(high), y1: 7, y2: 7 }),
      element("circle", { cx: x(estimate), cy: 7, r: 5 }),
    ),
  ];
}
