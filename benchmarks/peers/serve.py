"""An empty FastAPI route at /empty, and FastAPI around Stable-Baselines3's `predict` at /predict.

python serve.py PORT
"""

import sys

import numpy as np
import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from stable_baselines3 import PPO


class Query(BaseModel):
    observation: list[float]


torch.set_num_threads(1)
model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
app = FastAPI()


@app.post("/empty")
async def empty(query: Query) -> dict[str, int]:
    return {"action": 0}


@app.post("/predict")
async def predict(query: Query) -> dict[str, int]:
    return {"action": int(model.predict(np.array(query.observation, np.float32), deterministic=True)[0])}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
