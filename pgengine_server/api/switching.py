"""What may be asked of a deployment, and the values that each request gives it."""

from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, StrictBool

from pgengine.decisions import rule
from pgengine.errors import InvalidInput
from pgengine.layout import same_layout
from pgengine.policy_info import PolicyInfo
from pgengine.spaces import Space
from pgengine.task import Spaces
from pgengine.text.info import is_text
from pgengine.validation import Model, real, validate, whole
from pgengine_server.api.problems import named_by
from pgengine_server.store import Conflict, Database, checkpoints, deployments, uploads
from pgengine_server.store.checkpoints import Checkpoint
from pgengine_server.store.deployments import Change, Deployment, LookUp

_SPACES = ("observation_space", "action_space")


def _not_an_id(name: str) -> str:
    if not checkpoints.is_deployment(name):
        raise ValueError("cannot start with job_ or ckpt_")
    return name


_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"), AfterValidator(_not_an_id)]
_Policy = Annotated[
    str, Field(max_length=200, description="A checkpoint's id, or a job or deployment for its policy now.")
]
_Note = Annotated[str | None, Field(max_length=1000, description="For the history.")]
_Kept = Annotated[int, whole(0, 100), Field(description="How many replaced policies stay pinned for rollbacks.")]


class DeploymentRequest(Model):
    """Either a `policy`, or two spaces for a uniform one."""

    name: _Name
    policy: _Policy | None = None
    observation_space: Space | None = None
    action_space: Space | None = None
    logging: rule.Logging | None = None
    """`{}` to log with the defaults, as a uniform policy does unless this is null."""
    keep_previous: _Kept = 5
    note: _Note = None

    def create(self, db: Database) -> Deployment:
        spaces, logging = {name: space for name in _SPACES if (space := getattr(self, name))}, self.logging
        if bool(spaces) == (self.policy is not None):
            raise InvalidInput.of("policy", "give either a policy, or observation_space and action_space")
        if self.policy is None:
            policy = rule.uniform(validate(Spaces, spaces))
            deployments.check_free(db, self.name)  # or a refusal would leave the file behind
            checkpoint = uploads.create(db, policy.to_bytes(), policy.info.model_dump(mode="json"), "uniform")
            logging = logging if "logging" in self.model_fields_set else rule.Logging()
        else:
            checkpoint = _named(lambda name: checkpoints.resolve(db, name), self.policy)
        if logging:
            _check_loggable(checkpoint, "logging")
        values = {"policy_id": checkpoint.id, "logging": logging and logging.model_dump(), **_spaces(checkpoint)}
        return deployments.create(db, self.name, values | {"keep_previous": self.keep_previous}, self.note)


class ChangeRequest(Model):
    kind: ClassVar[Change]
    note: _Note = None
    expected_version: Annotated[int, whole(1, 10**15)] | None = None
    """If the deployment is at another, nothing is changed and the answer is 409. This makes a retry safe too."""

    def edit(self, old: Deployment, look_up: LookUp) -> dict[str, Any]:
        raise NotImplementedError


class _Switch(ChangeRequest):
    allow_other_spaces: StrictBool = False
    """Go ahead even if queries that work now would not: the policy has other spaces, or requires masks."""

    def _to(self, new: Checkpoint, old: Deployment, look_up: LookUp) -> dict[str, Any]:
        misfit = _misfit(new, old, look_up)
        if misfit and not self.allow_other_spaces:
            raise InvalidInput.of("policy", f"{misfit}; if you mean it, give allow_other_spaces")
        if old.logging:
            _check_loggable(new, "policy")
        return {"policy_id": new.id, "trial": None} | (_spaces(new) if misfit else {})


class PromoteRequest(_Switch):
    kind = "promote"
    policy: _Policy

    def edit(self, old: Deployment, look_up: LookUp) -> dict[str, Any]:
        new = _named(look_up, self.policy)
        previous = old.previous if new.id == old.policy_id else [old.policy_id, *old.previous]
        return self._to(new, old, look_up) | {"previous": previous}


class RollbackRequest(_Switch):
    kind = "rollback"

    def edit(self, old: Deployment, look_up: LookUp) -> dict[str, Any]:
        if not old.previous:
            raise Conflict("the deployment has no earlier policy to go back to")
        return self._to(look_up(old.previous[0]), old, look_up) | {"previous": old.previous[1:]}


class TrialRequest(ChangeRequest):
    kind = "trial"
    policy: _Policy
    share: Annotated[float, real(gt=0, lt=1)]
    """Of the traffic."""

    def edit(self, old: Deployment, look_up: LookUp) -> dict[str, Any]:
        new = _named(look_up, self.policy)
        if misfit := "is the deployment's policy already" if new.id == old.policy_id else _misfit(new, old, look_up):
            raise InvalidInput.of("policy", misfit)
        if old.logging:
            _check_loggable(new, "policy")
        return {"trial": {"policy_id": new.id, "share": self.share}}


class EndTrial(ChangeRequest):
    kind = "end_trial"

    def edit(self, old: Deployment, look_up: LookUp) -> dict[str, Any]:
        return {"trial": None}


class SettingsRequest(ChangeRequest):
    """What is left out stays as it is, inside `logging` too."""

    kind = "settings"
    logging: rule.Logging | None = None
    """Null to stop logging. The log stays, and still takes rewards."""
    keep_previous: _Kept | None = None

    def edit(self, old: Deployment, look_up: LookUp) -> dict[str, Any]:
        values: dict[str, Any] = {} if self.keep_previous is None else {"keep_previous": self.keep_previous}
        if self.logging is None:
            return values | ({"logging": None} if "logging" in self.model_fields_set else {})
        for policy in old.serving:
            _check_loggable(look_up(policy), "logging")
        underlying = old.logging or rule.Logging().model_dump()
        return values | {"logging": underlying | self.logging.model_dump(exclude_unset=True)}


def _named(look_up: LookUp, policy: str) -> Checkpoint:
    with named_by("policy"):
        return look_up(policy)


def _spaces(checkpoint: Checkpoint) -> dict[str, Any]:
    return {name: checkpoint.info.get(name) for name in _SPACES}


def _info(checkpoint: Checkpoint) -> PolicyInfo | None:
    """None for a language model."""
    return None if is_text(checkpoint.info) else PolicyInfo.model_validate(checkpoint.info)


def _misfit(checkpoint: Checkpoint, old: Deployment, look_up: LookUp) -> str | None:
    new, now = _info(checkpoint), _info(look_up(old.policy_id))
    if not (new and now):
        return None if new is now else "one of it and the deployment's policy is a language model, and one is not"
    if not same_layout(new.observation_space, now.observation_space):
        return "has another observation space than the deployment"
    if new.action_space != now.action_space:
        return "has another action space than the deployment"
    if new.masked and not (now.masked or old.logging):
        return "requires action masks, which the deployment's queries need not have"
    return None


def _check_loggable(checkpoint: Checkpoint, field: str) -> None:
    info = _info(checkpoint)
    if reason := rule.unloggable(info.action_space, info) if info else "a language model's answers cannot be logged":
        raise InvalidInput.of(field, reason)
