"""Writes three small generated tables, for docs/links.md. No user or place in them is real.

    python examples/visits.py

Each user lives in one town, and visits its places far more often than others.
"""

import numpy as np
import pandas as pd

USERS = 300
PLACES = 400
TOWNS = 10
VISITS = 4000
AT_HOME = 0.9  # the share of visits

random = np.random.default_rng(0)

users = random.integers(USERS, size=VISITS)
towns = np.where(random.random(VISITS) < AT_HOME, users % TOWNS, random.integers(TOWNS, size=VISITS))
places = random.integers(PLACES // TOWNS, size=VISITS) * TOWNS + towns
visits = pd.DataFrame({"user": [f"U{user:03}" for user in users], "place": [f"P{place:03}" for place in places]})
newcomer = pd.DataFrame({"user": "U999", "place": ["P003", "P013", "P023"]})

visits.to_csv("visits.csv", index=False)
pd.concat([visits, newcomer]).to_csv("later.csv", index=False)
pd.DataFrame({"user": "U001", "place": ["P011", "P012"]}).to_csv("pairs.csv", index=False)
