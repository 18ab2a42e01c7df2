"""Showing what a job has found."""

from typing import TYPE_CHECKING, Any

import typer

from pgengine_server.cli.terminal import headed, print_table

if TYPE_CHECKING:
    from pgengine_client import Evaluation

_ROWS = ("logged", "ips", "self_normalised", "doubly_robust", "improvement")


def print_estimate(result: dict[str, Any]) -> None:
    used = f"{result['decisions']} decisions in {result['episodes']} episodes ({result['excluded_decisions']} left out)"
    typer.echo(f"{used}; effective sample size {result['effective_sample_size']:.0f}.")
    if not result["supported"]:
        typer.echo(f"The log cannot support an estimate: {result['reason']}.")
        return
    rows = (result[name] | {"name": name} for name in _ROWS)
    print_table(rows, {"": "name", "VALUE": "value", "95% LOW": "low", "95% HIGH": "high"})


def summary(result: "Evaluation") -> str:
    score, episodes = f"{result['score']:.5g}", f"{result['episodes']} fresh episodes"
    if result["metric"] == "log_likelihood":
        return f"Log-likelihood {score} on held-out rows."
    if result["kl"] is not None:
        episodes += f", at a KL of {result['kl']:.3g} from the starting model"
    if result["cut_off"]:
        episodes += f", {result['cut_off']} of them cut off by eval_max_steps"
    if result["metric"] == "return":
        score += f" ± {result['std_return']:.3g}"
    return f"{result['metric'].replace('_', ' ').capitalize()} {score} on {episodes}."


def print_analysis(result: dict[str, Any]) -> None:
    reference = result["reference"]
    sample = f"from {reference['episodes']} episodes, with a standard error of {reference['standard_error']:.3g}"
    source = "exact" if reference["exact"] else sample
    typer.echo(f"The gradient of {result['parameters']} parameters has norm {reference['norm']:.5g} ({source}).")
    figures = headed("variance", "bias", "largest_z", "cosine", "cosine_of_mean")
    print_table(result["estimators"], {"ESTIMATOR": "name", **figures})
    if best := result["optimum"]:
        values = f"The policy's value is {best['policy_value']:.5g} and the optimum's {best['value']:.5g}"
        typer.echo(f"{values}; their probabilities are {best['distance']:.3g} apart.")
