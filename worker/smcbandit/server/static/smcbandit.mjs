// Chooses arms from smcbandit's cached decisions, and logs what was shown and clicked.
// For browsers and Node 20. It needs nothing else, and stores nothing on the device.
// docs/browsers.md says how to use it, and docs/serving.md has the rule that it follows.

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const MOST_CAMPAIGNS = 1000;
const MOST_QUEUED = 50_000; // this and the next are for each input
const MOST_SENDERS = 4;
const REQUEST_BYTES = 15_000; // browsers allow 64 KiB of beacons at once
const RETRY_SECONDS = [1, 2, 4, 8, 16];

export class Client {
  #url; #headers; #timeoutMs; #refreshMs; #onError;
  #campaigns = new Map(); // by id: {decision, askedAt, asking}
  #lanes = Object.fromEntries(["impressions", "clicks", "conversions"].map((input) => [input, { queue: [], senders: 0 }]));
  #sending = new Set();
  #hasLost = false; // since the last flush

  constructor(url, { token, timeoutMs = 3000, refreshMs = 10_000, onError = console.warn } = {}) {
    this.#url = String(url).replace(/\/+$/, "");
    this.#headers = token ? { authorization: `Bearer ${token}` } : {};
    [this.#timeoutMs, this.#refreshMs, this.#onError] = [timeoutMs, refreshMs, onError];
    globalThis.addEventListener?.("pagehide", () => Object.keys(this.#lanes).forEach((input) => this.#drain(input)));
  }

  /** A choice, or null if nothing may be shown. With no decision, it picks evenly from `eligible`. */
  async choose(campaignId, options = {}) {
    const id = String(campaignId);
    return chooseFrom((await this.#decision(id)) ?? { campaign_id: id }, options);
  }

  /** Call it each time that the arm is shown. It returns a new id, to log the click by. */
  logImpression({ campaignId, armId, context, propensity, decisionId, holdout }) {
    const bytes = crypto.getRandomValues(new Uint8Array(12));
    const id = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
    const shown = { arm_id: armId, propensity, decision_id: decisionId, holdout };
    this.#log("impressions", campaignId, id, { ...shown, context: loggable(context) });
    return id;
  }

  logClick(campaignId, impressionId, { value } = {}) {
    this.#log("clicks", campaignId, impressionId, { value });
  }

  logConversion(campaignId, impressionId, { value, conversionId } = {}) {
    this.#log("conversions", campaignId, impressionId, { value, conversion_id: conversionId });
  }

  /** Whether every event since the last flush was taken. A Node program needs it before it exits. */
  async flush() {
    await Promise.all(this.#sending);
    const wasWhole = !this.#hasLost;
    this.#hasLost = false;
    return wasWhole;
  }

  async #decision(id) {
    const known = this.#campaigns.get(id) ?? { askedAt: -Infinity };
    this.#campaigns.delete(id);
    this.#campaigns.set(id, known);
    if (this.#campaigns.size > MOST_CAMPAIGNS) this.#campaigns.delete(this.#campaigns.keys().next().value);
    if (Math.abs(Date.now() - known.askedAt) >= this.#refreshMs) {
      known.askedAt = Date.now();
      known.asking = this.#fetch(id).then(
        (found) => (known.decision = found),
        (cause) => this.#report(`cannot fetch the decision of "${id}"`, cause),
      );
    }
    await known.asking; // or a campaign paused an hour ago would be served once more
    return known.decision;
  }

  async #fetch(id) {
    const options = { headers: this.#headers, credentials: "omit", signal: AbortSignal.timeout(this.#timeoutMs) };
    const response = await fetch(`${this.#url}/v1/decisions/${encodeURIComponent(id)}`, options);
    const text = await response.text();
    if (response.status === 404) return null;
    if (!response.ok) throw refusal(response, text);
    return JSON.parse(text);
  }

  #log(input, campaignId, impressionId, fields) {
    // JSON would turn NaN into null, and the event would count as if it had no value.
    if (fields.value != null && !Number.isFinite(fields.value)) throw new TypeError("`value` must be a finite number");
    const { queue, senders } = this.#lanes[input];
    if (queue.length >= MOST_QUEUED) return this.#lose(input, new Error("too many are waiting"));
    queue.push(JSON.stringify({ impression_id: impressionId, campaign_id: campaignId, ...fields }));
    if (senders < MOST_SENDERS) this.#drain(input);
  }

  // It begins once the caller's code has run: so events go together, and before a link is followed.
  #drain(input) {
    const lane = this.#lanes[input];
    lane.senders += 1;
    const sending = Promise.resolve().then(async () => {
      while (lane.queue.length) await this.#send(input, takeBatch(lane.queue));
      lane.senders -= 1;
      this.#sending.delete(sending);
    });
    this.#sending.add(sending);
  }

  // A beacon: `keepalive` outlives the page, and plain text needs no preflight. Repeats are harmless.
  async #send(input, events) {
    const options = { method: "POST", body: `[${events}]`, headers: this.#headers, credentials: "omit" };
    let problem;
    for (const seconds of [0, ...RETRY_SECONDS]) {
      if (seconds) await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
      try {
        const signal = AbortSignal.timeout(10_000);
        const response = await fetch(`${this.#url}/v1/${input}`, { ...options, keepalive: true, signal });
        const text = await response.text();
        problem = response.ok ? null : refusal(response, text);
        if (response.status !== 429 && response.status < 500) break;
      } catch (error) {
        problem = error;
      }
    }
    if (problem) this.#lose(input, problem);
  }

  #lose(input, cause) {
    this.#hasLost = true;
    this.#report(`some ${input} are not logged`, cause);
  }

  // On its own, so that a handler that throws stops no sender.
  #report(what, cause) {
    queueMicrotask(() => this.#onError.call(undefined, new Error(`smcbandit: ${what}: ${cause.message}`, { cause })));
  }
}

const refusal = (response, text) => new Error(`the server answered ${response.status} ${text}`);
const utf8 = (text) => new TextEncoder().encode(text);

function takeBatch(queue) {
  let room = REQUEST_BYTES;
  const end = queue.findIndex((event, n) => (room -= utf8(event).length + 1) < 0 && n > 0);
  return queue.splice(0, end < 0 ? queue.length : end);
}

// Only what a feature could take, so that nothing in a context can cost its impression.
function loggable(context) {
  const fits = ([, value]) => levelOf(value)?.length <= 256;
  return context && Object.fromEntries(Object.entries(context).filter(fits).slice(0, 64));
}

/** The serving rule's pick. `decision` may be a whole one, or have only its `campaign_id`. */
export async function chooseFrom(decision, { context, eligible, userId, now = Date.now() } = {}) {
  const { learned, holdout } = sharesOf(decision, context, eligible, now);
  if (!learned.size) return null;
  const holdoutShare = decision.holdout_share ?? 0;
  const [seed, word] = (userId ?? "") === "" ? [] : await hash(`${decision.campaign_id}\0${userId}\0${0}`);
  const heldOut = (seed === undefined ? Math.random() : Number(word >> 11n) / 2 ** 53) < holdoutShare;
  let [armId, best] = [null, -Infinity];
  for (const [name, share] of heldOut ? holdout : learned) {
    const score = Math.log(seed === undefined ? 1 - Math.random() : await luck(seed, name)) / share;
    if (share > 0 && score > best) [armId, best] = [name, score];
  }
  const arm = own(decision.arms, armId);
  const propensity = (1 - holdoutShare) * learned.get(armId) + holdoutShare * (holdout.get(armId) ?? 0);
  return {
    campaignId: decision.campaign_id,
    armId,
    text: arm?.text ?? null,
    payload: arm?.payload ?? null,
    propensity: Math.min(propensity, 1),
    source: !decision.decision_id ? "even" : now <= decision.expires_ms ? "fresh" : "stale",
    decisionId: decision.decision_id,
    holdout: holdoutShare ? heldOut : undefined,
    context: context ? { ...context } : undefined,
  };
}

async function hash(text) {
  const digest = new DataView(await crypto.subtle.digest("SHA-256", utf8(text)));
  return [digest.getBigUint64(0), digest.getBigUint64(8)];
}

async function luck(seed, armId) {
  const [key] = await hash(armId);
  return (Number(BigInt.asUintN(64, seed * (key | 1n))) + 1) / 2 ** 64;
}

/** Each arm's share outside the holdout and inside it, as two Maps. */
export function sharesOf(decision, context, eligible, now) {
  if (typeof eligible === "string") throw new TypeError("`eligible` takes a list, not one string");
  if (["paused", "scheduled"].includes(decision.status)) return { learned: new Map(), holdout: new Map() };
  const arms = new Map(Object.entries(decision.arms ?? {}));
  const served = [...arms.keys()].filter((name) => ["active", "pinned"].includes(arms.get(name).state));
  const allowed = new Set(eligible ? Array.from(eligible, String) : served);
  const known = served.filter((name) => allowed.has(name));
  const unseen = [...allowed].filter((name) => (arms.get(name)?.state ?? "idle") === "idle");
  const left = (bound) => 1 - sum(known.map((name) => arms.get(name)[bound]));
  const fair = unseen.length / (known.length + unseen.length);
  const trial = unseen.length && Math.max(Math.min(fair, left("floor")), left("cap"), 0);
  const divided = (wins) =>
    new Map([...bounded(arms, known, 1 - trial, wins), ...unseen.map((name) => [name, trial / unseen.length])]);

  const { ready, wins } = scoring(decision, arms, served, context, now);
  const isWhole = ready && known.length === served.length && !unseen.length;
  return {
    learned: isWhole ? new Map(known.map((name) => [name, own(ready, name) ?? 0])) : divided(wins),
    holdout: decision.holdout_share ? divided((names) => names.map(() => 1 / names.length)) : new Map(),
  };
}

function bounded(arms, names, total, wins) {
  const shares = new Map();
  for (let open = names; open.length; ) {
    const spare = Math.max(total - sum(open.map((name) => arms.get(name).floor)), 0);
    wins(open).forEach((won, n) => shares.set(open[n], arms.get(open[n]).floor + spare * won));
    const over = open.filter((name) => shares.get(name) > arms.get(name).cap);
    if (!over.length) return shares;
    for (const name of over) {
      shares.set(name, arms.get(name).cap);
      total -= arms.get(name).cap;
    }
    open = open.filter((name) => !over.includes(name));
  }
  return names.map((name) => [name, shares.get(name) + total / names.length]);
}

// This visitor's ready allocation, if there is one, and how some arms would divide their traffic.
function scoring(decision, arms, served, context, now) {
  const { features = [], effects = [], segments = [], draws, allocation } = decision;
  const times = features.filter(({ kind }) => kind === "hour_of_day" || kind === "day_of_week");
  const clock = Object.fromEntries(times.map(({ name, kind }) => [name, timeLevel(kind, now, decision.timezone)]));
  const row = rowOf(features, { ...context, ...clock });
  const levels = effects
    .map((effect) => [effect, effect.levels.indexOf(levelOf(own(context, effect.name)))])
    .filter(([, level]) => level >= 0);
  let ready = allocation;
  if (features.length + effects.length && (context || times.length)) {
    const isAlike = (segment) => String(rowOf(features, segment.context)) === String(row);
    ready = levels.length ? undefined : segments.find(isAlike)?.allocation;
  }
  if (!draws || draws.columns < row.length || !served.every((name) => draws.arms.includes(name))) {
    return { ready, wins: (names) => winsWithoutDraws(arms, names, ready ?? allocation) };
  }
  let scores;
  return { ready, wins: (names) => winsIn((scores ??= scoresOf(draws, row, levels)), draws, names) };
}

function rowOf(features, context) {
  const row = [1];
  for (const { name, kind, columns, levels, centre = 0, width = 1 } of features) {
    const value = own(context, name);
    let values = (kind === "day_of_week" ? DAYS : (levels ?? [])).map((level) => +(level === levelOf(value)));
    if (kind === "numeric" && ["number", "boolean"].includes(typeof value) && Math.abs(value) < 1e100) {
      const quarters = 4 * Math.max(-8, Math.min(8, 2 * Math.asinh((value - centre) / width / 2)));
      values = [(Math.abs(quarters % 1) === 0.5 ? 2 * Math.round(quarters / 2) : Math.round(quarters)) / 4];
    } else if (kind === "hour_of_day" && value !== undefined) {
      const waves = [1, 2].map((turns) => (turns * Math.PI * value) / 12);
      values = waves.flatMap((angle) => [Math.sin(angle), Math.cos(angle)]).map((n) => Math.round(16 * n) / 16);
    }
    columns.forEach((column, n) => (row[column] = values[n] ?? 0));
  }
  return Array.from(row, (value) => value ?? 0);
}

// By draw, and then by arm.
function scoresOf(draws, row, levels) {
  const [numbers, scores] = [decoded(draws), new Float64Array(draws.count * draws.arms.length)];
  row.forEach((value, column) => {
    for (let n = 0; value && n < scores.length; n++) {
      scores[n] += value * numbers.getInt16(2 * (column * scores.length + n), true);
    }
  });
  for (const [effect, level] of levels) {
    const [gains, size] = [decoded(effect), draws.arms.length];
    for (let n = 0; n < scores.length; n++) scores[n] += effect.scale * gains.getInt8(level * size + (n % size));
  }
  return scores;
}

function winsIn(scores, draws, names) {
  const positions = names.map((name) => draws.arms.indexOf(name));
  const [inOrder, won] = [[...positions].sort((a, b) => a - b), draws.arms.map(() => 0)];
  for (let start = 0; start < scores.length; start += draws.arms.length) {
    won[inOrder.reduce((best, next) => (scores[start + next] > scores[start + best] ? next : best))] += 1;
  }
  return positions.map((position) => won[position] / draws.count);
}

function winsWithoutDraws(arms, names, allocation) {
  let won = names.map((name) => Math.max((own(allocation, name) ?? 0) - arms.get(name).floor, 0));
  if (sum(won) < 0.1) {
    const merits = names.map((name) => arms.get(name)).map((arm) => arm.merit ?? arm.ctr * arm.value);
    won = merits.map((merit) => +(merit === Math.max(...merits)));
  }
  return won.map((each) => each / sum(won));
}

const decodings = new WeakMap();
const clocks = new Map();

function decoded(holder) {
  if (!decodings.has(holder)) {
    decodings.set(holder, new DataView(Uint8Array.from(atob(holder.values), (c) => c.charCodeAt(0)).buffer));
  }
  return decodings.get(holder);
}

function timeLevel(kind, now, timeZone = "UTC") {
  if (!clocks.has(timeZone)) {
    clocks.set(timeZone, new Intl.DateTimeFormat("en-US", { timeZone, weekday: "short", hour: "numeric", hourCycle: "h23" }));
  }
  const part = (type) => clocks.get(timeZone).formatToParts(now).find((each) => each.type === type).value;
  return kind === "hour_of_day" ? String(Number(part("hour"))) : part("weekday").toLowerCase();
}

function levelOf(value) {
  return ["string", "boolean"].includes(typeof value) || Number.isFinite(value) ? String(value) : undefined;
}

// An arm or a feature may be named "constructor".
const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
