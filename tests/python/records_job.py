"""The job that an agent does in one step, in each framework: load records, join them and plot them."""

import asyncio
import secrets

from secret_search import code_to_find

SECRET = secrets.token_hex(16)
REGIONS = ["north", "south", "east", "west"]


def _fetch_orders(token, count):
    assert token == SECRET
    return [{"id": n, "customer": n % 20, "amount": n} for n in range(count)]


def load_orders(count: int) -> list[dict[str, int]]:
    """Returns the first `count` orders, each with its `id`, `customer` and `amount`."""
    return _fetch_orders(SECRET, count)


async def find_region(customer: int) -> str:
    """Returns the region of a customer."""
    await asyncio.sleep(0)
    return REGIONS[customer % 4]


TOOLS = [load_orders, find_region]

CODE = """
import matplotlib.pyplot as plt
import pandas as pd

orders = pd.DataFrame(load_orders(count=200))
customers = pd.DataFrame({"customer": n, "region": find_region(customer=n)} for n in range(20))
totals = orders.merge(customers, on="customer").groupby("region")["amount"].sum()
totals.plot.bar()
plt.savefig("totals.png")
print(len(orders), "orders:", ", ".join(f"{name} {total}" for name, total in totals.items()))
"""
PRINTED = "200 orders: east 5000, north 4900, south 4950, west 5050"

# This code prints `[]` if the secret is nowhere in its sandbox.
SEARCH = code_to_find(SECRET)
