"""A shop learns which offer to show each visitor, from its own live decisions and from sales that it hears of late.

The visitors are simulated, so that the result can be held against the best policy. The server knows nothing of how.
"""

import secrets
import time

import numpy as np

from pgengine_client import Client

OFFERS = ("nothing", "free shipping", "a discount", "a gift")
WAIT_SECONDS = 2  # a real shop would wait hours
rng = np.random.default_rng()


def visitors(count):
    """Each one's basket in euros, earlier orders and distance in kilometres; and the offers that are available."""
    seen = np.column_stack([rng.uniform(20, 100, count), rng.poisson(2, count), rng.uniform(0, 800, count)])
    return seen, np.column_stack([np.ones((count, 3), bool), rng.random(count) < 0.7])  # gifts run out


def prospects(seen):
    """For each offer, the chance of a sale and its profit."""
    basket, orders, distance = seen.T[:, :, None]
    appeal = np.hstack([orders / 2 - 1.5, distance / 130 - 3.5, 2 - 1.5 * orders, 4 - basket / 12])
    return 1 / (1 + np.exp(-appeal)), 0.4 * basket - np.hstack(
        [0 * basket, 1 + distance / 400, basket / 20, 2 + 0 * basket]
    )


def trade(client, shop, batches):
    """Sales are reported late and in any order. A visit with no sale is never reported, and earns the default 0."""
    unreported = []
    for _ in range(batches):
        seen, available = visitors(500)
        answer = client.act_batch(shop, seen, action_mask=available)
        client.reward_batch(shop, unreported)
        chance, profit = (table[np.arange(len(seen)), answer["actions"]] for table in prospects(seen))
        sales = rng.permutation(np.flatnonzero(rng.random(len(seen)) < chance))
        unreported = [{"decision_id": answer["decision_ids"][sale], "reward": profit[sale]} for sale in sales]
    client.reward_batch(shop, unreported)
    time.sleep(WAIT_SECONDS)


def share_of_best(client, shop, exploration):
    """What the deployment's policy truly earns, with that much exploration, over what the best policy does."""
    seen, available = visitors(10_000)
    policy = client.act_batch(client.deployment(shop)["policy_id"], seen, action_mask=available)["probabilities"]
    played = (1 - exploration) * np.array(policy) + exploration * available / available.sum(axis=1, keepdims=True)
    earnings = np.multiply(*prospects(seen)) * available
    return (played * earnings).sum() / earnings.max(axis=1).sum()


with Client() as client:
    shop, candidate = f"shop-{secrets.token_hex(3)}", None
    client.deploy(
        shop,
        observation_space={"type": "box", "shape": [3]},
        action_space={"type": "discrete", "n": len(OFFERS)},
        logging={"exploration": 0.03, "reward_wait_seconds": WAIT_SECONDS},
    )
    print(f"{shop} starts uniform, at {share_of_best(client, shop, 0.03):.1%} of the best policy's profit.")
    for day in range(1, 5):
        trade(client, shop, batches=24)
        log = client.log_dataset(shop)["id"]
        if candidate:  # yesterday's, so today's decisions are new to it
            result = client.estimate(candidate, log)["result"]
            gain = result["improvement"]
            if gain and gain["low"] > 0:
                client.promote(shop, candidate, note=f"day {day}")
                print(f"Day {day}: promoted, for {gain['low']:.2f} to {gain['high']:.2f} euros more a visitor.")
            else:
                print(f"Day {day}: not promoted; {result['reason'] or 'the gain is not certain'}.")
        if day < 4:
            candidate = client.train(None, "offline_pg", dataset=log, total_steps=400_000)["policy_id"]
    print(f"Exploration included, it ends at {share_of_best(client, shop, 0.03):.1%} of the best policy's profit.")
