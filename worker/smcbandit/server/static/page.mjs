// The list of campaigns, and the loop that keeps the page up to date.

import { detail } from "./detail.mjs";
import { capitalised, element, show, tags, userText, verdict, whole } from "./dom.mjs";

const REFRESH_MS = 2000;
const TYPING_MS = 120;
const PATIENCE_MS = 10_000;
const [ROWS, MOST_ROWS] = [50, 1000];
const FILTERS = { all: "All", won: "Won", ahead: "Ahead", close: "Close", early: "Too early", trouble: "Trouble" };

const part = (id) => document.getElementById(id);
const query = { search: "", only: "all", count: ROWS };
let timer, latest, firstId;

const chosenId = () => new URLSearchParams(location.hash.slice(1)).get("campaign");

async function ask(path, parameters) {
  // From the origin, since a request cannot be made to an address that has the password in it.
  const url = new URL(`page/${path}?${new URLSearchParams(parameters)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`it answered ${response.status}`);
  return response.json();
}

async function refresh() {
  const own = (latest = Symbol());
  clearTimeout(timer);
  try {
    const listing = await ask("campaigns", query);
    firstId ??= listing.rows[0]?.id; // a wide screen shows this one until another is chosen
    const id = chosenId() ?? firstId;
    const campaign = id === undefined ? null : await ask("campaign", { id });
    if (own !== latest) return;
    if (!campaign) firstId = undefined;
    draw(listing, id, campaign);
  } catch (error) {
    if (own !== latest) return;
    show(part("notice"), `The server cannot be reached, so this may be out of date (${error.message}).`);
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function draw(listing, id, campaign) {
  const chosen = chosenId();
  document.body.classList.toggle("open", chosen !== null);
  document.title = chosen === null ? "smcbandit" : `${chosen} · smcbandit`;
  show(part("notice"), listing.notice && `This may be out of date. ${capitalised(listing.notice)}`);
  show(part("filters"), filters(listing.counts));
  show(part("list"), listing.rows.map((row) => link(row, id)), footer(listing));
  show(part("detail"), campaign ? detail(campaign) : chosen !== null && missing(chosen));
}

function filters(counts) {
  const offered = Object.entries(FILTERS).filter(([only]) => counts[only] || [query.only, "all"].includes(only));
  return offered.map(([only, name]) =>
    element("button", { value: only, "aria-pressed": only === query.only }, `${name} ${whole(counts[only] ?? 0)}`),
  );
}

function link(row, currentId) {
  return element(
    "a",
    { href: `#${new URLSearchParams({ campaign: row.id })}`, "aria-current": row.id === currentId },
    element("h3", {}, userText(row.id), tags(row)),
    element("span", { class: "quiet", title: "Impressions" }, row.impressions.toLocaleString("en", { notation: "compact" })),
    verdict(row.verdict),
  );
}

function footer({ rows, counts }) {
  const more = (counts[query.only] ?? 0) - rows.length;
  const note = (text) => element("p", { class: "quiet" }, text);
  if (more) {
    return query.count < MOST_ROWS
      ? element("button", {}, `Show more (${whole(more)} left)`)
      : note(`Search to find the other ${whole(more)}.`);
  }
  if (rows.length) return null;
  const isNarrowed = query.search || query.only !== "all";
  return note(isNarrowed ? "No campaign matches." : "No campaigns yet. They appear with their first impression.");
}

function missing(id) {
  return [
    element("a", { class: "back", href: "#" }, "← All campaigns"),
    element("p", { class: "quiet" }, "There is no campaign ", userText(id), "."),
  ];
}

function change(changes, delay = 0) {
  Object.assign(query, { count: ROWS }, changes);
  clearTimeout(timer);
  latest = null;
  timer = setTimeout(refresh, delay);
}

part("search").addEventListener("input", ({ target }) => change({ search: target.value }, TYPING_MS));
part("filters").addEventListener("click", ({ target }) => target.value && change({ only: target.value }));
part("list").addEventListener("click", ({ target }) => {
  if (target.matches("button")) change({ count: Math.min(2 * query.count, MOST_ROWS) });
});
addEventListener("hashchange", () => refresh().then(() => part("detail").scrollTo(0, 0)));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
