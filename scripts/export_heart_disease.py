"""Write the heart disease data set to standard output, as the README's example table."""

import sys

import pandas as pd

from dgkit.data import load_heart_disease

data = load_heart_disease()
table = pd.DataFrame(data.X, columns=data.feature_names)
table.assign(outcome=data.y, hospital=data.domains).to_csv(
    sys.stdout, index=False, lineterminator="\n"
)
