"""The linear mixed model by dense algebra."""

import numpy as np
from scipy.optimize import minimize_scalar


class MixedModel:
    def __init__(self, dosages, chromosomes, covariates):
        """Everything is rotated to the space that the covariates and an intercept leave."""
        design = np.column_stack([np.ones(len(dosages)), covariates])
        self.rotation = np.linalg.qr(design, mode="complete")[0][:, design.shape[1] :].T
        centred = np.nan_to_num(dosages - np.nanmean(dosages, axis=0))
        self.dosages, self.chromosomes = self.rotation @ centred, np.asarray(chromosomes)
        self.standardised = self.dosages / centred.std(axis=0)

    def kinship(self, without=None):
        kept = self.standardised[:, self.chromosomes != without]
        return kept @ kept.T * len(kept) / np.sum(kept**2)

    def heritability(self, y):
        values, vectors = np.linalg.eigh(self.kinship())
        squares = (vectors.T @ self.rotation @ y) ** 2

        def deviance(share):
            variances = share * values + 1 - share
            return np.log(variances).sum() + len(values) * np.log(np.sum(squares / variances))

        return minimize_scalar(deviance, bounds=(0, 0.95), method="bounded").x

    def test(self, y, heritability, chromosome):
        """The generalised least squares effect and standard error of each variant of one chromosome."""
        y, X = self.rotation @ y, self.dosages[:, self.chromosomes == chromosome]
        inverse = np.linalg.inv(heritability * self.kinship(chromosome) + (1 - heritability) * np.eye(len(y)))
        information, products = np.sum(X * (inverse @ X), axis=0), X.T @ inverse @ y
        effects = products / information
        return effects, np.sqrt((y @ inverse @ y - effects * products) / (len(y) - 1) / information)
