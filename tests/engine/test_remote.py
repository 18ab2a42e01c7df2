"""Learning from simulators that drive, with a list in place of the server."""

import itertools

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgengine.algorithms import ALGORITHMS
from pgengine.errors import InvalidInput
from pgengine.kernels.distributions import SAMPLE
from pgengine.library import make_spec
from pgengine.remote import records
from pgengine.remote.exchange import Exchange, Step
from pgengine.remote.trainer import RemoteTrainer
from pgengine.validation import validate
from pgengine_client.gymnasium_bridge import Copies

COUNTER = {
    "observation_space": {"type": "box", "shape": [2]},
    "action_space": {"type": "discrete", "n": 3, "start": 10},
}


class Relay:
    def __init__(self, spaces=COUNTER, algorithm="ppo", total_steps=10**6, **hyperparameters):
        request = {"hyperparameters": hyperparameters, "total_steps": total_steps, "seed": 0}
        self.spec = make_spec(spaces | {"type": "remote"}, algorithm, **request)
        self.chunks, self.simulators, self.sent, self.checkpoints = [], 0, 0, []
        self.trainer = RemoteTrainer(self.spec, feed=self)
        self.learn()

    def offer(self, policy, mode, limit):
        self.policy, self.mode, self.limit = policy.frozen(), mode, limit

    def fetch(self, after):
        return len(self.chunks) - after, b"".join(self.chunks[after:])

    def learn(self):
        """Until it needs more."""
        idle = 0
        while idle < 3 and not self.trainer.done:
            before = self.trainer.steps
            self.checkpoints += filter(None, [self.trainer.advance(0).checkpoint])
            idle = idle + 1 if self.trainer.steps == before else 0

    def step(self, job="job", **fields):
        exchange = Exchange(validate(Step, fields), self.policy.layout, self.trainer.algorithm.hp.gamma, job)
        if exchange.simulator is None:
            self.simulators = exchange.simulator = self.simulators + 1
        if count := len(exchange.transitions):
            self.chunks.append(exchange.transitions.tobytes())
            self.sent += count
        return exchange.answer(self.policy, self.mode)

    def play(self, copies):
        """As far ahead of the learner as it is let run, so with the most lag."""
        step = copies.reset(0)
        while not self.trainer.done:
            answer = self.step(**{name: np.asarray(value).tolist() for name, value in step.items()})
            step = copies.step(answer["actions"]) | {"state": answer["state"]}
            if self.sent >= self.limit:
                self.learn()
        return [each for each in self.checkpoints if each.confirmed][-1]

    def rows(self):
        return np.frombuffer(b"".join(self.chunks), records.finished(self.policy.layout))


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["on", "on", "on", "terminated", "truncated"])), max_size=90)
)
def test_interleaved_simulators_give_rollouts_in_which_no_episode_runs_into_another(moves):
    """Each observation is [episode, step], and each reward the step."""
    relay, rollouts = Relay(n_steps=4), []
    relay.trainer.algorithm.update = lambda rollout, *_: rollouts.append(rollout) or {}
    at, answers, episodes, expected = {}, {}, 0, []
    for simulator, end in moves:
        last = answers.get(simulator, {"action": None, "state": None})
        if last["action"] is None:
            at[simulator], episodes = [episodes, 0], episodes + 1
            answers[simulator] = relay.step(observation=at[simulator], state=last["state"])
        else:
            expected.append((*at[simulator], last["action"] - 10, end == "terminated"))
            at[simulator] = [at[simulator][0], at[simulator][1] + 1]
            outcome = {"reward": at[simulator][1], "state": last["state"]} | ({} if end == "on" else {end: True})
            answers[simulator] = relay.step(observation=at[simulator], **outcome)
            assert (answers[simulator]["action"] is None) == (end != "on")
        relay.learn()

    assert len(expected) - 4 * len(rollouts) < 16 * 3
    for r, following in itertools.pairwise(rollouts):  # replay reads on from one rollout into the next
        assert r.terminated[-1] or r.truncated[-1] or (r.next_observations[-1] == following.observations[0]).all()
    for r in rollouts:
        for seen in zip(*r.observations.T, r.actions[:, 0], r.terminated, strict=True):
            expected.remove(seen)
        assert (r.next_observations == r.observations + np.array([0, 1])).all()
        assert (r.rewards == r.next_observations[:, 1]).all()
        assert r.discounts == pytest.approx(0.99 ** r.observations[:, 1])
        joined = (r.observations[1:] == r.next_observations[:-1]).all(axis=1)
        assert (joined != (r.terminated | r.truncated)[:-1]).all()


def test_a_step_is_learnt_from_with_the_probability_that_it_was_drawn_with():
    settings = {"logits_init": [2, 0, 0], "normalize_advantage": False, "gamma": 0, "norm_reward": False}
    relay = Relay(algorithm="a2c", n_steps=16, **settings)
    answer = relay.step(observations=[[0, 0]] * 400)
    relay.step(observations=[[0, 0]] * 400, rewards=[1] * 400, state=answer["state"])
    drawn, algorithm = np.array(answer["actions"]) - 10, relay.trainer.algorithm
    old = np.exp([2, 0, 0]) / np.exp([2, 0, 0]).sum()
    assert np.exp(relay.rows()["step"]["log_prob"]) == pytest.approx(old[drawn], rel=1e-4)

    state = algorithm.weights.state_dict()
    state["actor.2.bias"][:] = 0  # the learner has moved on, to a uniform policy
    algorithm.weights.load_state_dict(state)
    collector = relay.trainer.collector
    while not collector.ready(SAMPLE, 400):
        pass
    rollout = collector.collect(SAMPLE)
    batch, actions = algorithm.estimate(rollout), rollout.actions[:, 0].astype(int)
    assert batch.log_probs == pytest.approx(np.log(1 / 3), rel=1e-4)
    assert batch.advantages == pytest.approx(np.minimum(1, 1 / 3 / old[actions]), rel=1e-4)


def test_ppo_stays_near_the_policy_that_played_however_many_rollouts_its_steps_make():
    relay = Relay(n_steps=64, optimizer="sgd", learning_rate=0.03)  # momentum would carry it past the clip
    answer = relay.step(observations=[[0, 0]] * 1024)
    rewards = [int(action == 10) for action in answer["actions"]]
    relay.step(observations=[[0, 0]] * 1024, rewards=rewards, terminated=[True] * 1024, state=answer["state"])
    relay.learn()
    chance = relay.trainer.snapshot().decide(np.zeros((1, 2)), True, None).probabilities[0, 0]
    assert relay.trainer.steps == 1024
    assert 1.1 / 3 < chance < 0.5  # from a third, until the others have each lost `clip_range` of theirs, at 0.47


class Target(gymnasium.Env):
    """One step, whose best action is the observation's sign."""

    observation_space = gymnasium.spaces.Box(900, 1100, (1,))
    action_space = gymnasium.spaces.Box(0, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.high = self.np_random.random() < 0.5
        return np.float32([1050 if self.high else 950]), {}

    def step(self, action):
        return np.float32([1000]), -abs(action[0] - (7 if self.high else 3)), True, False, {}


@pytest.mark.parametrize("algorithm", [name for name, kind in ALGORITHMS.items() if "remote" in kind.supports])
def test_each_algorithm_learns_from_a_simulator_that_runs_as_far_ahead_as_it_may(algorithm):
    copies = Copies(gymnasium.vector.SyncVectorEnv([Target] * 16))
    replays = "buffer_size" in ALGORITHMS[algorithm].Hyperparameters.model_fields
    settings = {"batch_size": 32, "buffer_size": 2000} if replays else {"n_steps": 64}
    spaces = copies.described()
    relay = Relay(spaces, algorithm, 1500 if replays else 8000, net_arch=[16], learning_rate=5e-3, **settings)
    best = relay.play(copies)
    assert [best.policy.act([x], deterministic=True)[0] for x in (950, 1050)] == pytest.approx([3, 7], abs=0.8)
    assert (best.greedy, best.confirmed.deterministic, relay.trainer.reproducible) == (None, False, False)


def test_a_resumed_learner_takes_each_step_once():
    relay, answer = Relay(n_steps=8), {"state": None}
    for step in range(101):
        answer = relay.step(observation=[0, step], state=answer["state"], reward=step)
        relay.learn()
        if step == 43:
            saved = relay.trainer.state()
    relay.trainer = RemoteTrainer(relay.spec, saved, feed=relay)
    relay.learn()
    assert (relay.trainer.steps, relay.trainer.collector.reward) == (96, sum(range(97)))


def test_a_task_whose_episodes_never_end_is_scored_per_step_and_serves_its_newest_policy():
    relay, answer = Relay(total_steps=64, n_steps=16), {"state": None}
    for step in range(65):
        answer = relay.step(observation=[0, 0], state=answer["state"], reward=-step)
        relay.learn()
    last = relay.checkpoints[-1]
    assert (last.step, last.confirmed.metric, last.confirmed.score) == (64, "reward_per_step", -32.5)


def test_masks_and_older_frames_go_with_each_copy():
    relay = Relay(COUNTER | {"has_masks": True}, n_stack=2)
    masks = [[0, 1, 0], [0, 0, 1]]
    first = relay.step(observations=[[1, 1], [2, 2]], action_mask=masks)
    assert first["actions"] == [11, 12]
    ends = {"rewards": [0, 0], "terminated": [False, True], "state": first["state"]}
    second = relay.step(observations=[[3, 3], [4, 4]], action_mask=[[1, 0, 0], None], **ends)
    third = relay.step(observations=[[5, 5], [6, 6]], rewards=[0, 0], action_mask=masks, state=second["state"])
    relay.step(observations=[[7, 7], [8, 8]], rewards=[0, 0], action_mask=masks, state=third["state"])
    assert second["actions"] == [10, None]
    frames = relay.rows()["step"]["observation"][:, [0, 2]].tolist()
    assert frames == [[1, 1], [2, 2], [3, 1], [5, 3], [6, 6]]
    with pytest.raises(InvalidInput, match="action_mask: required"):
        relay.step(observation=[0, 0])


@pytest.mark.parametrize(("mask", "cause"), [(None, "required"), ([0, 0, 0], "allows no action")])
def test_a_bad_mask_is_refused_under_the_number_of_its_copy(mask, cause):
    relay, seen = Relay(COUNTER | {"has_masks": True}), [[0, 0]] * 3
    state = relay.step(observations=seen, action_mask=[[1, 1, 1]] * 3)["state"]
    outcome = {"rewards": [0] * 3, "terminated": [True, False, False], "state": state}
    with pytest.raises(InvalidInput, match=f"action_mask.2: {cause}"):
        relay.step(observations=seen, action_mask=[None, [1, 0, 0], mask], **outcome)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"rewards": None}, "rewards"),
        ({"rewards": None, "reward": 1}, "reward"),
        ({"rewards": [1]}, "rewards"),
        ({"rewards": [1, float("nan")]}, "rewards"),
        ({"rewards": [1, "2"]}, "rewards"),
        ({"rewards": [1, 1e200]}, "rewards"),
        ({"terminated": True}, "terminated"),
        ({"truncated": [0, 2]}, "truncated"),
        ({"observations": [[0, 0]] * 3}, "observations"),
        ({"observations": [[0, 0], [0]]}, "observations.1"),
        ({"observation": [0, 0]}, "observation"),
        ({"state": None}, "rewards.0"),
        ({"state": "not base64"}, "state"),
        ({"state": "é"}, "state"),
        ({"job": "another"}, "state"),
        ({"action_mask": [[1, 1, 1]] * 2}, "action_mask"),
    ],
)
def test_a_bad_step_is_refused_by_name_and_counts_for_nothing(change, field):
    relay = Relay()
    step = {"observations": [[0, 0]] * 2, "rewards": [1, 1], "state": relay.step(observations=[[0, 0]] * 2)["state"]}
    with pytest.raises(InvalidInput) as refusal:
        relay.step(**step | change)
    assert (refusal.value.problems[0].field, relay.sent) == (field, 0)


@pytest.mark.parametrize(
    ("spaces", "algorithm", "hyperparameters", "field"),
    [
        ({}, "reinforce", {}, "algorithm"),
        ({}, "ppo", {"n_envs": 8}, "hyperparameters.n_envs"),
        ({}, "ppo", {"objective": "average_reward"}, "hyperparameters.objective"),
        ({}, "ppo", {"recurrent": "gru"}, "hyperparameters.recurrent"),
        ({"type": "remot"}, "ppo", {}, "environment"),
        ({"action_space": {"type": "box", "shape": [1], "low": 1, "high": 0}}, "ppo", {}, "environment.action_space"),
        ({"observation_space": {"type": "box", "shape": [10**9] * 3}}, "ppo", {}, "environment.observation_space"),
        ({"observation_space": {"type": "box", "shape": [0]}}, "ppo", {}, "environment.observation_space"),
    ],
)
def test_what_cannot_work_is_refused_at_submission(spaces, algorithm, hyperparameters, field):
    with pytest.raises(InvalidInput) as refusal:
        make_spec(COUNTER | {"type": "remote"} | spaces, algorithm, hyperparameters=hyperparameters)
    assert refusal.value.problems[0].field == field


def test_one_long_string_among_many_numbers_is_refused_without_room_for_as_many_strings():
    with pytest.raises(InvalidInput, match="numbers only"):
        Relay().step(observations=[["0" * 10**7, 0]] + [[0, 0]] * 60_000)


def test_simulators_that_each_play_one_short_episode_are_learnt_from_as_they_come():
    relay = Relay(n_steps=16)
    for _ in range(40):
        first = relay.step(observation=[0, 0])
        second = relay.step(observation=[0, 1], reward=1, state=first["state"])
        relay.step(observation=[0, 2], reward=1, terminated=True, state=second["state"])
        relay.learn()
    assert relay.trainer.steps == 80


@pytest.mark.parametrize("vanishing", [False, True])
def test_the_jobs_evaluation_is_of_the_first_episodes_that_its_best_checkpoint_plays_whole(vanishing):
    """Until training ends every step pays 1, and then 2. Of 30 copies, the first 20 have the longer episodes."""
    relay = Relay(total_steps=600, n_steps=60)
    lengths, ages = np.array([9] * 20 + [3] * 10), np.zeros(30, int)
    answer, examined = relay.step(observations=[[0, 0]] * 30), False
    while not relay.trainer.done:
        acted = np.array([action is not None for action in answer["actions"]])
        ages = (ages + 1) * acted
        if not examined and relay.policy.info.step:  # it starts again, so that all its episodes start together
            relay.trainer = RemoteTrainer(relay.spec, relay.trainer.state(), feed=relay)
            if vanishing:
                relay.step(observation=[0, 0], reward=2, state=relay.step(observation=[0, 0])["state"])
            answer, examined, ages = relay.step(observations=[[0, 0]] * 30), True, ages * 0
            continue
        outcome = {"rewards": (acted * (1 + examined)).tolist(), "terminated": (ages == lengths).tolist()}
        answer = relay.step(observations=[[0, 0]] * 30, state=answer["state"], **outcome)
        relay.learn()
    *trained, exam = relay.checkpoints
    best = [each for each in trained if each.confirmed][-1]
    assert exam.policy.to_bytes() == best.policy.to_bytes()
    assert (exam.confirmed.score, exam.confirmed.episodes, relay.trainer.steps) == (18, 20 - vanishing, 600)


@pytest.mark.parametrize("better", ["best", "last"])
def test_a_best_checkpoint_that_is_not_the_last_must_beat_it_in_episodes_of_their_own(better):
    """Training pays less and less. In an exam, a step pays 1 under the `better` policy, and 2 in its second exam."""
    relay, answer, exams = Relay(total_steps=600, n_steps=60), {"state": None}, []
    while not relay.trainer.done:
        step = relay.policy.info.step
        if step and relay.policy not in exams:
            exams.append(relay.policy)
        reward = ((step == 600) == (better == "last")) * (1 + (len(exams) == 3)) if step else -relay.sent
        answer = relay.step(observations=[[0, 0]] * 10, state=answer["state"])
        ends = {"rewards": [reward] * 10, "terminated": [True] * 10}
        answer = relay.step(observations=[[0, 0]] * 10, state=answer["state"], **ends)
        relay.learn()
    *trained, final = relay.checkpoints
    best = [each.step for each in trained if each.confirmed][-1]
    assert best < 600
    assert [each.info.step for each in exams] == [600, best, final.step]
    assert (final.step, final.confirmed.score) == (600 if better == "last" else best, 2)


def test_an_exam_goes_on_from_each_saved_state():
    """A job gives way every few seconds, which may be less than one episode."""
    relay, answer, steps = Relay(total_steps=60, n_steps=20), {"state": None}, 0
    while not relay.trainer.done:
        outcome = {"reward": -relay.sent, "terminated": steps % 3 == 2} if steps % 3 else {}
        answer, steps = relay.step(observation=[0, 0], state=answer["state"], **outcome), steps + 1
        relay.learn()
        if relay.trainer.evaluation_due:
            relay.trainer = RemoteTrainer(relay.spec, relay.trainer.state(), feed=relay)
        assert relay.sent < 60 + 3 * 2 * 22
    assert relay.sent >= 60 + 3 * 2 * 20  # three rounds
    assert relay.checkpoints[-1].confirmed.episodes == 20
