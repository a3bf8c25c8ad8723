"""Stratified cross-validation on a pandas frame."""

from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

import croupier

wine = load_wine(as_frame=True).frame
folds = croupier.kfolds(wine, 5, shuffle=True, seed=0, stratify="target")
for _, valid in folds:
    print("Rows of each class:", valid[:]["target"].value_counts().sort_index().tolist())

cv = [(train.indices, valid.indices) for train, valid in folds]
scores = cross_val_score(LinearDiscriminantAnalysis(), wine.drop(columns="target"), wine["target"], cv=cv)
print(f"Accuracy: {scores.mean():.1%}")
