"""Reading, fitting, writing and recording datasets, and the library's use of them."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import pgengine
from pgengine.datasets import reading, writing
from pgengine.datasets.columns import ReadOptions
from pgengine.datasets.dataset import Dataset
from pgengine.datasets.recording import Recording, RecordRequest, resolve_recording
from pgengine.envs.catalogue import describe
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.errors import InvalidInput
from pgengine.validation import validate
from tests.engine.probes import trained

CLEAN = "obs_0,obs_1,action\n0.5,-1250.25,1\n2,0.125,0\n"
LINES = '{"observation": [0.5, -1250.25], "action": 1}\n{"observation": [2, 0.125], "action": 0}\n'


def read(text, limit=2**30, **options):
    return reading.read(text if isinstance(text, bytes) else text.encode(), validate(ReadOptions, options), limit)


def values(dataset):
    extras = {name: column.tolist() for name, column in dataset.extras.items()}
    return dataset.observations.tolist(), dataset.actions.tolist(), extras


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("-1250.25", '"−1,250.25"'),
        "Zoë's runs, by action\n\n".encode("cp1252") + CLEAN.encode(),
        "sep=;\nobs_0;obs_1;action\n0,5;-1.250,25;1\n2;0,125;0",
        'obs_0,obs_1,action\n"0,5","-1250,25",1\n2,"0,125",0',
        ", Action ,Observation 2,OBSERVATION[1],next_obs_0,action_prob\n0,1.0,-1250.25,.5,7,1\n1,0.0,0.125,2,7,1",
        "obs_0,obs_1,action\n0.5,-1250.25,TRUE\nobs_0,obs_1,action\n# more\n2,1.25e-1,FALSE",
        'state,action\n"[0.5, -1250.25]",1\n"(2, 0.125)",0',
        'obs,action\n[ 5.0e-01 -1.25025e+03],[1]\n"array([2.   , 0.125], dtype=float32)",[0]',
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
        '{"obs_1": -1250.25, "obs_0": 0.5, "action": 1}\n{"Action": 0, "obs_0": 2, "obs_1": 0.125, "note": "x"}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(text):
    dataset = read(text)
    assert values(dataset) == ([[0.5, -1250.25], [2, 0.125]], [[1], [0]], {})
    assert (dataset.info.observation_space.shape, dataset.info.action_space.n) == ((2,), 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (b"PK\3\4\0\0", "not a text file"),
        ("obs,action\n", "no rows"),
        ("0.1,0.2,1\n", "found no header"),
        ("Runs\nx,y,reward,action\n1,2,3,4", "line 2: no column is named observation.*from: x,y$"),
        ("obs_0,obs_2,action\n1,2,3", "line 1: .*obs_0,obs_2 are not one numbered series"),
        ("obs,state,action\n1,2,3", "not one numbered series"),
        ("obs_0,obs_0,action\n1,2,3", "not one numbered series"),
        (CLEAN + "\n1,,0", "line 5: obs_1: a value is missing"),
        (CLEAN + "1,nan,0", "line 4: obs_1: expected finite"),
        (CLEAN + "1,2,left", "line 4: action: 'left' is not a number"),
        (CLEAN + "0,5,2,1", "line 4: 4 cells, but the header has 3"),
        (CLEAN + '"0,5",2,1', "line 4: obs_0: '0,5' is not a number with '.' as"),
        (CLEAN + '1,"2,0\n1,2,0', "line 4: not valid CSV"),
        (CLEAN + "1,2,0\n" * 5000 + "1,x,0", "line 5004: obs_1"),
        ("obs;action\n1,234;1", "line 2: .*set the option decimal"),
        ("obs;action\n1.234;1", "line 2: .*set the option decimal"),
        ('obs,action\n"[1\n 2]",1\n[1 2 3],0', "line 4: obs: expected a list of 2, got a list of 3"),
        ("obs,action\n[1 ... 2],1", "line 2: obs: '...' is not a number"),
        ('obs,action\n"[1, 2]",1\n3,1', "line 3: obs: expected a list of 2"),
        (LINES + '\n{"observation": [1, 2]', "line 4: not valid JSON"),
        (LINES + '{"observation": [1, 2]}', "line 3: no column is named action"),
        (LINES + '{"observation": [1, null], "action": 1}', "line 3: observation: expected numbers only"),
        ("// by hand\n" + LINES, "line 1: not valid JSON"),
        ('[{"observation": 1, "action": 1}]', "line 1: expected one object on each line"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_or_ambiguous_file_is_refused_with_the_line_and_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text)


def test_options_say_what_the_file_leaves_open():
    text = "Höhe;t;Zug;Reward;episode\n1,234;9;2;0;first".encode("cp1252")
    with pytest.raises(InvalidInput, match="give its encoding"):
        read(text, observation="Höhe", action="zug")
    options = {"observation": "Höhe", "action": "zug", "encoding": "cp1252"}
    dataset = read(text, **options, decimal=",", action_space={"type": "discrete", "n": 5})
    assert values(dataset) == ([[1.234]], [[2]], {"reward": [0]})
    assert (dataset.info.ignored_columns, dataset.info.action_space.n) == (("t", "episode"), 5)
    dataset = read(text, **options, decimal=".", action_space="continuous", observation_space="discrete")
    assert (dataset.info.observation_space.n, dataset.info.action_space.type) == (1235, "box")
    with pytest.raises(InvalidInput, match="nvec and start need"):
        read(CLEAN, action_space={"type": "multi_discrete", "shape": [1], "nvec": [2, 2], "start": [0]})
    with pytest.raises(InvalidInput, match="has 1 number, but the space needs 1000000000000"):
        read(CLEAN, action_space={"type": "multi_binary", "shape": [10**12]})
    with pytest.raises(InvalidInput, match="limit of 40 bytes"):
        read(CLEAN, limit=40)


@given(st.text('01.,;"\n\t []{}():-e', max_size=30), st.sampled_from(["obs,action\n", "obs;action\n", '{"obs": ']))
def test_any_text_is_read_or_refused(rest, start):
    try:
        dataset = read(start + rest)
    except InvalidInput:
        return
    assert np.isfinite(dataset.observations).all()


def test_rows_are_fitted_to_spaces_by_key_and_a_misfit_is_named_by_its_line():
    rows = [{"observation": {"a": [0.5, 2], "z": z}, "action": [[0.25], move]} for z, move in [(-1, 6), (0, 5)]]
    dataset = read("\n\n".join(map(json.dumps, rows)))
    observations = from_gymnasium(spaces.Dict([("z", spaces.Discrete(2, start=-1)), ("a", spaces.Box(0, 1, (2,)))]))

    def actions(high=1, n=2):
        return from_gymnasium(spaces.Tuple([spaces.Box(0, high, (1,)), spaces.Discrete(n, start=5)]))

    fitted = dataset.demonstrations(observations, actions())
    assert (fitted.observations.tolist(), fitted.actions.tolist()) == (
        [[0, 0.5, 2], [1, 0.5, 2]],
        [[0.25, 1], [0.25, 0]],
    )
    for misfit, cause in [
        ((observations, actions(n=1)), "line 1: number 2 of the action is 6, but must be a whole number from 5 to 5"),
        ((observations, actions(high=0.2)), "line 1: number 1 of the action is 0.25"),
        ((from_gymnasium(spaces.Box(0, 1, (3,))), actions()), "2 numbers under 'a'.*needs 3 numbers"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            dataset.fitted(*misfit)
    for format in ("csv", "jsonl"):
        again = read(b"".join(writing.write(dataset, format)))
        assert (values(again), again.info) == (values(dataset), dataset.info)


@pytest.mark.parametrize("environment", ["Pendulum-v1", "Blackjack-v1"])
def test_a_recording_resumes_exactly_and_reads_back_from_every_format(environment):
    policy = trained(environment, "ppo", 64).snapshot()
    fields = {"environment": environment, "total_steps": 450, "deterministic": False}
    request = RecordRequest(kind="record", policy="a", **fields)
    spec = resolve_recording(request, describe(request.environment), policy.info, 2**20)
    whole, broken = Recording(spec, policy=policy), Recording(spec, policy=policy)
    whole.advance(60)
    while not broken.done:
        broken = Recording(spec, broken.state(), policy=policy)
        broken.advance(0)
    dataset = whole.dataset()
    assert (dataset.info.rows, broken.reproducible) == (450, True)
    assert broken.dataset().to_bytes() == dataset.to_bytes()
    assert values(Dataset.from_bytes(dataset.to_bytes())) == values(dataset)
    for format in ("csv", "jsonl"):
        assert values(read(b"".join(writing.write(dataset, format)))) == values(dataset)
    with pytest.raises(InvalidInput, match="total_steps: at most"):
        resolve_recording(request, describe(request.environment), policy.info, 1000)


def test_the_library_records_what_happened_then_imitates_and_analyses(tmp_path):
    mars = {"id": "Pendulum-v1", "kwargs": {"g": 3.7}, "max_episode_steps": 30}
    teacher = pgengine.train(mars, "ppo", total_steps=64, hyperparameters={"n_envs": 1, "n_steps": 64}, seed=0)
    dataset = pgengine.record(teacher, total_steps=90, deterministic=True)
    assert dataset.extras["episode"].tolist() == [0] * 30 + [1] * 30 + [2] * 30
    env, (cos, sin, speed) = gymnasium.make("Pendulum-v1", g=3.7).unwrapped, dataset.observations[0]
    env.state = np.array([np.arctan2(sin, cos), speed])
    for row in range(5):
        assert dataset.actions[row] == pytest.approx(teacher.policy.act(dataset.observations[row], deterministic=True))
        observation, reward, *_ = env.step(dataset.actions[row])
        assert observation == pytest.approx(dataset.observations[row + 1], abs=1e-4)
        assert reward == pytest.approx(dataset.extras["reward"][row], abs=1e-4)
    with pytest.raises(InvalidInput, match="environment: required"):
        pgengine.record(teacher.policy)

    pgengine.write_dataset(dataset, tmp_path / "rows.csv")
    pupil = pgengine.train(None, "mle", dataset=tmp_path / "rows.csv", total_steps=640)
    assert pupil.evaluation.metric == "log_likelihood"
    pupil.policy.save(tmp_path / "pupil")
    still = {"n_envs": 1, "n_steps": 64, "learning_rate": 1e-12, "net_arch": pupil.spec.hyperparameters["net_arch"]}
    heir = pgengine.train(mars, "ppo", init_from=tmp_path / "pupil", total_steps=64, hyperparameters=still)
    assert heir.policy.weights.state_dict()["actor.0.weight"] == pytest.approx(
        pupil.policy.weights.state_dict()["actor.0.weight"], abs=1e-6
    )
    assert pgengine.analyze(environment="pgengine/Bandit-v0", estimates=5, critic_batches=2).reference.exact
