// Run by test_module.py, which says where the module and the vectors are.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

const { Client, chooseFrom, sharesOf } = await import(process.env.MODULE);
const groups = JSON.parse(readFileSync(process.env.VECTORS, "utf8"));

function assertClose(found, expected, where) {
  assert.deepEqual([...found.keys()].sort(), Object.keys(expected).sort(), where);
  for (const [arm, share] of found) assert.ok(Math.abs(share - expected[arm]) < 1e-9, where);
}

test("vectors", async () => {
  assert.ok(groups.length);
  for (const { name, decision, cases } of groups) {
    for (const [index, { context, eligible, ts_ms: now, ...expected }] of cases.entries()) {
      const where = `${name}, case ${index}`;
      const { learned, holdout } = sharesOf(decision, context, eligible, now);
      assertClose(learned, expected.shares, where);
      assertClose(holdout, expected.holdout_shares, where);
      for (const [userId, [arm, propensity, heldOut]] of Object.entries(expected.users)) {
        const choice = await chooseFrom(decision, { context, eligible, userId, now });
        assert.deepEqual([choice.armId, Boolean(choice.holdout)], [arm, heldOut], where);
        assert.ok(Math.abs(choice.propensity - propensity) < 1e-9, where);
      }
    }
  }
});

test("without a user, arms come as often as their propensities say", async (t) => {
  let state = 1;
  t.mock.method(Math, "random", () => (state = (state * 48271) % 2147483647) / 2147483647);
  const { decision } = groups.find(({ name }) => name === "caps and a holdout");
  const [counts, propensities, views] = [{}, {}, 20_000];
  for (let view = 0; view < views; view++) {
    const { armId, propensity } = await chooseFrom(decision);
    [counts[armId], propensities[armId]] = [(counts[armId] ?? 0) + 1, propensity];
  }
  assert.equal(Object.keys(counts).length, 4);
  for (const [arm, count] of Object.entries(counts)) {
    assert.ok(Math.abs(count / views - propensities[arm]) < 0.012, `arm ${arm}`); // 3.5 sd
  }
});

// Each reply is a status, a decision or an error, and the last one repeats.
function network(t, ...replies) {
  const [requests, errors] = [[], []];
  t.mock.method(globalThis, "setTimeout", (then) => setImmediate(then));
  t.mock.method(globalThis, "fetch", async (url, options) => {
    requests.push({ url, ...options });
    const reply = replies.length > 1 ? replies.shift() : replies[0];
    if (reply instanceof Error) throw reply;
    return Number.isInteger(reply) ? new Response("{}", { status: reply }) : Response.json(reply);
  });
  const client = new Client("https://bandit.example/", { refreshMs: 0, onError: (error) => errors.push(error) });
  return { client, requests, errors };
}

test("it keeps its last decision through an outage, and drops one that has gone", async (t) => {
  const { client, requests, errors } = network(t, 503, groups[0].decision, new Error("offline"), 404);
  const sources = [];
  for (let n = 0; n < 4; n++) sources.push((await client.choose("a/b", { eligible: ["a"] })).source);
  assert.deepEqual(sources, ["even", "fresh", "fresh", "even"]);
  assert.equal(await client.choose("a/b"), null);
  assert.equal(requests[0].url, "https://bandit.example/v1/decisions/a%2Fb");
  assert.deepEqual(errors.map(({ message }) => message.includes('"a/b"')), [true, true]);
});

test("each view has a new id, and a beacon is repeated unchanged until it is taken", async (t) => {
  const { client, requests, errors } = network(t, 429, new Error("offline"), 503, 202);
  const context = { device: "phone", page: "x".repeat(40_000), nested: {}, big: 1n };
  const choice = await chooseFrom({ campaign_id: "c" }, { eligible: ["constructor"], context });
  const ids = [client.logImpression(choice), client.logImpression(choice)];
  assert.ok(await client.flush());
  assert.notEqual(...ids);
  assert.equal(requests.length, 4);
  assert.ok(requests.every(({ body, keepalive }) => keepalive && body === requests[0].body));
  const shown = { campaign_id: "c", arm_id: "constructor", propensity: 1, context: { device: "phone" } };
  assert.deepEqual(JSON.parse(requests[0].body), ids.map((id) => ({ impression_id: id, ...shown })));
  assert.deepEqual(errors, []);
});

test("a refusal is reported once, and events are bounded and cut to fit", async (t) => {
  const { client, requests, errors } = network(t, 400);
  assert.throws(() => client.logConversion("c", 1, { value: NaN }), /finite number/);
  for (let n = 0; n < 50_001; n++) client.logClick("é".repeat(20), n);
  assert.deepEqual([await client.flush(), await client.flush()], [false, true]);
  assert.equal(requests.flatMap(({ body }) => JSON.parse(body)).length, 50_000);
  assert.ok(requests.every(({ body }) => Buffer.byteLength(body) <= 32_768));
  assert.equal(errors.length, 1 + requests.length);
});
