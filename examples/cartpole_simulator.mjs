// A simulator in JavaScript, with no dependencies, that learns to balance poles through a running server.
// node examples/cartpole_simulator.mjs      (Node 18 or newer; reads PGENGINE_URL and PGENGINE_API_KEY)

const SERVER = process.env.PGENGINE_URL ?? "http://127.0.0.1:8000";
const KEY = process.env.PGENGINE_API_KEY;
const COPIES = 32;

// Barto, Sutton and Anderson's cart and pole (1983), with the constants of Gymnasium's CartPole-v1.
class CartPole {
  constructor() {
    this.observation = Array.from({ length: 4 }, () => (Math.random() - 0.5) / 10);
    this.steps = 0;
  }

  push(action) {
    const [x, speed, angle, spin] = this.observation;
    const pull = ((action ? 10 : -10) + 0.05 * spin ** 2 * Math.sin(angle)) / 1.1;
    const turn = (9.8 * Math.sin(angle) - Math.cos(angle) * pull) / (0.5 * (4 / 3 - (0.1 * Math.cos(angle) ** 2) / 1.1));
    const rates = [speed, pull - (0.05 * turn * Math.cos(angle)) / 1.1, spin, turn];
    this.observation = [x, speed, angle, spin].map((value, i) => value + 0.02 * rates[i]);
    this.steps += 1;
  }

  get fell() {
    return Math.abs(this.observation[0]) > 2.4 || Math.abs(this.observation[2]) > Math.PI / 15;
  }
}

// A step may be sent again whenever its answer is lost or is a 429 or 503: it counts once.
async function call(path, body, retry = false) {
  const headers = { "Content-Type": "application/json", ...(KEY && { Authorization: `Bearer ${KEY}` }) };
  for (;;) {
    try {
      const response = await fetch(SERVER + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
      if (response.ok) return await response.json();
      if (!retry || (response.status < 502 && response.status !== 429)) throw new Error((await response.json()).detail);
    } catch (error) {
      if (!retry || !(error instanceof TypeError)) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

const job = await call("/v1/jobs", {
  environment: { type: "remote", observation_space: { type: "box", shape: [4] }, action_space: { type: "discrete", n: 2 } },
  algorithm: "ppo",
  total_steps: Number(process.argv[2] ?? 200_000),
});

let poles = Array.from({ length: COPIES }, () => new CartPole());
let outcomes = {};
for (;;) {
  const observations = poles.map((pole) => pole.observation);
  const { actions, state, done } = await call(`/v1/jobs/${job.id}/step`, { observations, ...outcomes }, true);
  if (done) break;
  // A null action means that the episode has ended, so that copy starts again.
  poles = poles.map((pole, i) => (actions[i] === null ? new CartPole() : (pole.push(actions[i]), pole)));
  outcomes = {
    state,
    rewards: actions.map((action) => (action === null ? 0 : 1)),
    terminated: poles.map((pole) => pole.fell),
    truncated: poles.map((pole) => pole.steps === 500),
  };
}

const { status, evaluation } = await call(`/v1/jobs/${job.id}`);
console.log(job.id, status, "with a mean return of", evaluation?.mean_return);
