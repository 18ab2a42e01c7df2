import numpy as np
import pytest

from pgengine.analysis import exact
from pgengine.analysis.run import GradientAnalysis
from pgengine.analysis.spec import AnalysisRequest, resolve_analysis
from pgengine.envs.catalogue import describe
from pgengine.errors import InvalidInput
from pgengine.validation import validate
from tests.engine.answers import BANDIT, CORRIDOR, GAMMA_FACTOR, GRIDWORLD, LQR, QUEUE, mdp_of
from tests.engine.probes import trained

UNBIASED = ("reinforce", "baseline", "finite_difference")


def spec_of(environment, policy=None, **fields):
    request = validate(AnalysisRequest, {"kind": "gradient_analysis", "environment": environment, "seed": 0} | fields)
    return resolve_analysis(request, describe(request.environment), 2**33, policy and policy.info)


def analysed(environment, policy=None, **fields):
    run = GradientAnalysis(spec_of(environment, policy, **fields), policy=policy)
    while not run.done:
        run.advance()
    result = run.result()
    return result | {"estimators": {each["name"]: each for each in result["estimators"]}}


def test_a_baseline_cuts_the_bandits_variance_by_what_the_formula_says():
    means, scores = np.linspace(3.1, 4.9, 10), np.eye(10) - 0.1
    gradient = means @ scores / 10
    formula = [
        ((means - baseline) ** 2 + 1) @ (scores**2).sum(axis=1) / 10 - gradient @ gradient for baseline in (0, 4)
    ]
    assert formula == pytest.approx([15.564, 1.164], abs=5e-4)
    result = analysed(BANDIT, batch_episodes=2, estimates=6000, critic_batches=500, lambdas=[])
    assert result["reference"]["gradient"] == pytest.approx(gradient, abs=1e-6)
    assert [result["estimators"][name]["variance_per_episode"] for name in UNBIASED[:2]] == pytest.approx(
        formula, rel=0.04
    )
    assert result["estimators"]["baseline"]["cosine"] > result["estimators"]["reinforce"]["cosine"]


@pytest.mark.parametrize(
    ("environment", "gamma", "biased"),
    [(CORRIDOR, 1, "gae_0"), (GAMMA_FACTOR, 0.5, "no_discount"), (GRIDWORLD, 0.8, "no_discount")],
    ids=["corridor", "gamma factor", "gridworld"],
)
def test_unbiased_estimators_match_the_exact_gradient_and_a_biased_one_fails(environment, gamma, biased):
    result = analysed(environment, gamma=gamma, estimates=400, lambdas=[0, 1])
    reference = np.array(result["reference"]["gradient"])
    assert result["reference"]["exact"]
    for name, estimator in result["estimators"].items():
        within = (abs(estimator["mean"] - reference) <= 4 * np.array(estimator["standard_errors"]) + 1e-6).all()
        assert within == (estimator["largest_z"] <= 4)
        assert within or name not in (*UNBIASED, "gae_1")
    assert result["estimators"][biased]["largest_z"] > 4
    assert result["estimators"][biased]["bias"] > result["estimators"]["baseline"]["bias"]


def test_the_q_critic_is_unbiased_once_it_is_right():
    estimator = analysed({"id": BANDIT, "kwargs": {"means": [[1, 2], [4, 0]], "noise": 0}}, critic_batches=300)[
        "estimators"
    ]
    assert estimator["q_critic"]["largest_z"] <= 4


def test_the_corridors_reference_and_optimum():
    policy = trained(
        CORRIDOR, "reinforce", 1, net_arch="tabular", learning_rate=0, logits_init=np.log([0.95, 0.05]).tolist()
    ).snapshot()
    result, best = analysed(CORRIDOR, policy, gamma=1, estimates=2, critic_batches=2), 2 - 2**0.5
    assert result["reference"]["gradient"] == pytest.approx([-75.8947, 75.8947], rel=1e-4)
    assert result["optimum"]["distance"] == pytest.approx(best - 0.05)
    assert result["optimum"]["value_gap"] == pytest.approx(
        2 * 1.95 / (0.05 * 0.95) - 2 * (2 - best) / (best * (1 - best)), rel=1e-4
    )


@pytest.mark.parametrize("environment", [{"id": QUEUE, "max_episode_steps": 30}, "FrozenLake-v1"])
def test_a_networks_exact_gradient_is_the_slope_of_its_exact_value(environment):
    policy = trained(environment, "ppo", net_arch=[5]).snapshot()
    run = GradientAnalysis(spec_of(environment, policy, gamma=0.95), policy=policy)
    start, direction, values = policy.weights.parameters.copy(), np.random.default_rng(0).normal(size=len(run.free)), []
    for step in (1e-3, -1e-3):
        policy.weights.parameters[run.free] = start[run.free] + step * direction
        values.append(exact.solve(mdp_of(environment), exact.table(policy), 0.95, run.spec.horizon).value)
    assert run.reference.mean @ direction == pytest.approx((values[0] - values[1]) / 2e-3, rel=0.01)


def test_a_sampled_reference_is_within_its_stated_error_of_the_truth():
    """Two steps from K = b = log σ = 0: J = −2 − 2K − 3σ² + O(K², b²)."""
    result = analysed({"id": LQR, "max_episode_steps": 2}, gamma=1, estimates=100, reference_batches=400, epsilon=0.01)
    reference = result["reference"]
    assert (reference["exact"], reference["episodes"], result["optimum"]) == (False, 400 * 32, None)
    assert np.linalg.norm(np.subtract(reference["gradient"], [-2, 0, -6])) < 3 * reference["standard_error"] < 1
    assert all(result["estimators"][name]["largest_z"] <= 4 for name in UNBIASED)


def test_a_squashed_policys_score_agrees_with_finite_differences():
    environment = {"id": "Pendulum-v1", "max_episode_steps": 5}
    policy = trained(environment, "sac", 100, net_arch={"pi": [], "vf": [8]}).snapshot()
    result = analysed(environment, policy, estimates=100, reference_batches=2000, epsilon=0.01)
    assert result["estimators"]["finite_difference"]["largest_z"] <= 4
    assert result["reference"]["standard_error"] < 0.3 * result["reference"]["norm"]


@pytest.mark.parametrize("environment", [CORRIDOR, {"id": "CartPole-v1", "max_episode_steps": 9}, "Blackjack-v1"])
def test_an_analysis_taken_up_again_is_the_undisturbed_one(environment):
    small = {"batch_episodes": 4, "estimates": 3, "critic_batches": 2, "reference_batches": 2}
    spec = spec_of(environment, **small)
    whole, broken = GradientAnalysis(spec), GradientAnalysis(spec)
    while not broken.done:
        broken.advance(0)
        broken = GradientAnalysis(spec, broken.state())
    whole.advance(1000)
    assert (broken.result(), broken.steps) == (whole.result(), spec.total_steps)


def test_a_policy_for_other_spaces_is_refused():
    with pytest.raises(InvalidInput, match="environment: pgengine/Bandit-v0 has other spaces than the policy"):
        spec_of(BANDIT, trained(CORRIDOR, "reinforce").snapshot())
