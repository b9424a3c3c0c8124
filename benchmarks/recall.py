"""Measure the set predictors' pass rate and mean set size on unseen real domains.

The domains are MNIST's writers, on 50 principal components of the source images, and WISDM's
people. A target domain passes if each class with 10 samples or more has recall 0.9.
DGKIT_DATA must hold wisdm, MNIST/raw, and qmnist/qmnist-train-labels-idx2-int.gz.
Usage: python benchmarks/recall.py [SPLIT_COUNT]
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from dgkit import RobustConformal, SetCover
from dgkit.data import load_mnist_writers, load_wisdm
from dgkit.evaluation import score_sets
from dgkit.scaling import RobustStandardScaler
from dgkit.studies.protocol import fit_seeded

LOGISTIC = make_pipeline(RobustStandardScaler(), LogisticRegression(max_iter=300))
ESTIMATORS = {
    "SetCover": SetCover(progress=False),
    "RobustConformal": RobustConformal(LOGISTIC),
    "SetCover, paper": SetCover(calibration="paper", progress=False),
    "RobustConformal, paper": RobustConformal(LOGISTIC, calibration="paper"),
}


def score_split(data, transformer, source_count, target_count, seed):
    domain_names = np.random.default_rng(seed).permutation(data.domain_names)
    sources = data[np.isin(data.domains, domain_names[:source_count])]
    targets = data[np.isin(data.domains, domain_names[-target_count:])]
    sources = replace(sources, X=transformer.fit_transform(sources.X))
    for name, estimator in ESTIMATORS.items():
        model = fit_seeded(estimator, sources, seed)
        prediction_sets = model.predict_set(transformer.transform(targets.X))
        scores = score_sets(
            targets.y, prediction_sets, targets.domains, model.classes_, min_rows=10
        )
        yield {
            "method": name,
            "pass": 100 * scores.meets.mean(),
            "size": scores["size"].mean(),
        }


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 20)
    writers, pca = load_mnist_writers(), PCA(50, random_state=0)
    writers = replace(writers, X=writers.X.reshape(len(writers), -1) / np.float32(255))
    tasks = {
        "24 people": (load_wisdm(), SimpleImputer(strategy="median"), 24, 12),
        "30 writers": (writers, pca, 30, 250),
        "200 writers": (writers, pca, 200, 250),
    }
    for title, task in tasks.items():
        rows = pd.DataFrame([row for seed in seeds for row in score_split(*task, seed)])
        summary = rows.groupby("method", sort=False).agg(["mean", "sem"]).round(2)
        print(title, summary.to_string(), sep="\n", flush=True)
