"""A whole method in one file: regress the attributes from the last block's mean token.

zsltool train-head --method examples/linear_regression_head.py:LinearRegression --set dropout=0.2
"""

import torch.nn.functional as F
from torch import nn

from zsltool.config.settings import Settings
from zsltool.heads.base import Head
from zsltool.heads.layers import cosine


class RegressionSettings(Settings):
    dropout: float = 0.1
    """The share of the features that is dropped in training."""


class LinearRegression(Head):
    Settings = RegressionSettings
    reads_tokens = False

    def __init__(self, settings, task):
        super().__init__(settings, task)
        width = task.taps[-1].width
        self.layers = nn.Sequential(
            nn.BatchNorm1d(width), nn.Dropout(settings.dropout), nn.Linear(width, task.attributes)
        )

    def embed(self, features):
        return self.layers(features.pooled[-1][:, -1])

    def score(self, embedding, attributes):
        return cosine(embedding, attributes)

    def losses(self, features, labels, classes):
        return {"error": F.mse_loss(self.embed(features).float(), classes.seen[labels])}
