"""The FastAPI app."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.types import ASGIApp

from pgengine.errors import InvalidInput, Problem
from pgengine.validation import nearest
from pgengine_server.api import dashboard, openapi
from pgengine_server.api.access.guard import Guard
from pgengine_server.api.access.origins import with_cors
from pgengine_server.api.inputs import refuse_unknown_parameters
from pgengine_server.api.problems import REFUSALS, documented, explain, problem
from pgengine_server.api.routes import (
    acting,
    catalogue,
    checkpoints,
    curves,
    datasets,
    decisions,
    deployments,
    episodes,
    events,
    experiments,
    exports,
    findings,
    generation,
    health,
    job_lists,
    jobs,
    kserve,
    metrics,
    policies,
    simulators,
    webhooks,
)
from pgengine_server.api.services import Services
from pgengine_server.api.serving.shortcut import Shortcut
from pgengine_server.api.tracing import Tracing

_RESOURCES = (
    health,
    catalogue,
    jobs,
    job_lists,
    curves,
    events,
    findings,
    checkpoints,
    simulators,
    policies,
    acting,
    generation,
    episodes,
    exports,
    kserve,
    deployments,
    decisions,
    datasets,
    experiments,
    webhooks,
    metrics,
    dashboard,
)
_QUERIES = (acting.act, decisions.give_rewards, kserve.infer)


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Ours go around FastAPI's, which a query never enters. So a page on another origin can read a 500 too."""
        services: Services = self.state.services
        queries = [route for resource in _RESOURCES for route in resource.router.routes if route.endpoint in _QUERIES]
        routes = Shortcut(super().build_middleware_stack(), queries, services)
        guarded = Guard(routes, services.settings, services.keyring)
        return Tracing(with_cors(kserve.OwnErrors(guarded), services.settings))

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = openapi.complete(super().openapi())
        return self.openapi_schema


def create_app(services: Services) -> FastAPI:
    app = _App(
        title="pgengine",
        summary="Train policy-gradient agents and query their policies.",
        version=version("pgengine"),
        dependencies=[Depends(refuse_unknown_parameters)],
        exception_handlers={
            **dict.fromkeys((*REFUSALS, Exception), _explain),
            RequestValidationError: _explain_parameters,
            404: _explain_path,
        },
        responses=documented(401, 403, 422, 429, 500, 503),
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        # Left on, it costs each query 4 microseconds, and sends data wherever an OTEL_ variable points.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        docs_url=None,  # both pages would load their scripts from another site
        redoc_url=None,
    )
    app.state.services = services
    for resource in _RESOURCES:
        app.include_router(resource.router)
    return app


async def _explain(_: Request, error: Exception) -> Response:
    return explain(error)


async def _explain_parameters(_: Request, error: RequestValidationError) -> Response:
    return explain(InvalidInput(*(Problem(str(each["loc"][1]), each["msg"]) for each in error.errors()[:20])))


async def _explain_path(request: Request, _: Exception) -> Response:
    path = nearest(request.scope["path"], request.app.openapi()["paths"])
    return problem(
        404, f"there is no such path; the nearest is {path}" if path else "no such path; /openapi.json lists them"
    )
