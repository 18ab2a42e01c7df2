"""Deployments and their decisions."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from pgengine_client.connection import path_of
from pgengine_client.jobs import Jobs
from pgengine_client.resources import Dataset, Job

RewardStatus = Literal["counted", "late", "conflict", "unknown"]


class Logging(TypedDict, total=False):
    exploration: float
    reward_wait_seconds: float
    default_reward: float
    episode_seconds: float


class _Settings(TypedDict, total=False):
    logging: Logging | None
    keep_previous: int


class DeployOptions(_Settings, total=False):
    observation_space: Mapping[str, Any]
    action_space: Mapping[str, Any]
    note: str | None


class ChangeOptions(TypedDict, total=False):
    note: str | None
    expected_version: int | None


class SwitchOptions(ChangeOptions, total=False):
    allow_other_spaces: bool


class SettingsOptions(ChangeOptions, _Settings, total=False):
    pass


class EstimateOptions(TypedDict, total=False):
    per: Literal["episode", "decision"]
    deterministic: bool
    name: str | None
    seed: int | None


class Reward(TypedDict):
    decision_id: str
    reward: float
    key: NotRequired[str]


class Deployment(TypedDict):
    name: str
    version: int
    policy_id: str
    trial: dict[str, Any] | None
    previous: list[str]
    keep_previous: int
    logging: Logging | None
    observation_space: dict[str, Any] | None
    action_space: dict[str, Any] | None
    created_at: str
    updated_at: str


class Deployments(Jobs):
    def deploy(self, name: str, policy: str | None = None, **options: Unpack[DeployOptions]) -> Deployment:
        """Make a deployment of a policy or, given two spaces instead, of a uniform one that logs."""
        return self._change("POST", {"name": name, "policy": policy, **options})

    def deployments(self) -> Iterator[Deployment]:
        """Newest first."""
        return self._pages("/v1/deployments")

    def deployment(self, name: str) -> Deployment:
        return cast(Deployment, self._send("GET", path_of("deployments", name)).json())

    def deployment_history(self, name: str) -> Iterator[dict[str, Any]]:
        """Newest first."""
        return self._pages(path_of("deployments", name, "history"))

    def configure_deployment(self, name: str, **options: Unpack[SettingsOptions]) -> Deployment:
        """What is left out stays as it is. `logging=None` stops logging."""
        return self._change("PATCH", options, name)

    def promote(self, name: str, policy: str, **options: Unpack[SwitchOptions]) -> Deployment:
        """Give all the traffic to this policy. Any trial ends, as it does on a rollback."""
        return self._change("POST", {"policy": policy, **options}, name, "promote")

    def rollback(self, name: str, **options: Unpack[SwitchOptions]) -> Deployment:
        return self._change("POST", options, name, "rollback")

    def start_trial(self, name: str, policy: str, share: float, **options: Unpack[ChangeOptions]) -> Deployment:
        return self._change("PUT", {"policy": policy, "share": share, **options}, name, "trial")

    def end_trial(self, name: str) -> Deployment:
        return self._change("DELETE", None, name, "trial")

    def delete_deployment(self, name: str, *, discard_log: bool = False) -> None:
        self._send("DELETE", path_of("deployments", name), params={"discard_log": discard_log}, retry=False)

    def reward(self, name: str, decision_id: str, reward: float, *, key: str = "") -> RewardStatus:
        """Says "counted" or "late". Rewards with different keys add up; a repeat counts once."""
        body = {"decision_id": decision_id, "reward": reward, "key": key}
        return cast(RewardStatus, self._send("POST", path_of("deployments", name, "rewards"), body).json()["status"])

    def reward_batch(self, name: str, rewards: Iterable[Reward]) -> list[RewardStatus]:
        """Up to 10,000. One that is "unknown" or a "conflict" is not stored, and does not keep the others out."""
        response = self._send("POST", path_of("deployments", name, "rewards"), {"rewards": list(rewards)})
        return cast(list[RewardStatus], response.json()["statuses"])

    def decisions(self, name: str) -> Iterator[dict[str, Any]]:
        """Newest first, fetched a page at a time."""
        return self._pages(path_of("deployments", name, "decisions"))

    def decision(self, name: str, decision_id: str) -> dict[str, Any]:
        return dict(self._send("GET", path_of("deployments", name, "decisions", decision_id)).json())

    def delete_decisions(self, name: str, *, before: datetime | str) -> None:
        """The settled episodes that began before then."""
        self._send("DELETE", path_of("deployments", name, "decisions"), params={"before": _time(before)})

    def log_summary(self, name: str, *, last: int | None = None, points: int | None = None) -> dict[str, Any]:
        """Counts and mean rewards of the `last` decisions: in all, by policy and over time."""
        params = {"last": last, "points": points}
        return dict(self._send("GET", path_of("deployments", name, "summary"), params=params).json())

    def log_dataset(
        self,
        deployment: str,
        *,
        name: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        late_rewards: bool = False,
    ) -> Dataset:
        """Make a dataset of the settled decisions."""
        body = {"name": name, "since": _time(since), "until": _time(until), "late_rewards": late_rewards}
        return cast(
            Dataset, self._send("POST", path_of("deployments", deployment, "datasets"), body, retry=False).json()
        )

    def estimate(self, policy: str, dataset: str, **options: Unpack[EstimateOptions]) -> Job:
        """Estimate what the policy would have earned on a log's dataset. The job has the `result`."""
        return self._succeed(self.create({"kind": "estimate", "policy": policy, "dataset": dataset, **options})["id"])

    def _change(self, method: str, body: Mapping[str, Any] | None, *path: str) -> Deployment:
        return cast(Deployment, self._send(method, path_of("deployments", *path), body, retry=False).json())


def _time(time: datetime | str | None) -> str | None:
    return time.astimezone().isoformat() if isinstance(time, datetime) else time
