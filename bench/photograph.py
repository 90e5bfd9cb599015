"""Fit the colours of a photograph with fastgmm and with scikit-learn."""

import time

import sklearn.mixture
from sklearn.datasets import load_sample_image

import fastgmm


def compare(pixels, remark):
    print(f"\n{len(pixels):,} pixels, 16 components: {remark}")
    for module in fastgmm, sklearn.mixture:
        start = time.perf_counter()
        model = module.GaussianMixture(16, random_state=0).fit(pixels)
        seconds = time.perf_counter() - start
        score = model.score(pixels.astype(float))  # scikit-learn can score integers wrongly
        result = f"{model.n_iter_} iterations, log-likelihood {score:.4f}"
        print(f"  {module.__name__:16}{seconds:7.2f} s, {result}")


def main():
    pixels = load_sample_image("china.jpg").reshape(-1, 3)
    print("Warming up. The first run ever compiles for a few seconds.")
    for rows in pixels[::6], pixels:
        fastgmm.GaussianMixture(16, tol=1).fit(rows).score(rows)
    compare(pixels[::6], "the same seed gives the same start")
    compare(pixels, "fastgmm starts from a sample, so the fits differ as two seeds' would")


if __name__ == "__main__":
    main()
