"""Fit the colours of a photograph with fastgmm and with scikit-learn."""

import time

import sklearn.mixture
from sklearn.datasets import load_sample_image

import fastgmm

pixels = load_sample_image("china.jpg").reshape(-1, 3)
print(f"{len(pixels):,} pixels, 16 components. The first run compiles for a few seconds.")
fastgmm.GaussianMixture(16, tol=1).fit(pixels).score(pixels)

for module in fastgmm, sklearn.mixture:
    start = time.perf_counter()
    model = module.GaussianMixture(16, random_state=0).fit(pixels)
    seconds = time.perf_counter() - start
    # scikit-learn would score integer pixels wrongly.
    score = model.score(pixels.astype(float))
    result = f"{model.n_iter_} iterations, log-likelihood {score:.4f}"
    print(f"{module.__name__:16}{seconds:7.2f} s, {result}")
