"""Stable-Baselines3's `predict` at /predict, behind FastAPI or LitServe. FastAPI also has /empty, which does nothing.

python serve.py fastapi|litserve PORT
"""

import sys

import litserve
import numpy as np
import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from stable_baselines3 import PPO

torch.set_num_threads(1)
model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
app = FastAPI()


class Query(BaseModel):
    observation: list[float] | None = None
    observations: list[list[float]] | None = None


def actions(observations: object) -> list[int]:
    return model.predict(np.array(observations, np.float32), deterministic=True)[0].tolist()


@app.post("/empty")
async def empty(query: Query) -> dict[str, int]:
    return {"action": 0}


@app.post("/predict")
async def predict(query: Query) -> dict[str, list[int]]:
    return {"actions": actions(query.observations or [query.observation])}


class Batching(litserve.LitAPI):
    def decode_request(self, request: dict) -> list[list[float]]:
        return request.get("observations") or [request["observation"]]

    def batch(self, requests: list) -> list:
        return requests

    def predict(self, requests: list) -> list[list[int]]:
        found = iter(actions([row for rows in requests for row in rows]))
        return [[next(found) for _ in rows] for rows in requests]

    def encode_response(self, found: list[int]) -> dict[str, list[int]]:
        return {"actions": found}


if __name__ == "__main__":
    where = {"host": "127.0.0.1", "port": int(sys.argv[2]), "log_level": "warning"}
    if sys.argv[1] == "litserve":
        batching = Batching(max_batch_size=32, batch_timeout=0.001)
        litserve.LitServer(batching, accelerator="cpu", fast_queue=True).run(**where, generate_client_file=False)
    else:
        uvicorn.run(app, **where)
